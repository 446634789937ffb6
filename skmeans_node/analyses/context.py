"""What a method hands to the analyses: its rounds, its rows, and for each k the clusters that it found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.compute.frozen import FrozenClusters
from skmeans_node.compute.partition import Partition
from skmeans_node.compute.scan import Scanner
from skmeans_node.features.columns import Layout
from skmeans_node.privacy.dp import PARTS, DpLevel
from skmeans_node.rounds.host import Host
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.party import Party
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.model import Score
from skmeans_node.stats.sums import ClusterMoments


@dataclass(frozen=True)
class Fit:
    """The part of a model that is not about its columns. What a method does not open stays None."""

    k: int
    centers: Floats  # (clusters, d) in the order of computation, and in the order in which they are numbered
    n_iter: int
    unknown: Bools | None = None  # like `centers`
    center_noise: Floats | None = None  # likewise
    sizes: list[int] | None = None
    radii: list[float] | None = None
    inertia: float | None = None
    inertia_noise: float | None = None
    converged: bool | None = None
    history: list[float] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    withheld_starts: list[int] | None = None
    notes: list[str] = field(default_factory=list)
    n_models: int = 1
    is_frozen: bool = False  # the centres are a model's, in its own features, and not the means of these rows
    moments: ClusterMoments | None = None  # of the features, where the last round gave them
    own: Mapping[str, Any] = field(default_factory=dict)  # the method's own fields of the model


@dataclass(frozen=True)
class Budget:
    """What a job under privacy dp has besides."""

    level: DpLevel
    shares: Mapping[str, int]  # in percent, by what they pay for
    bounds: Mapping[str, tuple[float, float]]  # as declared, by column
    within_bounds: ClusterMoments  # of all rows, from the one round that cut off no tail
    missing_noise: float  # in a count of missing cells there

    def pay_for(self, part: str, n_rounds: int = 1) -> None:
        """The next rounds divide that share among them."""
        self.level.parts_per_query = PARTS * self.shares[part] // 100 // n_rounds


class JobContext:
    """One site's part in one attempt. The defaults are those of the ring."""

    rounds: Rounds
    budget: Budget | None = None
    fits_in_rounds = True  # so `rounds.rows` are whole, and each row's cluster is its nearest centre
    frozen: FrozenClusters | None = None  # of a model that the job applies; they then label the rows

    def __init__(self, party: Party, host: Host) -> None:
        self.party = party
        self.host = host
        self.spec = party.spec

    @property
    def layout(self) -> Layout:
        """Of the columns that the job goes on with. On the ring it is known before they are measured."""
        return self.rounds.frame.layout

    def open_rows(self, layout: Layout) -> Partition:
        return self.host.open(layout.features_in(self.host.columns))

    async def recounted(self, rows: OwnRows, frame: PooledScale) -> PooledScale:
        """A scale that has just been measured, corrected if its sums count a row at several sites."""
        return frame

    async def labeller(self) -> Scanner:
        """What tells each row's cluster, for `OwnRows.clustered`. It is ready once the clusters are found."""
        return self.frozen or self.rounds.rows.partition

    def restart(self, k: int, rng: np.random.Generator) -> Floats:
        """At P1 of a job on the ring: another start for so many clusters."""
        raise NotImplementedError

"""What a method gives the driver: its steps in a job, and for each k the clusters that it found."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from skmeans_node.arrays import Bools, Floats, Labels
from skmeans_node.rounds.host import Host
from skmeans_node.rounds.party import Party
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.description import Description
from skmeans_node.spec.model import Model, Score, Seconds
from skmeans_node.stats.cluster_moments import ClusterMoments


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
    moments: ClusterMoments | None = None  # of the features, where the last round gave them
    own: Mapping[str, Any] = field(default_factory=dict)  # the method's own fields of the model


@dataclass(frozen=True)
class Outcome:
    models: list[Model]  # the recommended one first
    transcript_digest: bytes
    labels: Callable[[], Iterator[tuple[Labels, Floats]]] | None  # of this site's rows, under the first model
    joint_labels: Labels | None = None  # instead, where rows are matched by id; -1 for one that took no part


class Fitting(ABC):
    """One site's part in one attempt. The driver calls the steps in the order in which they stand here."""

    seconds: Seconds  # these two are set by the time that `fit` returns
    n_rounds: int

    def __init__(self, party: Party, host: Host) -> None:
        self.party = party
        self.host = host
        self.spec = party.spec

    @abstractmethod
    async def agree(self) -> None:
        """Meet the other sites, and settle the columns."""

    @abstractmethod
    async def plan(self) -> PooledScale:
        """Measure the columns."""

    @abstractmethod
    async def fit(self) -> Sequence[Fit]:
        """The recommended k comes first."""

    async def study(self, fits: Sequence[Fit], models: list[Model]) -> list[Model]:
        """Ask about the clusters of all models in shared rounds, and add to each model what was found."""
        return models

    async def describe(self) -> Description:
        """In place of `fit` and all that follows it."""
        raise NotImplementedError

    @abstractmethod
    async def label(self, models: list[Model]) -> Outcome: ...

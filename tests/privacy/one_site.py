"""One site asked directly, with no node or ring round it."""

from types import SimpleNamespace

import numpy as np

from skmeans_node.compute.local import LocalPartition
from skmeans_node.features.columns import Layout
from skmeans_node.lab.simulator.simulation import as_table
from skmeans_node.methods.ring.step import LloydStep
from skmeans_node.methods.ring.totals import Totals
from skmeans_node.privacy.blurred import level_at
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.model import Input
from skmeans_node.spec.wire import digest
from skmeans_node.stats.moments import PooledMoments


class OneSite:
    def __init__(self, rows, secret=0, privacy="blurred", names=None):
        table = as_table(rows)
        self.layout = Layout([Input(name=name) for name in names or [column.name for column in table.columns]])
        self.level = level_at(privacy, SimpleNamespace(noise_secret=digest(secret)), 1)
        partition = LocalPartition(table.values, self.layout.features_in(table.columns))
        self.rows = OwnRows(self.layout, table.columns, partition, self.level.fewest_values, 13)
        self.opened = self.answer(PooledMoments(inputs=self.layout.inputs, fill="none", value_limits=b""))
        self.counts, self.means, self.variances = self.opened[1:].reshape(3, -1)

    def answer(self, query):
        self.vector = self.level.released(query.name, query.measure(self.rows))
        return query.opened(self.vector)

    def ask(self, centers, frame, phase="lloyd"):
        self.rows.prepare(frame)
        return Totals.split(frame, {0: centers}, self.answer(LloydStep.about(phase, {0: centers})))[0]


def frame_of(rows):
    site = OneSite(rows, privacy="exact")
    return PooledScale.of(site.layout, site.opened, "standard", "none")


def noise_in(rows, centers, secret=0, frame=None, **options):
    """What was added to the counts, the sums and the squares, in the data's units, and the variance sent."""
    frame = frame or frame_of(rows)
    true = OneSite(rows, privacy="exact").ask(centers, frame)
    seen, step = OneSite(rows, secret).ask(centers, frame, **options), frame.grid.step
    return (
        seen.counts - true.counts,
        (seen.sums - true.sums) * step,
        (seen.squares - true.squares) * step**2,
        seen.noise * step**2,
    )


def own_scale(rows, centers):
    scale = rows.std(axis=0)
    nearest = centers[np.square((rows[:, None] - centers) / scale).sum(axis=2).argmin(axis=1)]
    return np.sqrt(np.square(rows - nearest).mean(axis=0))

"""A site's own numbers for each Π-sum, at the job's privacy level. Every number that it sends is made here."""

import math
from collections.abc import Mapping

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.compute.partition import Fence, Moments, Tally
from skmeans_node.crypto import words
from skmeans_node.crypto.words import Words
from skmeans_node.features.columns import Layout
from skmeans_node.privacy import blur
from skmeans_node.privacy.frame import COUNT_UNIT, Frame, SiteMoments, mean_and_variance
from skmeans_node.rounds.host import Host
from skmeans_node.spec.job import Privacy

_FAR_DEVIATIONS = 2.5
_FAR_RATIO = 1.5
_OTHER_SIZE_RATIO = 8


class Answers:
    """Its methods block, and so does making one."""

    def __init__(self, host: Host, layout: Layout, privacy: Privacy) -> None:
        self.layout = layout
        self.partition = host.open(layout.features_in(host.columns))
        self._blur: blur.Blur | None = None
        self._fence: Fence | None = None
        if privacy == "blurred":
            spread = self.partition.spread(blur.EXTREME_RANK)
            self._blur = blur.Blur(host.noise_secret, layout.keys, spread)
            self._fence = blur.fence(spread, host.fences_extremes)
            self._n_values = spread.counts
        self._moments = self.partition.moments(self._fence)

    def moments(self) -> Words:
        if self._blur is None:
            return SiteMoments.exact(self._moments.n_rows, self._moments).vector()
        return self._blur.moments(self._moments.n_rows, self._moments).vector()

    def prepare(self, frame: Frame) -> None:
        self.partition.prepare(frame.grid, self._fence)
        if self._blur is not None and self._fence is not None:
            self._blur.prepare(frame, self._fence, self._moments, self.partition)

    def tallies(self, phase: str, models: Mapping[int, Floats]) -> Words:
        """For each model: counts (k), sums (k, d), squares (k, d) and the noise variance (d)."""
        tallies = self.partition.tally(models)
        parts = []
        for key, centers in models.items():
            if self._blur is None:
                parts += _exact(tallies[key])
            else:
                parts += self._blur.tally(phase, centers, tallies[key])
        return np.concatenate(parts)

    def warnings(self, frame: Frame) -> list[str]:
        """For this site's steward alone."""
        found = []
        for feature, name in enumerate(self.layout.names):
            if n_fenced := self._moments.n_fenced[feature]:
                found.append(
                    f"'{name}': {n_fenced:,} lone extreme value(s) counted as the nearest ordinary one, so that "
                    "the totals do not show them (fence_extremes = false turns this off)"
                )
        for column, block in zip(self.layout.inputs, self.layout.blocks, strict=True):
            if self._fence is not None and 0 < self._n_values[block[0]] < blur.FEWEST_VALUES:
                found.append(f"'{column.name}' has too few values here to hide them, and counted as missing")
        return found

    def doubted(self, frame: Frame) -> list[str]:
        pairs = zip(self.layout.inputs, self.layout.blocks, strict=True)
        return [
            each.name for each, block in pairs if not each.levels and _seems_other_unit(self._moments, frame, block[0])
        ]


def _exact(tally: Tally) -> list[Words]:
    no_noise = np.zeros((tally.sums.shape[1], 4), "<u4")
    counts = words.from_floats(tally.counts.astype(np.float64) * COUNT_UNIT)
    return [counts, words.from_int128s(tally.sums), words.from_int128s(tally.squares), no_noise]


def _seems_other_unit(own: Moments, frame: Frame, feature: int) -> bool:
    """Compare with the other sites, found by taking this site out of the pooled moments."""
    n, n_all = own.counts[feature], float(frame.counts[feature])
    n_others = n_all - n
    if min(n, n_others) < blur.FEWEST_VALUES:
        return False
    mean, variance = mean_and_variance(n, own.sums[feature], own.squares[feature])
    offset = mean - float(frame.grid.mean[feature])
    others_offset = -n * offset / n_others
    others_mean = float(frame.grid.mean[feature]) + others_offset
    others_squares = n_all * float(frame.variance[feature]) - n * (variance + offset**2)
    others_variance = max(0.0, others_squares / n_others - others_offset**2)

    narrow, wide = sorted(map(math.sqrt, (variance, others_variance)))
    small, large = sorted(map(abs, (mean, others_mean)))
    apart = abs(mean - others_mean) > _FAR_DEVIATIONS * wide
    shifted = apart and (large > _FAR_RATIO * small or mean * others_mean < 0)
    rescaled = large > _OTHER_SIZE_RATIO * small and wide > _OTHER_SIZE_RATIO * narrow > 0
    return shifted or rescaled

"""Whether a histogram has a valley: a stretch with clearly fewer rows than one as wide on each side of it.

k-means cuts any cloud into k pieces, and those can have a good silhouette and be stable. Only a valley shows that the
rows fall into groups. Only correctly rounded operations are used, so all sites reach the same verdict.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.features import portable

_WIDTHS = (1, 2, 3, 4, 6, 8, 10)  # in bins
_SHALLOWEST = 0.85  # a valley must lie clearly below this share of the lower peak
_DEVIATIONS = 3.0  # that it needs on a single line; more lines give chance more tries
_TO_RULE_OUT = 1.3  # times that, which an empty valley must be able to reach
_PULL_DEPTH = 6.0


@dataclass(frozen=True)
class LineCounts:
    counts: Floats
    noise: float  # in each count
    grain: float  # the step between rounded values, as a share of the line; the gaps between them are no valleys
    pull: float  # see `Line`. With many columns for its rows, k-means digs a notch by itself.

    def deviations(self) -> float:
        """By how many standard deviations of sampling and noise its clearest valley stands out."""
        per_line, clearest = len(self.counts) / 2, 0.0
        for width, peaks, valleys in self._stretches(max(self.grain, math.sqrt(self.pull)) * per_line):
            n_steps = math.floor(width / max(self.grain * per_line, 1e-6))  # a stretch takes these in, or one more
            level = _SHALLOWEST * n_steps / (n_steps + 1) / (1 + _PULL_DEPTH * self.pull)
            clearest = max(clearest, self._standardised(width, level * peaks, valleys))
        return clearest

    def most_deviations(self) -> float:
        """Had a stretch been empty."""
        found = (self._standardised(width, _SHALLOWEST * peaks, 0 * peaks) for width, peaks, _ in self._stretches(0))
        return max(found)

    def _stretches(self, narrowest: float) -> Iterator[tuple[int, Floats, Floats]]:
        """For each width: at each place the lower of the peaks on its two sides, and its own count."""
        running = np.cumsum(np.append(0.0, self.counts))
        for width in (width for width in _WIDTHS if narrowest <= width <= len(self.counts) // 3):
            sums = running[width:] - running[:-width]
            before, after = np.maximum.accumulate(sums), np.maximum.accumulate(sums[::-1])[::-1]
            yield width, np.maximum(np.minimum(before[: -2 * width], after[2 * width :]), 0.0), sums[width:-width]

    def _standardised(self, width: int, peaks: Floats, valleys: Floats) -> float:
        variances = peaks + np.maximum(valleys, 0.0) + 2 * width * self.noise * self.noise + 1
        return float(((peaks - valleys) / np.sqrt(variances)).max())


def has_valley(lines: Sequence[LineCounts]) -> bool | None:
    """None where the rows are too few, or the noise too loud, for even an empty valley to show."""
    if not lines:
        return None
    needed = math.sqrt(_DEVIATIONS * _DEVIATIONS + 2 * float(portable.log(np.array(float(len(lines))))))
    if any(line.deviations() > needed for line in lines):
        return True
    return False if any(line.most_deviations() > _TO_RULE_OUT * needed for line in lines) else None

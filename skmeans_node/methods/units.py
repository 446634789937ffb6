"""Whether a site's column is in another unit than the others'. Each site checks its own, and tells no other."""

import math

from skmeans_node.compute.partition import Moments
from skmeans_node.privacy.withholding import FEWEST_VALUES
from skmeans_node.rounds.frame import Frame
from skmeans_node.rounds.terms import mean_and_variance

_FAR_DEVIATIONS = 2.5
_FAR_RATIO = 1.5
_OTHER_SIZE_RATIO = 8
_ALIKE_RATIO = 3
_FEWEST_OTHER_SHARE = 0.02  # of the values; with fewer, this site's own noise drowns what is left of the others


def columns_in_doubt(own: Moments, frame: Frame) -> list[str]:
    layout = frame.layout
    numeric = ((column, block[0]) for column, block in zip(layout.inputs, layout.blocks, strict=True))
    return [column.name for column, feature in numeric if not column.levels and _seems_other_unit(own, frame, feature)]


def _seems_other_unit(own: Moments, frame: Frame, feature: int) -> bool:
    """Compare with the other sites, found by taking this site out of the pooled moments."""
    n, n_all = own.counts[feature], float(frame.counts[feature])
    n_others = n_all - n
    if min(n, n_others) < FEWEST_VALUES or n_others < _FEWEST_OTHER_SHARE * n_all:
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
    # Another unit changes the mean and the spread alike. One wild value changes the spread far more.
    return shifted or (rescaled and wide * small < _ALIKE_RATIO * narrow * large)

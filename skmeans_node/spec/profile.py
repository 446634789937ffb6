"""A model's columns by cluster, as the sites signed them. It holds nothing that is too small to publish.

Intervals and p-values need functions whose last bits differ between machines, so they are worked out when read.
"""

from collections.abc import Sequence
from typing import Self

from skmeans_node.spec.wire import Message, Text

STAND_IN = 2  # rows, that a withheld cell counts as in a test

_BY_CLUSTER = ("n", "mean", "noise", "sd", "q1", "median", "q3", "histograms")


class Histogram(Message):
    edges: list[float | None]  # one more than the counts. The two ends are open, and a bin holds its lower edge.
    counts: list[int]
    step: float  # the width of a bin that was not merged


class CorrelationMatrix(Message):
    columns: list[Text]
    matrix: list[list[float | None]]  # over the rows that have both values


class Comparison(Message):
    """Of a column across the clusters: F and η² for numbers, χ² and Cramér's V for levels."""

    statistic: float
    degrees: list[int]  # of freedom; two for F, one for χ²
    effect: float


class Figures(Message):
    """Of a numeric column, or of one level. A list has an entry for each cluster and a last one for all rows."""

    column: Text
    level: Text | None = None
    is_clustered: bool
    is_flag: bool = False  # a numeric column of 0 and 1, whose mean is a share
    n: list[int | None]  # rows that have a value in the column. None, here and below, is withheld or unknown.
    mean: list[float | None]  # or the level's share
    noise: list[float | None]  # its standard deviation; where `sd` is lost in it, the sampling error is included
    sd: list[float | None] | None = None
    q1: list[float | None] | None = None
    median: list[float | None] | None = None
    q3: list[float | None] | None = None
    histograms: list[Histogram | None] | None = None
    comparison: Comparison | None = None

    @property
    def is_share(self) -> bool:
        return self.is_flag or self.level is not None

    @property
    def withheld(self) -> list[bool]:
        """A cluster that is known to have no value withholds nothing."""
        return [mean is None and n != 0 for n, mean in zip(self.n, self.mean, strict=True)]

    def reordered(self, order: Sequence[int]) -> Self:
        lists = {name: getattr(self, name) for name in _BY_CLUSTER}
        return self.model_copy(update={name: [each[at] for at in (*order, -1)] for name, each in lists.items() if each})


class ClusterProfile(Message):
    figures: list[Figures]
    correlations: CorrelationMatrix | None = None  # of the features that were clustered, for the map
    hides_small_cells: bool = True  # from the whole report; under dp the noise alone protects them

    def reordered(self, order: Sequence[int]) -> Self:
        return self.model_copy(update={"figures": [each.reordered(order) for each in self.figures]})

"""A model's columns by cluster, as the sites signed them. A figure that rests on too few rows is left out.

Intervals and p-values need functions whose last bits differ between machines, so they are worked out when read.
"""

from collections.abc import Sequence
from typing import Self

from skmeans_node.spec.wire import Message, Text

FAINT_DEVIATIONS = 2.0  # a share that lies within so much of its noise from 0 or 1 cannot be told from that
_BY_CLUSTER = ("n", "mean", "noise", "error", "sd", "q1", "median", "q3", "histograms")


class Histogram(Message):
    edges: list[float | None]  # one more than the counts. The two ends are open, and a bin holds its lower edge.
    counts: list[int]
    step: float  # the width of a bin that was not merged


class CorrelationMatrix(Message):
    columns: list[Text]
    matrix: list[list[float | None]]  # over the rows that have both values


class Welch(Message):
    statistic: float
    degrees: float  # of freedom, in the denominator


class Margins(Message):
    clusters: list[int]
    levels: list[int]


class Comparison(Message):
    """Of a column across the clusters: F and η² for numbers, χ² and Cramér's V for levels and two-valued columns."""

    statistic: float
    degrees: list[int]  # of freedom; two for F, one for χ²
    effect: float | None  # None if it is lost in the noise
    welch: Welch | None = None  # beside F; the larger of their p-values counts
    margins: Margins | None = None  # of a table too sparse for χ², whose p-value is then simulated


class Figures(Message):
    """Of a numeric column, or of one level. A list has an entry for each cluster and a last one for all rows."""

    column: Text
    level: Text | None = None
    is_clustered: bool
    is_flag: bool = False  # a numeric column of two values ...
    values: list[float] | None = None  # ... which are these; before 0.3.0, always 0 and 1
    n: list[int | None]  # rows that have a value in the column. None, here and below, is withheld or unknown.
    mean: list[float | None]  # or the level's share
    noise: list[float | None]  # its standard deviation
    error: list[float | None] | None = None  # a mean's sampling error, on the safe side where noise hides the spread
    limits: list[float | None] | None = None  # that no mean of the column can pass
    sd: list[float | None] | None = None
    q1: list[float | None] | None = None
    median: list[float | None] | None = None
    q3: list[float | None] | None = None
    histograms: list[Histogram | None] | None = None
    comparison: Comparison | None = None
    remark: Text | None = None  # why the column lacks its figures or its test

    @property
    def is_share(self) -> bool:
        return self.is_flag or self.level is not None

    @property
    def ends(self) -> tuple[float, float]:
        """The means at which a share is 0 and 1."""
        low, high = self.values or (0.0, 1.0)
        return low, high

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
    hides_small_cells: bool = True  # from the report's other tables too; under dp the noise alone protects them

    def reordered(self, order: Sequence[int]) -> Self:
        return self.model_copy(update={"figures": [each.reordered(order) for each in self.figures]})

"""A model's columns by cluster, and a description of the pooled columns, as the sites signed them.

A figure that rests on too few rows is left out. Intervals and p-values need functions whose last bits differ between
machines, so they are worked out when read.
"""

from collections.abc import Sequence
from typing import Literal, Self

from skmeans_node.spec.fields import Privacy
from skmeans_node.spec.wire import Message, Name, Text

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


class _ColumnSummary(Message):
    n: int | None  # rows that have a value. None, here and below, is withheld.
    missing_share: float | None
    unit: Text | None = None
    noise: float | None = None  # the standard deviation in its mean, or in the share of its commonest level


class NumberSummary(_ColumnSummary):
    mean: float | None
    sd: float | None
    q1: float | None
    median: float | None
    q3: float | None
    histogram: Histogram | None


class LevelSummary(_ColumnSummary):
    levels: dict[str, float | None]  # each one's share


class Hint(Message):
    kind: Literal["spike", "skewed", "heavy tails", "nearly duplicate"]
    columns: list[Text]
    finding: Text
    option: Text  # that deals with it


class Description(Message):
    """The result of `skmeans describe`: the content of describe.json."""

    format: Literal[1] = 1
    disclosure_check: Text | None = None  # why the file needs one
    job: str | None = None
    title: Text | None = None
    purpose: Text | None = None
    dataset: Name
    sites: list[Name]
    privacy: Privacy
    epsilon: float | None = None
    delta: float | None = None
    where: Text | None = None
    n_sites_with_rows: int | None = None  # with a filter, where the job could count them
    missing_noise: float | None = None  # under dp, the standard deviation in each `missing_share`
    n_rows: int
    columns: dict[str, NumberSummary | LevelSummary]
    correlations: CorrelationMatrix
    hints: list[Hint]
    left_out: dict[str, Text]
    notes: list[Text]

    @property
    def has_noise(self) -> bool:
        return self.privacy != "exact"

    def to_json(self) -> str:
        return self.model_dump_json(indent=1) + "\n"

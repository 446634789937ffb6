"""The result of `skmeans describe`: the content of describe.json."""

from typing import Literal

from skmeans_node.spec.job import Privacy
from skmeans_node.spec.profile import CorrelationMatrix, Histogram
from skmeans_node.spec.wire import Message, Name, Text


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

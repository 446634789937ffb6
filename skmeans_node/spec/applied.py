"""How some rows compare with a model's own, and the result of a job that applies a model.

None stands for a figure that is unknown or withheld. A noise is a standard deviation.
"""

import json
from typing import Literal

from pydantic import Field

from skmeans_node.spec.fields import Privacy
from skmeans_node.spec.wire import Message, Name, Text

Change = Literal["mean", "spread", "gaps"]


class ColumnDrift(Message):
    """After the model's transform. A category's shift is that of the level which moved most, and a cycle's likewise."""

    shift: float | None  # of the mean, in the model's standard deviations
    spread: float | None  # the standard deviation, over the model's
    missing_share: float | None
    earlier_missing_share: float
    level: Text | None = None  # that moved most
    shift_noise: float | None = None
    spread_noise: float | None = None
    missing_noise: float | None = None
    changes: list[Change]  # those that are large, and beyond what chance and noise explain
    withheld: Text | None = None  # why it has no figures


class Drift(Message):
    n_rows: int  # that have a cluster
    sizes: list[int | None]
    shares: list[float | None]
    earlier_shares: list[float] | None
    stability_index: float | None
    shares_have_changed: bool
    relative_distance: float | None
    outlier_share: float | None
    columns: dict[str, ColumnDrift]

    @property
    def changed_columns(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.changes]


class Agreement(Message):
    compared_with: Literal["refit", "against"]
    table: list[list[int | None]]  # a line for each cluster of the model, and a column for each of the other's
    ari: float | None
    table_noise: float | None = None
    ari_noise: float | None = None
    names: list[Text | None] | None = None  # of the other clusters
    columns: list[Text]
    centers: list[list[float | None]]  # of the other clusters, in the data's units


class Applied(Drift):
    """The content of applied.json, which lacks the two models."""

    format: Literal[1] = 1
    disclosure_check: Text | None = None  # why the file needs one
    job: str | None = None
    model: str  # its digest, as its attestation lists it
    model_job: str | None
    names: list[Text | None] | None = None
    dataset: Name
    sites: list[Name]
    privacy: Privacy
    epsilon: float | None = None
    delta: float | None = None
    where: Text | None = None
    size_noise: float | None = None
    distance_noise: float | None = None
    outlier_noise: float | None = None
    distance_cap: float | None = None  # under noise, a row counts as at most so many times the usual distance
    agreement: Agreement | None = None
    models: list[str] = Field(
        default_factory=list
    )  # as JSON: the one that was applied, and any that it is compared with

    def to_json(self) -> str:
        plain = {"format": self.format} | self.model_dump(exclude={"models"})
        return json.dumps(plain, indent=1, ensure_ascii=False) + "\n"

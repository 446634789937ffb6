"""An earlier model, as far as a job needs it to number its clusters alike (`--like`)."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from skmeans_node.spec import limits
from skmeans_node.spec.wire import Message, Text

MOST_VALUES = 200_000  # they travel with the job, and stay in each of its models


class EarlierCluster(Message):
    number: Annotated[int, Field(ge=0)]
    size: int | None = None
    center: list[Annotated[float, Field(ge=-1e3 * limits.MAX_MAGNITUDE, le=1e3 * limits.MAX_MAGNITUDE)]]
    unknown: list[int] = Field(default_factory=list)  # places in `center` that hold no value


class EarlierModel(Message):
    job: Text | None = None
    columns: Annotated[list[Text], Field(min_length=1, max_length=limits.MAX_FEATURES)]
    clusters: Annotated[list[EarlierCluster], Field(min_length=1, max_length=limits.MAX_K)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.clusters) * len(self.columns) > MOST_VALUES:
            raise ValueError(f"--like takes a model of up to {MOST_VALUES:,} clusters × columns")
        if any(len(cluster.center) != len(self.columns) for cluster in self.clusters):
            raise ValueError("each centre of --like needs a value for every column")
        if len({cluster.number for cluster in self.clusters}) < len(self.clusters):
            raise ValueError("each cluster of --like needs a number of its own")
        return self

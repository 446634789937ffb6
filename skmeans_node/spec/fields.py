"""The options of a job, each declared once. Those of a single analysis stand in its own module."""

import struct
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from skmeans_node.spec import limits
from skmeans_node.spec.option import CLUSTERS, DATA, DP, MORE, PRIVACY, SEALED, STUDY, option
from skmeans_node.spec.transform import Transform, as_assignments, parse_transform, parse_weight
from skmeans_node.spec.where import parse_where
from skmeans_node.spec.wire import Message, Name, Text

_MOST_EARLIER_VALUES = 200_000  # they travel with the job, and stay in each of its models
_MOST_FAULTS = 5


Privacy = Literal["blurred", "exact", "dp"]
Mode = Literal["ring", "sealed"]
Split = Literal["rows", "columns", "cells"]
Fill = Literal["none", "mean"]
Scale = Literal["balanced", "standard", "robust", "none"]
JobId = Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]
Delta = Annotated[float, Field(ge=1e-15, le=1e-3)]
ColumnNames = Annotated[list[Text], Field(min_length=1, max_length=limits.MAX_FEATURES)]
ClusterName = Annotated[Text, Field(min_length=1, max_length=limits.MAX_NAME_CHARACTERS)]
Assignments = Annotated[list[Text], Field(max_length=limits.MAX_FEATURES), BeforeValidator(as_assignments)]


class EarlierCluster(Message):
    number: Annotated[int, Field(ge=0)]
    name: ClusterName | None = Field(default=None, exclude_if=lambda name: name is None)
    size: int | None = None
    center: list[Annotated[float, Field(ge=-1e3 * limits.MAX_MAGNITUDE, le=1e3 * limits.MAX_MAGNITUDE)]]
    unknown: list[int] = Field(default_factory=list)  # places in `center` that hold no value


class EarlierModel(Message):
    """As much of it as a job needs to number its clusters alike."""

    job: Text | None = None
    columns: Annotated[list[Text], Field(min_length=1, max_length=limits.MAX_FEATURES)]
    clusters: Annotated[list[EarlierCluster], Field(min_length=1, max_length=limits.MAX_K)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.clusters) * len(self.columns) > _MOST_EARLIER_VALUES:
            raise ValueError(f"--like takes a model of up to {_MOST_EARLIER_VALUES:,} clusters × columns")
        if any(len(cluster.center) != len(self.columns) for cluster in self.clusters):
            raise ValueError("each centre of --like needs a value for every column")
        if len({cluster.number for cluster in self.clusters}) < len(self.clusters):
            raise ValueError("each cluster of --like needs a number of its own")
        return self


class Centers(Message):
    """Starting centres in the data's units, as little-endian float64, row by row."""

    columns: ColumnNames
    values: bytes

    def plain(self) -> dict[str, Any]:
        rows = struct.iter_unpack(f"<{len(self.columns)}d", self.values)
        return {"columns": self.columns, "centers": list(map(list, rows))}


class JobFields(Message):
    """Their order is part of `JobSpec.request_digest`, so a new one goes last."""

    dataset: Name
    k_min: Annotated[int, Field(ge=1, le=limits.MAX_K)] = option(
        ...,
        "Number of clusters",
        CLUSTERS,
        "text",
        "The number of clusters, such as 4, or several to choose from, such as 2..8 or 4,6,8.",
        "K",
        name="k",
        in_description="ignored",
        with_model="refused",
    )
    k_max: Annotated[int, Field(ge=1, le=limits.MAX_K)]
    k_values: Annotated[list[int], Field(min_length=2)] | None = None  # where not every k between those is fitted
    cohort: Name | None = option(
        None,
        "Cohort",
        STUDY,
        "text",
        "The roster's cohort that runs the job.",
        "NAME",
        when_unset="this site's only one",
        in_description="applies",
    )
    sites: Annotated[list[Name], Field(min_length=2, max_length=limits.MAX_SITES)] | None = option(
        None,
        "Chosen sites",
        PRIVACY,
        "names",
        "Any sites, this one among them, in place of a cohort. The first coordinates.",
        "A,B,C",
        needs=DP,
        is_binding=True,
        in_description="applies",
    )
    columns: ColumnNames | None = option(
        None,
        "Columns to use",
        DATA,
        "columns",
        "The columns to cluster on.",
        when_unset="all that are offered",
        in_description="applies",
        with_model="refused",
    )
    profile: ColumnNames | None = option(
        None,
        "Columns to compare by cluster",
        CLUSTERS,
        "columns",
        "Columns such as an outcome, to summarise and test by cluster without clustering on them. The tests are "
        "unadjusted. In a blurred ring job, their fine noise costs extra allowance.",
    )
    describe: bool = option(
        False,
        "Only describe the columns",
        STUDY,
        "flag",
        "Gives each column's spread, histogram and gaps, and the correlations, and finds no clusters.",
        in_description="applies",
        with_model="refused",
    )
    where: Text | None = option(
        None,
        "Rows to use",
        DATA,
        "text",
        "The rows that meet comparisons joined by “and”, such as: age >= 18 and sex == female.",
        "FILTER",
        when_unset="all",
        caution="Two filters that differ by a few people can be aimed at those people.",
        in_description="applies",
    )
    transform: Assignments = option(
        [],
        "Transforms",
        DATA,
        "pairs",
        "A column's transform, such as crp=log. There are log, log1p, sqrt, asinh (for amounts that can be "
        "negative), clip:1,99 (percentiles) and cycle:360 (a full turn).",
        "COL=HOW",
        with_model="refused",
    )
    weight: Assignments = option(
        [],
        "Weights",
        DATA,
        "pairs",
        "A column's weight. With age=2, age counts as two columns.",
        "COL=W",
        with_model="refused",
    )
    scale: Scale = option(
        "balanced",
        "Scale",
        DATA,
        "choice",
        in_description="ignored",
        choices={
            "balanced": ("Balanced", "As standard, but a flag or a category counts as a third of a measurement."),
            "standard": ("Standard", "Each column is divided by its pooled standard deviation."),
            "robust": ("Robust", "Each column is scaled by its pooled quartiles, which far values do not stretch."),
            "none": ("None", "The columns keep their units, so the widest counts most."),
        },
        with_model="refused",
    )
    fill: Fill = option(
        "none",
        "Missing cells",
        DATA,
        "choice",
        in_description="ignored",
        choices={
            "none": ("Leave out", "A row is placed by the cells that it has."),
            "mean": ("Fill with the mean", "A missing cell counts as its column's pooled mean."),
        },
        with_model="refused",
    )
    privacy: Privacy = option(
        "blurred",
        "Privacy level",
        PRIVACY,
        "choice",
        choices={
            "blurred": ("Blurred", "A little noise hides single rows. It is a safeguard, not a formal guarantee."),
            "exact": ("Exact", "No noise is added, so the totals can give single rows away."),
            "dp": ("Differential privacy", "A formal guarantee, paid for from the dataset's privacy budget."),
        },
        in_description="applies",
    )
    epsilon: Annotated[float, Field(ge=0.01, le=100)] | None = option(
        None,
        "Epsilon",
        PRIVACY,
        "number",
        "What the job may reveal of a row, such as 1. Smaller is more private and more noisy.",
        needs=DP,
        in_description="applies",
    )
    delta: Delta | None = option(
        None,
        "Delta",
        PRIVACY,
        "number",
        "The chance that the guarantee fails.",
        needs=DP,
        when_unset="1e-6",
        in_description="applies",
    )
    mode: Mode = option(
        "ring",
        "Mode",
        PRIVACY,
        "choice",
        is_binding=True,
        in_description="ignored",
        choices={
            "ring": ("Ring", "The sites add up their totals, and all see the pooled totals of each round."),
            "sealed": ("Sealed", "The rows are clustered as secret shares, and only the result is opened."),
        },
    )
    split: Split = option(
        "rows",
        "How the table is spread",
        PRIVACY,
        "choice",
        "How the table is spread over the sites. A split that matches ids implies sealed mode.",
        needs=SEALED,
        is_binding=True,
        in_description="ignored",
        choices={
            "rows": ("By rows", "Each site has other people, with the same columns."),
            "columns": ("By columns", "Each site has other columns of the same people, who are matched by id."),
            "cells": ("By cells", "Both the people and the columns overlap in part, and are matched by id."),
        },
    )
    roles: Annotated[list[Name], Field(min_length=2, max_length=3)] | None = option(
        None,
        "Sites with a role",
        PRIVACY,
        "names",
        "The two sites that hold the shares, then any that deals.",
        "A,B[,C]",
        needs=SEALED,
        in_description="ignored",
        when_unset="the first sites; a node with no data deals",
    )
    sizes: bool = option(
        False,
        "Open the clusters' sizes",
        PRIVACY,
        "flag",
        "Opens the clusters' sizes too, as ring mode always does.",
        needs=SEALED,
        in_description="ignored",
    )
    inertia: bool = option(
        False,
        "Open the inertia",
        PRIVACY,
        "flag",
        "Opens the inertia too, which says how tight the clusters are.",
        needs=SEALED,
        in_description="ignored",
    )
    init: Centers | None = option(
        None,
        "Starting centres",
        MORE,
        "centers",
        "The centres to start from, in the data's units.",
        caution="Centres that someone has chosen can be aimed at particular rows.",
        with_model="refused",
    )
    starts: Annotated[int, Field(ge=1, le=limits.MAX_MODELS)] | None = option(
        None,
        "Starts for each k",
        MORE,
        "integer",
        "How many starts each k gets. The best is kept.",
        when_unset="8 in all, and at least 2 for each k; dp: 1",
        with_model="refit",
    )
    seed: Annotated[int, Field(ge=0, lt=2**63)] = option(
        0,
        "Seed",
        MORE,
        "integer",
        "Another seed gives other starts, and counts as another job.",
        in_description="ignored",
        with_model="refit",
    )
    max_iter: Annotated[int, Field(ge=1, le=limits.MAX_ITER)] = option(
        300,
        "Most iterations",
        MORE,
        "integer",
        "The most iterations. A sealed job runs them all.",
        in_description="ignored",
        when_unset="300; sealed: 10, or 30 from given centres",
        with_model="refit",
    )
    tol: Annotated[float, Field(ge=0)] = option(
        1e-4,
        "Tolerance",
        MORE,
        "number",
        "The clustering ends once the centres move less than this, as in scikit-learn.",
        in_description="ignored",
        with_model="refit",
    )
    wait: Annotated[float, Field(gt=0, le=limits.MAX_WAIT_SECONDS)] = option(
        600.0,
        "Seconds to wait for a site",
        MORE,
        "number",
        "The job fails if a site is gone for more seconds than this.",
        "SECONDS",
        in_description="applies",
    )
    like: EarlierModel | None = option(
        None,
        "Number the clusters like",
        CLUSTERS,
        "job",
        "Numbers the clusters after an earlier model's, and shows how each has moved.",
        "MODEL",
        with_model="refused",
    )
    title: Annotated[Text, Field(max_length=200)] | None = option(
        None,
        "Title",
        STUDY,
        "text",
        "A name for the job. It heads the report, and stewards and the audit log see it.",
        in_description="applies",
    )
    purpose: Annotated[Text, Field(max_length=2_000)] | None = option(
        None,
        "Purpose",
        STUDY,
        "paragraph",
        "Why you need the job. Stewards read it.",
        when_unset="not given",
        in_description="applies",
    )

    @field_validator("where", "transform", "weight")
    @classmethod
    def _is_readable(cls, given: Any, info: ValidationInfo) -> Any:
        if info.field_name == "where":
            parse_where(given)
            return given
        faults = []
        for text in given:
            try:
                (parse_weight if info.field_name == "weight" else parse_transform)(text)
            except ValueError as error:
                faults.append(str(error))
        if faults:
            raise ValueError(". And ".join(faults[:_MOST_FAULTS]))
        # `none` undoes a transform that a model has brought
        return [text for text in given if info.field_name == "weight" or parse_transform(text)[1] != Transform()]

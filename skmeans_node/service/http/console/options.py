"""The job's options in plain words, for the analyst's form and for the steward who decides.

Both are built from `JobSpec`. A field that has no entry here still gets a control under "More options" and a line in
the steward's view, under its own name, so no option can be hidden from a steward by being forgotten.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args, get_origin

from skmeans_node.spec.job import CLUSTERING_OPTIONS, K_FIELDS, JobSpec

Kind = Literal["text", "number", "paragraph", "flag", "choice", "columns", "names", "pairs", "centers", "job", "json"]
GROUPS = ("The study", "The data", "The clusters", "Privacy", "More options")
STUDY, DATA, CLUSTERS, PRIVACY, MORE = GROUPS
CHOSEN_FIRST = ("dataset", "cohort")  # they decide which columns the form offers


@dataclass(frozen=True)
class Option:
    name: str
    label: str
    group: str
    kind: Kind
    help: str = ""
    choices: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # each value's title and meaning
    needs: tuple[str, str] | None = None  # another option, and the value with which this one applies
    when_unset: str = ""
    caution: str = ""  # what a steward should know of a job that sets it

    @property
    def is_for_clustering(self) -> bool:
        """A job that only describes has no use for it."""
        return self.name in (*CLUSTERING_OPTIONS, "k", "scale", "fill", "seed", "max_iter", "tol")

    @property
    def default(self) -> Any:
        return JobSpec.model_fields[self.name].get_default(call_default_factory=True) if self.name != "k" else None


_SEALED, _DP = ("mode", "sealed"), ("privacy", "dp")
_WORDED = (
    Option("title", "Title", STUDY, "text", "It heads the report, and stewards and the audit log see it."),
    Option("purpose", "Purpose", STUDY, "paragraph", "Why you need this. Stewards read it.", when_unset="not given"),
    Option(
        "describe",
        "Only describe the columns",
        STUDY,
        "flag",
        "For a first look: each column's spread, histogram and gaps, and the correlations. It finds no clusters.",
    ),
    Option("columns", "Columns to use", DATA, "columns", when_unset="all that are offered"),
    Option(
        "where",
        "Rows to use",
        DATA,
        "text",
        "Comparisons joined by “and”, such as: age >= 18 and sex == female.",
        when_unset="all",
        caution="Two filters that differ by a few people can be aimed at those people.",
    ),
    Option(
        "transform",
        "Transforms",
        DATA,
        "pairs",
        "One a line, such as crp=log. There are log, log1p, sqrt, clip:1,99 (percentiles) and cycle:360 (a full turn).",
    ),
    Option("weight", "Weights", DATA, "pairs", "One a line. With age=2, age counts as two columns."),
    Option(
        "scale",
        "Scale",
        DATA,
        "choice",
        choices={
            "balanced": ("Balanced", "As standard, but a flag or a category counts as a third of a measurement."),
            "standard": ("Standard", "Each column is divided by its pooled standard deviation."),
            "robust": ("Robust", "Each column is scaled by its pooled quartiles, which far values do not stretch."),
            "none": ("None", "The columns keep their units, so the widest counts most."),
        },
    ),
    Option(
        "fill",
        "Missing cells",
        DATA,
        "choice",
        choices={
            "none": ("Leave out", "A row is placed by the cells that it has."),
            "mean": ("Fill with the mean", "A missing cell counts as its column's pooled mean."),
        },
    ),
    Option(
        "k",
        "Number of clusters",
        CLUSTERS,
        "text",
        "A number, such as 4, or several to choose from, such as 2..8 or 4,6,8.",
    ),
    Option(
        "profile",
        "Columns to compare by cluster",
        CLUSTERS,
        "columns",
        "Such as an outcome. Each is summarised in every cluster. One that is not also chosen above is not clustered.",
    ),
    Option(
        "stability",
        "Resamples, to check stability",
        CLUSTERS,
        "number",
        "The rows are clustered again so many times, such as 20. It uses one more job of the allowance.",
    ),
    Option("like", "Number the clusters like", CLUSTERS, "job", "The report then shows how each cluster has moved."),
    Option(
        "privacy",
        "Privacy level",
        PRIVACY,
        "choice",
        choices={
            "blurred": ("Blurred", "A little noise hides single rows. It is a safeguard, not a formal guarantee."),
            "exact": ("Exact", "No noise is added, so the totals can give single rows away."),
            "dp": ("Differential privacy", "A formal guarantee, paid for from the dataset's privacy budget."),
        },
    ),
    Option("epsilon", "Epsilon", PRIVACY, "number", "Smaller is more private and more noisy. 1 is usual.", needs=_DP),
    Option("delta", "Delta", PRIVACY, "number", "The chance that the guarantee fails.", needs=_DP, when_unset="1e-6"),
    Option(
        "sites",
        "Chosen sites",
        PRIVACY,
        "names",
        "Any sites, with commas between, in place of a cohort. The first coordinates.",
        needs=_DP,
    ),
    Option(
        "mode",
        "Mode",
        PRIVACY,
        "choice",
        choices={
            "ring": ("Ring", "The sites add up their totals, and all see the pooled totals of each round."),
            "sealed": ("Sealed", "The rows are clustered as secret shares, and only the result is opened."),
        },
    ),
    Option(
        "split",
        "How the table is spread",
        PRIVACY,
        "choice",
        choices={
            "rows": ("By rows", "Each site has other people, with the same columns."),
            "columns": ("By columns", "Each site has other columns of the same people, who are matched by id."),
            "cells": ("By cells", "Both the people and the columns overlap in part, and are matched by id."),
        },
        needs=_SEALED,
    ),
    Option(
        "roles",
        "Sites with a role",
        PRIVACY,
        "names",
        "The two that hold the shares, then any that deals, with commas between.",
        needs=_SEALED,
        when_unset="the first sites; a node with no data deals",
    ),
    Option("sizes", "Open the clusters' sizes", PRIVACY, "flag", needs=_SEALED),
    Option("inertia", "Open the inertia", PRIVACY, "flag", "It says how tight the clusters are.", needs=_SEALED),
    Option(
        "init",
        "Starting centres",
        MORE,
        "centers",
        "A line of column names, then a line for each centre, with commas between, in the data's units.",
        caution="Centres that someone has chosen can be aimed at particular rows.",
    ),
    Option("starts", "Starts for each k", MORE, "number", "The best is kept.", when_unset="as many as fit one job"),
    Option("seed", "Seed", MORE, "number", "Another seed gives other starts, and counts as another job."),
    Option("max_iter", "Most iterations", MORE, "number", "A sealed job runs them all.", when_unset="300; sealed: 10"),
    Option("tol", "Tolerance", MORE, "number", "The clustering ends once the centres move less than this."),
    Option("wait", "Seconds to wait for a site", MORE, "number", "The job fails if a site is gone for longer."),
)


def _unworded(name: str) -> Option:
    annotation = JobSpec.model_fields[name].annotation
    label = name.replace("_", " ").capitalize()
    if get_origin(annotation) is Literal:
        return Option(name, label, MORE, "choice", choices={value: (value, "") for value in get_args(annotation)})
    if annotation is bool:
        return Option(name, label, MORE, "flag")
    return Option(name, label, MORE, "json", "As in the HTTP API.")


def _all_options() -> list[Option]:
    known = {option.name for option in _WORDED} | {*CHOSEN_FIRST, *K_FIELDS}
    return [*_WORDED, *(_unworded(name) for name in JobSpec.model_fields if name not in known)]


OPTIONS = _all_options()

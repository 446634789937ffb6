"""Job options, as the command line and the Python API take them, to a checked `JobSpec`."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from os import PathLike
from typing import Any, TypedDict

from pydantic import ValidationError

from skmeans_node import files
from skmeans_node.report.study import read_study
from skmeans_node.service.errors import OptionError
from skmeans_node.service.launch.centers import earlier_model, starting_options
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import CLUSTERING_OPTIONS, Fill, JobSpec, Mode, Privacy, Scale, Split, with_implied_options
from skmeans_node.spec.limits import MAX_K

K = int | Iterable[int] | str | None


class JobOptions(TypedDict, total=False):
    cohort: str | None
    sites: Sequence[str] | None
    columns: Sequence[str] | None
    profile: Sequence[str] | None
    describe: bool
    where: str | None
    transform: Mapping[str, str | Sequence[str]] | Sequence[str] | None
    weight: Mapping[str, float] | Sequence[str] | None
    scale: Scale
    fill: Fill
    privacy: Privacy
    epsilon: float | None
    delta: float | None
    mode: Mode
    split: Split
    roles: Sequence[str] | None
    sizes: bool
    inertia: bool
    init: Any  # centres, as a file or a data frame, or a model
    starts: int | None
    seed: int
    max_iter: int
    tol: float
    stability: int | None
    wait: float
    like: Any  # a model, its file or its folder
    title: str | None
    purpose: str | None
    study: str | PathLike[str] | None


def make_spec(dataset: str | None, k: K, options: JobOptions) -> JobSpec:
    """An option that is None, or that a command was not given, takes its value from the study or else its default."""
    asked = {"dataset": dataset, "k": k, **options}
    given: dict[str, Any] = {name: value for name, value in asked.items() if not _is_unset(value)}
    given = _over_study(given, read_study(given.pop("study", None)).options)
    if "dataset" not in given:
        raise SkmeansError("name the dataset to cluster, or a study that does with --study")
    for name in given.keys() & {"columns", "profile"}:
        try:
            given[name] = [given[name]] if isinstance(given[name], str) else list(given[name])
        except TypeError:
            raise SkmeansError(f"{name}: give a list of the columns' names") from None
    if "init" in given:
        given = starting_options(given.pop("init")) | given
    if "like" in given:
        given["like"] = earlier_model(given["like"])
    return checked_spec(given.pop("k", None), given)


def _over_study(given: dict[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
    """With a k, a saved description goes on to a clustering. With --describe, a saved clustering is only described."""
    if given.get("describe"):
        saved = {name: value for name, value in saved.items() if name not in ("k", *CLUSTERING_OPTIONS)}
    elif given.keys() & {"k", "init"}:
        saved = {**saved, "describe": False}
    return {**saved, **given}


def _is_unset(value: object) -> bool:
    """click gives () for an option that may be repeated."""
    return value is None or (isinstance(value, tuple) and not value)


def checked_spec(k: K, given: dict[str, Any]) -> JobSpec:
    """From values that name no file. The HTTP API starts here, so nothing below may open one."""
    given = with_implied_options(given)
    if k is None and given.get("describe"):
        k = 1
    if k is None and (centers := given.get("init")):
        k = len(centers.values) // (8 * len(centers.columns))
    try:
        return JobSpec.model_validate(_k_fields(k) | given, strict=False)
    except ValidationError as error:
        cause = re.sub(r"\bk_(min|max|values):", "k:", files.explain(error)).replace("max_iter", "max-iter")
        raise OptionError("; ".join(dict.fromkeys(cause.split("; "))), dict(_faults(error))) from None


def _faults(error: ValidationError) -> Iterator[tuple[str, str]]:
    for problem in error.errors(include_input=False):
        cause = problem["msg"].removeprefix("Value error, ")
        field = str(problem["loc"][0]) if problem["loc"] else option_named_in(cause) or "k"
        yield "k" if field.startswith("k_") else field, cause


def option_named_in(message: str) -> str | None:
    """The one that the message says is needed, or else the first."""
    named = re.findall(r"needs? --([a-z-]+)", message) + re.findall(r"--([a-z-]+)", message)
    return next((name for each in named if (name := each.replace("-", "_")) in JobSpec.model_fields), None)


def _k_fields(k: K) -> dict[str, Any]:
    if isinstance(k, range) and k.step == 1 and k:
        k = f"{k[0]}..{k[-1]}"
    text = ",".join(map(str, islice(k, MAX_K + 1))) if isinstance(k, Iterable) and not isinstance(k, str) else str(k)
    if match := re.fullmatch(r"\s*(-?\d{1,9})\s*(?:\.\.\s*(\d{1,9})\s*)?", text):
        return {"k_min": int(match[1]), "k_max": int(match[2] or match[1])}
    if re.fullmatch(r"\s*\d{1,9}\s*(,\s*\d{1,9}\s*)+", text):
        ks = sorted(set(map(int, text.split(","))))
        return {"k_min": ks[0], "k_max": ks[-1], "k_values": ks if len(ks) <= ks[-1] - ks[0] else None}
    raise OptionError(
        "give the number of clusters as k, such as -k 4, or several to choose from, such as -k 2..10 or -k 4,6,8",
        {"k": "give a number, such as 4, or several to choose from, such as 2..10 or 4,6,8"},
    )

"""Job options, as the command line and the Python API take them, to a checked `JobSpec`."""

import re
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypedDict

from pydantic import ValidationError

from skmeans_node import files
from skmeans_node.service.errors import OptionError
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import SEALED_ITERATIONS, Centers, Fill, JobSpec, Mode, Privacy, Split

K = int | range | str | None


class JobOptions(TypedDict, total=False):
    cohort: str | None
    sites: Sequence[str] | None
    columns: Sequence[str] | None
    scale: Literal["standard", "none"]
    fill: Fill
    privacy: Privacy
    epsilon: float | None
    delta: float | None
    mode: Mode
    split: Split
    roles: Sequence[str] | None
    sizes: bool
    init: Any  # a file of centres, or a data frame of them
    starts: int | None
    seed: int
    max_iter: int
    tol: float
    wait: float


def make_spec(dataset: str, k: K, options: JobOptions) -> JobSpec:
    """An option that is None takes its default."""
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if isinstance(given.get("columns"), str):
        given["columns"] = [given["columns"]]
    if "columns" in given:
        try:
            given["columns"] = list(given["columns"])
        except TypeError:
            raise SkmeansError("columns: give a list of the columns' names") from None
    if "init" in given:
        given["init"] = _read_centers(given["init"])
    return checked_spec(k, {"dataset": dataset, **given})


def checked_spec(k: K, given: dict[str, Any]) -> JobSpec:
    """From values that name no file. The HTTP API starts here, so nothing below may open one."""
    if given.get("split", "rows") != "rows":
        given.setdefault("mode", "sealed")
    if given.get("mode") == "sealed":
        given.setdefault("max_iter", SEALED_ITERATIONS)
    if k is None and (centers := given.get("init")):
        k = len(centers.values) // (8 * len(centers.columns))
    k_min, k_max = _bounds(k)
    try:
        return JobSpec.model_validate({"k_min": k_min, "k_max": k_max, **given}, strict=False)
    except ValidationError as error:
        cause = re.sub(r"\bk_m(in|ax):", "k:", files.explain(error)).replace("max_iter", "max-iter")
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


def _bounds(k: K) -> tuple[int, int]:
    if isinstance(k, range) and k.step == 1 and k:
        return k[0], k[-1]
    if match := re.fullmatch(r"\s*(-?\d{1,9})\s*(?:\.\.\s*(\d{1,9})\s*)?", str(k)):
        return int(match[1]), int(match[2] or match[1])
    raise OptionError(
        "give the number of clusters as k, such as -k 4, or a range to choose from, such as -k 2..10",
        {"k": "give a number, such as 4, or a range to choose from, such as 2..10"},
    )


def _read_centers(given: Any) -> Centers:
    # Imported here: most jobs have no --init, and PyArrow is slow to load.
    import numpy as np

    from skmeans_node.tables.load import load_table, table_from_frame
    from skmeans_node.tables.source import TableSource

    if isinstance(given, str | PathLike):
        table = load_table(TableSource(path=str(given), keep_all_rows=True), Path())
    else:
        table = table_from_frame(given, TableSource(keep_all_rows=True))
    if not (table.columns and table.n_rows):
        raise SkmeansError("--init holds no centre; give a table with a header, and a row for each centre")
    for column in table.columns:
        if column.problem is not None:
            raise column.problem
        if column.n_missing:
            raise SkmeansError(f"--init has an empty cell in the column '{column.name}'; every centre needs a value")
    values = np.ascontiguousarray(table.values[:, [column.index for column in table.columns]], "<f8")
    return Centers(columns=[column.name for column in table.columns], values=values.tobytes())

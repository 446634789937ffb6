"""outcomes.csv and survival.csv. A withheld cell is empty."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import IO, Any

import pyarrow as pa

from skmeans_node.analyses.analysis import OutputFile
from skmeans_node.analyses.outcomes.result import effects_of, outcomes_in
from skmeans_node.content.csv_files import header_of, named, write_table
from skmeans_node.content.view import ModelView
from skmeans_node.spec.model import Model

_TEXT, _NUMBER, _COUNT = pa.string(), pa.float64(), pa.int64()
_OUTCOMES = pa.schema(
    dict.fromkeys(["outcome", "model", "term", "level", "cluster", "measure"], _TEXT)
    | dict.fromkeys(["estimate", "low", "high", "p"], _NUMBER)
    | dict.fromkeys(["n", "events"], _COUNT)
)
_SURVIVAL = pa.schema(
    {"cluster": _TEXT, "time": _NUMBER, "at_risk": _COUNT} | dict.fromkeys(["survival", "low", "high"], _NUMBER)
)


def outcomes_table(model: Model) -> pa.Table:
    lines = []
    if result := outcomes_in(model):
        for regression in result.regressions:
            for each in effects_of(regression, result.clusters):
                cluster = None if each.cluster is None else str(each.cluster)
                names = regression.outcome, regression.model, each.term, each.level, cluster, regression.measure
                counts = (each.counted.n, each.counted.events) if each.counted else (None, None)
                if not (each.is_reference and each.cluster is None):
                    lines.append((*names, each.estimate, each.low, each.high, each.p, *counts))
    return named(_table(lines, _OUTCOMES), model)


def survival_table(model: Model) -> pa.Table:
    lines = []
    if (result := outcomes_in(model)) and (survival := result.survival):
        for name, at in [*enumerate(result.clusters), ("all", -1)]:
            curve = survival.curves[at]
            points = zip(survival.times, curve.at_risk, curve.survival, curve.low, curve.high, strict=False)
            lines += [(str(name), *point) for point in points]
    return named(_table(lines, _SURVIVAL), model)


def _table(lines: Iterable[tuple[Any, ...]], schema: pa.Schema) -> pa.Table:
    return pa.Table.from_pylist([dict(zip(schema.names, line, strict=True)) for line in lines], schema)


def _write(table_of: Callable[[Model], pa.Table], view: ModelView, file: IO[bytes]) -> None:
    write_table(table_of(view.model), file)


OUTCOMES_FILE = OutputFile("outcomes.csv", partial(_write, outcomes_table), (header_of(_OUTCOMES),))
SURVIVAL_FILE = OutputFile("survival.csv", partial(_write, survival_table), (header_of(_SURVIVAL),))

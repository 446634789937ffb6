"""outcomes.csv and survival.csv. A withheld cell is empty."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import IO, Any

import pyarrow as pa
import pyarrow.csv

from skmeans_node.analyses.analysis import OutputFile
from skmeans_node.analyses.outcomes.result import effects_of, outcomes_in
from skmeans_node.content.numbers import inert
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
    return _table(lines, _OUTCOMES)


def survival_table(model: Model) -> pa.Table:
    lines = []
    if (result := outcomes_in(model)) and (survival := result.survival):
        for name, at in [*enumerate(result.clusters), ("all", -1)]:
            curve = survival.curves[at]
            points = zip(survival.times, curve.at_risk, curve.survival, curve.low, curve.high, strict=False)
            lines += [(str(name), *point) for point in points]
    return _table(lines, _SURVIVAL)


def _table(lines: Iterable[tuple[Any, ...]], schema: pa.Schema) -> pa.Table:
    return pa.Table.from_pylist([dict(zip(schema.names, line, strict=True)) for line in lines], schema)


def _header(schema: pa.Schema) -> bytes:
    return ",".join(schema.names).encode() + b"\n"


def _write(table_of: Callable[[Model], pa.Table], view: ModelView, file: IO[bytes]) -> None:
    table, written = table_of(view.model), pa.BufferOutputStream()
    cells = [inert(column) if column.type == _TEXT else column for column in table.columns]
    pyarrow.csv.write_csv(pa.table(cells, table.schema.names), written, pyarrow.csv.WriteOptions(include_header=False))
    file.writelines([_header(table.schema), written.getvalue()])


OUTCOMES_FILE = OutputFile("outcomes.csv", partial(_write, outcomes_table), (_header(_OUTCOMES),))
SURVIVAL_FILE = OutputFile("survival.csv", partial(_write, survival_table), (_header(_SURVIVAL),))

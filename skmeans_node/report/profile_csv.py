"""profile.csv: a line for each column or level, in each cluster and overall. A withheld cell is empty."""

from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from skmeans_node.methods.registry import account_of
from skmeans_node.report.intervals import FigureTable, p_value
from skmeans_node.report.labels import inert
from skmeans_node.report.withholding import shareable
from skmeans_node.spec.model import Model
from skmeans_node.spec.profile import Figures

PROFILE_HEADER = b"column,level,cluster,n,mean,sd,q1,median,q3,share,low,high,effect,p\n"


def write_profile_csv(model: Model, file: IO[bytes]) -> None:
    table, written = profile_table(model), pa.BufferOutputStream()
    for at, name in enumerate(("column", "level")):
        table = table.set_column(at, name, inert(table[name]))
    pyarrow.csv.write_csv(table, written, pyarrow.csv.WriteOptions(include_header=False))
    file.writelines([PROFILE_HEADER, written.getvalue()])


def profile_table(model: Model) -> pa.Table:
    figures = model.profile.figures if model.profile else _from_centers(model)
    table, clusters = FigureTable(figures), [*map(str, range(len(model.centers))), "all"]
    n, mean, is_level = table.of("n"), table.of("mean"), table.is_level
    tests = np.full((2, *n.shape), np.nan)
    for at, each in enumerate(figures):
        if each.comparison is not None:
            tests[:, at, -1] = each.comparison.effect, p_value(each.comparison)
    numbers = [
        np.where(is_level, np.rint(n * mean), n),
        np.where(is_level, np.nan, mean),
        *map(table.of, ("sd", "q1", "median", "q3")),
        np.where(is_level, mean, np.nan),
        *table.intervals,
        *tests,
    ]
    lines = np.arange(len(figures)).repeat(len(clusters))
    names = [pa.array([getattr(each, name) for each in figures], pa.string()) for name in ("column", "level")]
    texts = [*(each.take(lines) for each in names), pa.array(clusters * len(figures))]
    counts, *others = (pa.array(each.ravel(), mask=np.isnan(each.ravel())) for each in numbers)
    return pa.table([*texts, counts.cast(pa.int64()), *others], names=PROFILE_HEADER.decode().strip().split(","))


def _from_centers(model: Model) -> list[Figures]:
    """Of a job that opened only its centres. Those of a column with a transform are no means."""
    profile, figures = shareable(model, account_of(model)), []
    traits = iter(profile.traits)
    unknown: list[Any] = [None] * (len(model.centers) + 1)
    sizes = [*(size or None for size in profile.sizes), profile.n_rows] if profile.sizes else unknown
    for column, n_missing in zip(model.inputs, model.imputed, strict=True):
        for trait in [next(traits) for _ in column.feature_names][: len(column.levels) or 1]:
            means = [None if np.isnan(x) or column.transform else float(x) for x in (*trait.centers, trait.mean)]
            n = unknown if n_missing or column.levels else sizes
            level = trait.level or None
            figures.append(Figures(column=column.name, level=level, is_clustered=True, n=n, mean=means, noise=unknown))
    return figures

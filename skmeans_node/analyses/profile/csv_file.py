"""profile.csv: a line for each column or level, in each cluster and overall. A withheld cell is empty."""

from typing import IO, Any

import numpy as np
import pyarrow as pa

from skmeans_node.analyses.profile.comparison import FigureTable, p_value
from skmeans_node.analyses.profile.display import column_remarks
from skmeans_node.content.csv_files import named, write_table
from skmeans_node.content.view import ModelView
from skmeans_node.spec.model import Model
from skmeans_node.spec.profile import FAINT_DEVIATIONS, Figures

_HEADER = b"column,level,cluster,n,mean,sd,q1,median,q3,share,low,high,effect,p,noise,note\n"
PROFILE_HEADERS = _HEADER, _HEADER.replace(b",noise,note", b"")  # the second is that of 0.2.0


def write_profile_csv(view: ModelView, file: IO[bytes]) -> None:
    write_table(profile_table(view), file)


def figures_of(view: ModelView) -> list[Figures]:
    return view.model.profile.figures if view.model.profile else _from_centers(view)


def profile_table(view: ModelView) -> pa.Table:
    model, figures = view.model, figures_of(view)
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
        np.where(model.has_noise, table.of("noise"), np.nan),
    ]
    lines = np.arange(len(figures)).repeat(len(clusters))
    names = [pa.array([getattr(each, name) for each in figures], pa.string()) for name in ("column", "level")]
    texts = [*(each.take(lines) for each in names), pa.array(clusters * len(figures))]
    counts, *others = (pa.array(each.ravel(), mask=np.isnan(each.ravel())) for each in numbers)
    cells = [*texts, counts.cast(pa.int64()), *others, _notes(model, table)]
    return named(pa.table(cells, _HEADER.decode().strip().split(",")), model)


def _notes(model: Model, table: FigureTable) -> pa.Array:
    """For each line, why it lacks a figure that its kind of line has."""
    lacks_mean = np.isnan(table.of("mean"))
    notes = np.full(lacks_mean.shape, None, object)
    if model.profile is None:
        notes[:] = "the job opened only the centres"
        return pa.array(notes.ravel(), pa.string())
    is_number = np.array([[not each.is_share] for each in table.figures])
    is_tested = np.array([[not each.is_clustered] for each in table.figures])
    lacks_sd, lacks_median = (is_number & np.isnan(table.of(name)) for name in ("sd", "median"))
    lacks_median &= np.array([[each.median is not None] for each in table.figures])
    notes[lacks_median] = "it has too few values for quartiles" + (
        " that stand clear of the noise" if model.has_noise else ""
    )
    notes[lacks_sd] = "its spread is lost in the noise"
    notes[lacks_sd & lacks_median] = "its spread and quartiles are lost in the noise"
    zero, one = np.array([each.ends for each in table.figures]).T[..., None]
    is_faint = np.minimum(table.of("mean") - zero, one - table.of("mean")) < FAINT_DEVIATIONS * table.of("noise")
    notes[is_faint & ~is_number & model.has_noise] = "its share cannot be told from none, or all, for the noise"
    notes[is_tested & np.isnan(table.intervals[0])] = "its values are all equal, which gives no interval"
    notes[lacks_mean] = "it rests on too few rows" + (", or is lost in the noise" if model.has_noise else "")
    for line, each in zip(notes, table.figures, strict=True):
        line[-1] = "; ".join(column_remarks(each)) or line[-1]
    return pa.array(notes.ravel(), pa.string())


def _from_centers(view: ModelView) -> list[Figures]:
    """Of a job that opened only its centres. Those of a column with a transform are no means."""
    model, figures = view.model, []
    traits = iter(enumerate(view.traits))
    unknown: list[Any] = [None] * (len(model.centers) + 1)
    sizes = unknown
    if model.sizes:
        sizes = [*(None if at in view.blank else size for at, size in enumerate(model.sizes)), model.n_rows]
    for column, n_missing in zip(model.inputs, model.imputed, strict=True):
        for at, trait in [next(traits) for _ in column.feature_names][: len(column.levels) or 1]:
            means = [None if np.isnan(x) or column.transform else float(x) for x in (*trait.centers, view.overall[at])]
            n = unknown if n_missing or column.levels else sizes
            level = trait.level if column.levels else None
            noise = unknown
            if model.center_noise:
                noise = [
                    *(None if mean is None else own[at] for mean, own in zip(means, model.center_noise, strict=False)),
                    None,
                ]
            figures.append(Figures(column=column.name, level=level, is_clustered=True, n=n, mean=means, noise=noise))
    return figures

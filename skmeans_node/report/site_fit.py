"""How one site's own rows fit the pooled model. It is read from single rows, so it never leaves the site."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

import numpy as np
import pyarrow as pa

from skmeans_node.arrays import Floats
from skmeans_node.compute.labels import Predictor, TableRows, label_rows
from skmeans_node.content.blocks import Chart, Note, Section, TableBlock, TableLine, explanation, footnote
from skmeans_node.content.charts import axis
from skmeans_node.content.numbers import WITHHELD, score
from skmeans_node.features.drift import relative_distance
from skmeans_node.features.where import column_of
from skmeans_node.spec.model import Model
from skmeans_node.spec.where import parse_where
from skmeans_node.tables.table import Table

_LOOSE = 1.25  # times the pooled rows' distance from their centres
_FEWEST_JUDGED = 20
_MOST_CLUSTERS, _MOST_SITES = 10, 20  # on a terminal
_MOST_POINTS = 4_000
_WIDTH, _HEIGHT, _MARGIN = 880, 480, 20


class SiteFit:
    def __init__(self, model: Model) -> None:
        self._model = model.frozen
        self.sizes = np.zeros(len(model.centers), np.int64)
        self.n_outliers = 0
        self._squares = np.zeros(len(model.centers))

    @classmethod
    def of(cls, model: Model, batches: Iterable[pa.RecordBatch]) -> Self:
        fit = cls(model)
        for batch in batches:
            fit._add(batch)
        return fit

    def watching(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Passes the labels on, so that they are fetched only once."""
        for batch in batches:
            self._add(batch)
            yield batch

    def _add(self, batch: pa.RecordBatch) -> None:
        """Our columns go by their types, since an id may have any name."""
        if pa.bool_() not in (types := batch.schema.types):  # rows matched by id, or labels of the first release
            return
        own = batch.select([types.index(kind) for kind in (pa.int32(), pa.float64(), pa.bool_())])
        labels, distances, outliers = (own.drop_null() if own.column(0).null_count else own).columns
        self.sizes += np.bincount(labels.to_numpy(), minlength=len(self.sizes))
        self._squares += np.bincount(labels.to_numpy(), np.square(distances.to_numpy()), len(self.sizes))
        self.n_outliers += outliers.true_count

    @property
    def squares(self) -> float:
        """The sum of the squared distances."""
        return float(self._squares.sum())

    @property
    def n_rows(self) -> int:
        return int(self.sizes.sum())

    @property
    def shares(self) -> Floats:
        return self.sizes / max(self.n_rows, 1)

    @property
    def radii(self) -> Floats:
        """By cluster, the RMS distance of this site's rows from the centre. NaN where it has none."""
        return np.sqrt(self._squares / np.where(self.sizes > 0, self.sizes, np.nan))

    @property
    def relative_distance(self) -> float | None:
        """Of these rows from their centres, where 1 is that of the pooled rows in the same clusters."""
        return relative_distance(self._model, self.sizes.astype(np.float64), self.squares)

    @property
    def is_loose(self) -> bool:
        return self.n_rows >= _FEWEST_JUDGED and (self.relative_distance or 0.0) > _LOOSE

    def __repr__(self) -> str:
        return f"<SiteFit: sizes {self.sizes.tolist()}, {self.n_outliers} outliers>"


def sites_section(model: Model, fits: Mapping[str, SiteFit]) -> Section:
    """Of many sites, those that fit worst."""
    shown = [(site, fit) for site, fit in fits.items() if fit.n_rows]
    title = "How each site's rows fit" if shown[1:] else "How this site's rows fit"
    if shown[_MOST_SITES:]:
        shown = sorted(shown, key=lambda each: -(each[1].relative_distance or 0.0))[:_MOST_SITES]
        title = f"The {_MOST_SITES} sites whose rows fit worst"
    clusters, lines = range(len(model.centers) if len(model.centers) <= _MOST_CLUSTERS else 0), []
    for site, fit in shown:
        shares, distance = (f"{fit.shares[at]:.0%}" for at in clusters), score(fit.relative_distance, 2)
        cells = f"{fit.n_rows:,}", *shares, distance, f"{fit.n_outliers / fit.n_rows:.1%}"
        lines.append(TableLine(site, cells, "doubt" if fit.is_loose else ""))
    usual = "the model's own rows" if model.applied else "the pooled rows"
    about = Note(f"{title} (no other site sees this; a distance of 1 is that of {usual}):")
    table = TableBlock(["rows", *(f"in {at}" for at in clusters), "distance", "outliers"], lines)
    return Section("site_fits", "", [about, table] if shown else [])


def own_fit_section(model: Model, table: Table) -> Section:
    where = model.where if all(column_of(each.column, table.columns) for each in parse_where(model.where)) else None
    fit = SiteFit.of(model, label_rows(TableRows(table), model, where=where))
    if not fit.n_rows:
        return Section("own_fit", "", [])
    which = f" with {where}" if where else ""
    about = [f"Of the {fit.n_rows:,} rows here{which}, {fit.n_outliers / fit.n_rows:.1%} are outliers."]
    if model.where and not where:
        about.append(f"The model is of rows with {model.where}, but all rows count here.")
    if (distance := fit.relative_distance) is not None:
        about.append(
            f"They lie {distance:.2f} times as far from their centres as the pooled rows of the same clusters."
        )
    if fit.is_loose:
        about.append("So the pooled model describes this site less well than the others.")
    lines = []
    for at, size in enumerate(fit.sizes):
        pooled_share = f"{model.sizes[at] / sum(model.sizes):.1%}" if model.sizes else WITHHELD
        radii = score(fit.radii[at] if size else None, 2), score(model.radii[at] if model.radii else None, 2)
        cells = [f"{size:,}", f"{fit.shares[at]:.1%}", pooled_share, *radii]
        lines.append(TableLine(model.cluster_title(at, "Cluster"), cells))
    titles = ["rows here", "share here", "pooled share", "distance here", "pooled distance"]
    legend = footnote(
        "A distance is the root mean square of the rows' distances from their centre, in the scaled space."
    )
    return Section("own_fit", "How this site's rows fit", [explanation(*about), TableBlock(titles, lines), legend])


def scatter_section(model: Model, table: Table) -> Section:
    predictor, stride = Predictor(model), math.ceil(table.n_rows / _MOST_POINTS)
    cells = np.concatenate([chunk[::stride] for chunk in predictor.plan.cells(table)])
    labels, _ = predictor.nearest(cells)
    cells, labels = cells[labels >= 0], labels[labels >= 0]
    # A missing cell adds nothing to a row's distance, so the row is drawn level with its centre there.
    gap_values = predictor.plan.gap_values
    rows = np.where(np.isnan(cells), predictor.centers[labels] if gap_values is None else gap_values, cells)
    points, centers = predictor.plan.scaled(rows), predictor.plan.scaled(predictor.centers)

    # The plane in which the centres lie furthest apart. Where they span only a line, the rows pick the rest.
    spread = np.concatenate([centers - centers.mean(axis=0), 1e-3 * points / math.sqrt(len(points) or 1)])
    plane = np.zeros((2, spread.shape[1]))
    directions = np.linalg.svd(spread, full_matrices=False)[2][:2]
    plane[: len(directions)] = directions
    across, up = (np.concatenate([centers, points]) @ plane.T).T.tolist()
    x, y = axis(across, _MARGIN, _WIDTH - _MARGIN), axis(up, _HEIGHT - _MARGIN, _MARGIN)
    places = list(zip(map(x, across), map(y, up), strict=True))
    dots = list(zip(places[len(centers) :], labels.tolist(), strict=True))
    shape = {"width": _WIDTH, "height": _HEIGHT, "centers": places[: len(centers)], "points": dots}
    about = explanation(
        f"{len(dots):,} of this site's {table.n_rows:,} rows, coloured by cluster, seen from the side that shows the "
        "centres furthest apart."
    )
    return Section(
        "scatter", "This site's own rows", [about, Chart("scatter", shape, "This site's rows and the centres")]
    )

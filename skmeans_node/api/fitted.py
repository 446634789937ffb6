"""A job's result in Python: a model under scikit-learn's names, or a description."""

import warnings
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from skmeans_node.analyses.describe.display import described_headline, described_setting
from skmeans_node.analyses.outcomes.files import outcomes_table, survival_table
from skmeans_node.analyses.profile.csv_file import profile_table
from skmeans_node.arrays import Floats, Ints, Labels
from skmeans_node.content.drift import drift_warnings
from skmeans_node.content.view import ModelView, headline
from skmeans_node.methods.registry import disclosure_of, view_of
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.report.html import render_report
from skmeans_node.report.labels import clusters_in
from skmeans_node.report.output import read_model, report_of, write_model, write_result
from skmeans_node.report.result import STALE_LABELS, Result
from skmeans_node.report.scoring import ScoredRows
from skmeans_node.report.site_fit import SiteFit
from skmeans_node.report.site_reading import (
    HasInputs,
    common_reading,
    dataset_of,
    doubt_about_codes,
    for_other_rows,
    kept_sources,
    overridden,
    source_for,
)
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.model import Model
from skmeans_node.tables.load import table_from_frame
from skmeans_node.tables.table import BadCells, Table

Reading = Mapping[str, Any] | None


class DriftWarning(UserWarning):
    """New rows clearly differ from those that the model was made from."""


class FittedModel:
    """Centres are in the data's units. Inertia and distances are in the scaled space that the job used."""

    def __init__(self, model: Model, result: Result | None = None, reading: Mapping[str, Any] | None = None) -> None:
        self.details = model
        self.n_clusters = len(model.centers)
        self.cluster_centers_: Floats = np.array(model.centers)
        has_sizes = model.sizes is not None and not (model.applied and None in model.applied.sizes)
        self.cluster_sizes_: Ints | None = np.array(model.sizes) if has_sizes else None
        self.inertia_ = model.inertia
        self.validity_ = model.validity
        self.cluster_names_ = list(model.names or [None] * self.n_clusters)
        self.n_iter_ = model.n_iter
        self.feature_names_in_: NDArray[np.object_] = np.array([column.name for column in model.inputs], object)
        self.n_features_in_ = len(model.inputs)
        self.center_columns_ = list(model.columns)
        self.reading_ = reading  # the codes, names and factors that the job read your rows with; None if unknown
        self._whole = result
        self._result = result and result.at_k(model.k)

    @cached_property
    def site_labels_(self) -> dict[str, Labels]:
        """The labels of the sites that you hold: your own, or with `local` all of them. -1 is no cluster."""
        held = self._result.labels if self._result else {}
        if self._result and self._result.stale:
            warnings.warn(f"Do not join these labels to the table: {STALE_LABELS}.", stacklevel=3)
        return {site: _clusters(batches()) for site, batches in held.items()}

    @cached_property
    def site_fit_(self) -> dict[str, SiteFit]:
        """How the rows of the sites that you hold fit the pooled model."""
        held = self._result.labels if self._result else {}
        return {site: SiteFit.of(self.details, batches()) for site, batches in held.items()}

    @property
    def labels_(self) -> Labels:
        """`site_labels_`, one site after another."""
        if not self.site_labels_:
            raise AttributeError("this model comes with no labels; use predict")
        return np.concatenate(list(self.site_labels_.values()))

    @cached_property
    def models_(self) -> dict[int, "FittedModel"]:
        """The model for each k that the job fitted. Its labels are made when you first ask for them."""
        models = sorted(self._whole.models if self._whole else [self.details], key=lambda model: model.k)
        return {
            model.k: self if model.k == self.details.k else FittedModel(model, self._whole, self.reading_)
            for model in models
        }

    @cached_property
    def profile_(self) -> pa.Table:
        """The lines of profile.csv, with a null for what is withheld."""
        return profile_table(view_of(self.details))

    @cached_property
    def outcomes_(self) -> pa.Table:
        """The lines of outcomes.csv. It has none unless the job fitted outcomes for this k."""
        return outcomes_table(self.details)

    @cached_property
    def survival_(self) -> pa.Table:
        """The lines of survival.csv, likewise."""
        return survival_table(self.details)

    @property
    def warnings_(self) -> dict[str, list[str]]:
        return self._result.warnings if self._result else {}

    @property
    def applied_(self) -> dict[str, Any]:
        """Of a job that applied a model: the content of applied.json."""
        if not (self._result and (applied := self._result.applied)):
            raise AttributeError("this job applied no model")
        return applied.model_dump(exclude={"models"})

    def predict(self, rows: Any, *, reading: Reading = None, skip_bad_rows: bool = False) -> Labels:
        """`rows` is a data frame, matched by column name, or an array in the order of `feature_names_in_`.

        `reading` holds settings such as `missing`, as in site.toml. They override `reading_`, column by column.
        It warns if the rows clearly differ from the model's own, and of rows that `skip_bad_rows` gave the label -1.
        """
        return _clusters(self._labelled(self._scoring(rows, reading, skip_bad_rows)).to_batches())

    def predict_table(self, rows: Any, *, reading: Reading = None, skip_bad_rows: bool = False) -> pa.Table:
        """As `predict`, with the columns of a labels file, such as `cluster`, `distance` and `margin`."""
        return self._labelled(self._scoring(rows, reading, skip_bad_rows))

    def drift(self, rows: Any, *, reading: Reading = None, skip_bad_rows: bool = False) -> dict[str, Any]:
        """How the rows compare with the model's own, under the names of applied.json. `warnings` has any findings."""
        scoring = self._scoring(rows, reading, skip_bad_rows)
        deque(scoring.labels(), maxlen=0)
        return (found := scoring.drift()).model_dump() | {"warnings": drift_warnings(found)}

    def named(self, names: Sequence[str | None] | Mapping[int, str | None]) -> "FittedModel":
        """A copy whose clusters have these names, in their order or by number. Its signatures still verify."""
        if isinstance(names, str) or not (isinstance(names, Mapping) or len(names) == self.n_clusters):
            raise SkmeansError(f"give a name for each of the {self.n_clusters} clusters, or a dict of some by number")
        model = self.details.with_names(names if isinstance(names, Mapping) else dict(enumerate(names)))
        whole = self._whole and replace(
            self._whole, models=[model if each.k == model.k else each for each in self._whole.models]
        )
        return FittedModel(model, whole, self.reading_)

    def transform(self, rows: Any, *, reading: Reading = None) -> Floats:
        """Each row's distance to each centre."""
        return np.concatenate([np.empty((0, self.n_clusters)), *self._scoring(rows, reading, False).distances()])

    def save(self, folder: str | PathLike[str]) -> None:
        """Write what `--out` would, as far as this object holds it."""
        if self._result is not None:
            write_result(self._result, Path(folder))
        else:
            write_model(self.details, Path(folder))

    def _scoring(self, rows: Any, reading: Reading, skip_bad_rows: bool) -> ScoredRows:
        if not isinstance(reading, Mapping | None):
            raise SkmeansError("reading is a mapping, such as {'missing': {'chol': [0]}}")
        bad_cells: BadCells | None = [] if skip_bad_rows else None
        table = table_for(self.details, rows, overridden(self.reading_ or {}, reading or {}), bad_cells)
        if reading is None and self.reading_ is None and (doubt := doubt_about_codes(self.details)):
            warnings.warn(f"{doubt}: pass reading={{'missing': ...}}, or reading={{}} for none.", stacklevel=3)
        return ScoredRows(self.details, table, bad_cells, how_to_skip="skip_bad_rows=True")

    def _labelled(self, scoring: ScoredRows) -> pa.Table:
        labels = scoring.labels().read_all()
        for sentence in scoring.skipped():
            warnings.warn(f"{sentence}.", stacklevel=3)
        for sentence in drift_warnings(scoring.drift()):
            warnings.warn(f"{sentence}.", DriftWarning, stacklevel=3)
        return labels

    def __repr__(self) -> str:
        account = disclosure_of(self.details)
        return f"<FittedModel: {headline(ModelView(self.details, account))} ({account.setting})>"

    def _repr_html_(self) -> str:
        return _framed(report_of(self._result) if self._result else render_report(self.details))


def _clusters(batches: Iterable[pa.RecordBatch]) -> Labels:
    return np.concatenate([np.empty(0, np.int32), *(clusters_in(each).fill_null(-1).to_numpy() for each in batches)])


def load_model(path: str | PathLike[str], site: str | PathLike[str] | None = None) -> FittedModel:
    """The model reads rows as `local` did if it lies in that job's folder or, with `site`, as that site's dataset."""
    model = read_model(Path(path))
    if site is None:
        return FittedModel(model, reading=common_reading(model, kept_sources(model, Path(path)).values()))
    return FittedModel(model, reading=for_other_rows(model, dataset_of(model, SiteFolder(Path(site).absolute()))))


def table_for(model: HasInputs, rows: Any, reading: Mapping[str, Any], bad_cells: BadCells | None = None) -> Table:
    settings = {**reading, "keep_all_rows": True}
    if hasattr(rows, "columns") or isinstance(rows, Mapping):
        return table_from_frame(rows, source_for(model, settings), bad_cells)

    # An array has no names of its own to map.
    source, names = source_for(model, settings | {"rename": {}}), [column.name for column in model.inputs]
    try:
        masked = np.ma.asarray(rows)
    except (TypeError, ValueError):
        raise SkmeansError(f"expected rows of {len(names)} columns, and got rows of different lengths") from None
    if masked.ndim != 2 or masked.shape[1] != len(names):
        raise SkmeansError(f"expected rows of {len(names)} columns, and got the shape {masked.shape}")
    cells, gaps = np.asarray(masked.data), np.ma.getmaskarray(masked)
    if cells.dtype.kind in "fiub" and not source.categories:
        numbers = np.where(gaps, np.nan, cells)
        if not (source.missing or source.multiply) and bad_cells is None:
            return Table.from_array(numbers, names)
        return table_from_frame(dict(zip(names, numbers.T, strict=True)), source, bad_cells)
    texts = {
        name: [None if gap or cell is None else str(cell) for cell, gap in zip(column, column_gaps, strict=True)]
        for name, column, column_gaps in zip(names, cells.T, gaps.T, strict=True)
    }
    return table_from_frame(texts, source, bad_cells)


class Described:
    """`columns`, `correlations` and `hints` are plain data, as in describe.json."""

    def __init__(self, result: Result) -> None:
        if result.description is None:
            raise SkmeansError(f"job {result.job} found clusters, and has no description; use result()")
        self.details = result.description
        plain = self.details.model_dump()
        self.n_rows = self.details.n_rows
        self.columns: dict[str, dict[str, Any]] = plain["columns"]
        self.correlations: dict[str, Any] = plain["correlations"]
        self.hints: list[dict[str, Any]] = plain["hints"]
        self.warnings_ = result.warnings
        self._result = result

    def save(self, folder: str | PathLike[str]) -> None:
        """Write what `--out` would."""
        write_result(self._result, Path(folder))

    def __repr__(self) -> str:
        return f"<Described: {described_headline(self.details)} ({described_setting(self.details)})>"

    def _repr_html_(self) -> str:
        return _framed(report_of(self._result))


def _framed(page: str) -> str:
    """For a notebook."""
    return f'<iframe sandbox srcdoc="{escape(page)}" style="width:100%;height:40rem;border:0"></iframe>'

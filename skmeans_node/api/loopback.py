"""Clustering tables that are all on this machine, through a consortium of real nodes."""

import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from skmeans_node.api.fitted import Described, FittedModel
from skmeans_node.api.jobs import OnProgress, ignore_progress, in_pythons_words
from skmeans_node.compute.labels import TableRows, label_rows
from skmeans_node.node.settings.config import Dataset
from skmeans_node.report.result import Result
from skmeans_node.report.site_reading import common_reading
from skmeans_node.report.study import read_study
from skmeans_node.service.local.consortium import consortium
from skmeans_node.service.local.sites import (
    DATASET,
    checked_names,
    local_dataset,
    own_settings,
    require_distinct,
    site_names,
    site_settings,
    with_dealer,
    with_levels,
    with_levels_to_describe,
)
from skmeans_node.service.options import JobOptions, K, make_spec
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.model import Model
from skmeans_node.tables.load import load_table, table_from_frame
from skmeans_node.tables.names import column_key

Reading = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None


@in_pythons_words()
def local(
    tables: Sequence[Any] | Mapping[str, Any] = (),
    k: K = None,
    *,
    reading: Reading = None,
    on_progress: OnProgress = ignore_progress,
    **options: Any,
) -> FittedModel:
    """Cluster files or data frames through one node process each. A dict names the sites.

    `reading` holds a dataset's settings as in site.toml, such as `id` and `categories`: one mapping for
    all the tables, or one for each.
    """
    if make_spec(DATASET, k, options).describe:
        raise SkmeansError("that job finds no clusters, so it has no model; call describe(tables) in place of local")
    return _fitted(*_run(tables, k, reading, on_progress, options))


@in_pythons_words()
def describe(
    tables: Sequence[Any] | Mapping[str, Any] = (),
    *,
    reading: Reading = None,
    on_progress: OnProgress = ignore_progress,
    **options: Any,
) -> Described:
    """Summarise the pooled columns of files or data frames. It takes them as `local` does."""
    options["describe"] = True
    return Described(_run(tables, None, reading, on_progress, options)[0])


def _run(
    tables: Sequence[Any] | Mapping[str, Any], k: K, reading: Reading, on_progress: OnProgress, options: JobOptions
) -> tuple[Result, dict[str, Dataset], dict[str, pa.Table]]:
    if isinstance(tables, str | PathLike) or hasattr(tables, "columns") or not isinstance(tables, Collection):
        raise SkmeansError("give a list of tables, one for each site, or a dict of them by name")
    study = read_study(options.get("study"))
    names = checked_names(list(tables), len(tables)) if isinstance(tables, Mapping) else site_names(study, len(tables))
    given = dict(zip(names, tables.values() if isinstance(tables, Mapping) else tables, strict=False))
    frames = {name: table for name, table in given.items() if not isinstance(table, str | PathLike)}
    if len(set(map(id, frames.values()))) < len(frames) and not isinstance(reading, Sequence):
        raise SkmeansError("the same table is given twice, so its rows would count twice; give it once")
    settings = reading if isinstance(reading, Sequence) else [reading or {}] * len(names)
    if not all(isinstance(own, Mapping) for own in settings):
        raise SkmeansError("reading is a mapping, such as {'id': 'patient'}, or a list with one for each table")
    if len(settings) != len(names):
        raise SkmeansError(f"there are {len(names)} tables, and settings for {len(settings)}")
    spec = make_spec(DATASET, k, options)
    frames = {
        name: _as_arrow(name, frames[name], own) for name, own in zip(names, settings, strict=True) if name in frames
    }
    with tempfile.TemporaryDirectory(prefix="skmeans-") as scratch:
        for name, frame in frames.items():
            given[name] = Path(scratch, f"{name}.arrows")  # Parquet cannot hold the categories of polars
            with pa.OSFile(str(given[name]), "wb") as file, pa.ipc.new_stream(file, frame.schema) as stream:
                stream.write_table(frame)
        paths = [{"path": given[name]} if given else {} for name in names]
        datasets = site_settings(study, [{**own, **path} for own, path in zip(settings, paths, strict=True)])
        require_distinct(datasets, names)
        datasets = with_levels(datasets, spec)
        with consortium(with_dealer(with_levels_to_describe(datasets, spec), spec), names=names) as sites:
            result = Result.fetch(sites.run(spec, on_progress), sites.clients).in_memory()
    read = dict(zip(names, map(local_dataset, datasets), strict=True))
    tables = {site: own_settings(each, without=["path"] if site in frames else []) for site, each in read.items()}
    return result.with_tables(tables), read, frames


def _fitted(result: Result, datasets: Mapping[str, Dataset], frames: Mapping[str, pa.Table]) -> FittedModel:
    """The nodes are gone, so labels by another model come from the tables themselves."""

    def relabel(site: str, model: Model) -> Iterable[pa.RecordBatch]:
        source = datasets[site].source
        table = table_from_frame(frames[site], source) if site in frames else load_table(source, Path())
        batches: Iterable[pa.RecordBatch] = label_rows(TableRows(table), model, where=model.where)
        return batches

    reading = common_reading(result.models[0], datasets.values())
    return FittedModel(result.models[0], replace(result, relabel=relabel), reading)


def _as_arrow(site: str, table: Any, settings: Mapping[str, Any]) -> pa.Table:
    try:
        if hasattr(table, "reset_index"):  # a pandas index is a column only if it is carried into the labels
            carried = set(map(column_key, local_dataset({**settings, "path": site}).carried_columns))
            named = [name for name in table.index.names if column_key(str(name)) in carried and name not in table]
            table = (table.reset_index(named) if named else table).reset_index(drop=True)
        elif getattr(table, "ndim", None) == 2 and not hasattr(table, "columns"):
            table = {f"c{at}": column for at, column in enumerate(table.T, 1)}
        return pa.table(table)
    except (TypeError, ValueError, pa.ArrowException):
        raise SkmeansError(
            f"the table of {site} is not a path, a 2-D array or a data frame with one type a column"
        ) from None

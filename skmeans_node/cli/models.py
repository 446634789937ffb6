"""The commands that use a model with no node. Rows are read as the site read them for the job, or a note says so."""

import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from skmeans_node import files
from skmeans_node.cli.options import FILE_OR_FOLDER, site_option, together
from skmeans_node.cli.reading import reading_options, take_settings
from skmeans_node.content.drift import drift_warnings
from skmeans_node.content.numbers import in_words
from skmeans_node.content.view import private_because
from skmeans_node.methods.registry import disclosure_of, view_of
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.report import terminal
from skmeans_node.report.applied import drift_sections
from skmeans_node.report.calculator import CALCULATOR_MARK, render_calculator
from skmeans_node.report.clusters import descriptions
from skmeans_node.report.html import render_report
from skmeans_node.report.labels import write_labels_csv
from skmeans_node.report.output import (
    CALCULATOR,
    PRIVATE_REPORT,
    model_file,
    read_model,
    rename_clusters,
    require_replaceable,
)
from skmeans_node.report.scoring import ScoredRows
from skmeans_node.report.site_reading import (
    dataset_in,
    dataset_of,
    doubt_about_codes,
    for_other_rows,
    kept_sources,
    overridden,
    shared_reading,
    source_for,
)
from skmeans_node.spec.errors import ConfigError, SkmeansError, TableError
from skmeans_node.spec.model import Model
from skmeans_node.spec.wire import printable
from skmeans_node.tables.load import load_table
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.table import BadCells, Table

_model_and_rows = together(
    click.argument("model_path", metavar="MODEL", type=FILE_OR_FOLDER),
    click.argument("path", metavar="[FILE]", required=False, type=FILE_OR_FOLDER),
    site_option,
    click.option("--as", "like", metavar="SITE", help="After `local`: read FILE as this site's file was read."),
    reading_options(without=("categories",)),
)


def _read_rows(
    model: Model,
    model_path: Path,
    path: Path | None,
    folder: SiteFolder,
    options: dict[str, Any],
    bad_cells: BadCells | None = None,
) -> Table:
    like, given = options.pop("like"), take_settings(options)[0]
    is_joint = not disclosure_of(model).has_whole_rows
    if path is not None:
        kept = None if _names_a_site() else _as_local_read(path, model, kept_sources(model, model_path), like)
        settings = overridden(_settings_for(path, model, folder, given) if kept is None else kept, given)
        try:
            return load_table(source_for(model, settings | {"path": str(path)}), Path(), bad_cells=bad_cells)
        except TableError as error:
            if not is_joint:
                raise
            raise SkmeansError(f"this model needs whole rows, with all sites' columns in one file: {error}") from None
    if given or like:
        raise click.UsageError("reading options go with FILE; the site's dataset is read as site.toml says")
    if is_joint:
        raise SkmeansError("no site holds whole rows of this model; name a file that has all its columns")
    try:
        source = dataset_of(model, folder)
    except ConfigError as error:
        raise SkmeansError(f"{error}; or give the rows as FILE") from None
    if bad_cells is None:
        return load_table(source, folder.path, folder.private("tables") / model.dataset)
    settings = source.model_dump(include=set(TableSource.model_fields), exclude_unset=True)
    return load_table(source_for(model, settings), folder.path, bad_cells=bad_cells)


def _names_a_site() -> bool:
    return click.get_current_context().get_parameter_source("folder") is ParameterSource.COMMANDLINE


def _as_local_read(
    path: Path, model: Model, sources: dict[str, TableSource], like: str | None
) -> dict[str, Any] | None:
    """One of the job's own files gets all its settings, and any other file those that say what cells mean."""
    if like is not None:
        if like not in sources:
            raise SkmeansError(f"--as: no study.toml of `local` beside the model says how {like} read its file")
        sources = {like: sources[like]}
    own = [source for source in sources.values() if source.path and Path(source.path).resolve() == path.resolve()]
    if len(own) == 1:
        return own[0].model_dump(exclude_defaults=True)
    if not sources:
        return None
    common, differing = shared_reading(model, sources.values())
    if differing:
        click.echo(
            f"Note: the job's files differ in {', '.join(differing)}, which is not applied here. To read FILE like one "
            f"of them, give --as SITE, such as --as {next(iter(sources))}.",
            err=True,
        )
    return common


def _settings_for(path: Path, model: Model, folder: SiteFolder, given: dict[str, Any]) -> dict[str, Any]:
    if found := dataset_in(path, model, folder):
        click.echo(f"Reading {path} with its settings in {found[0].config}.", err=True)
        return found[1].model_dump(exclude_unset=True)
    try:
        settings = for_other_rows(model, dataset_of(model, folder))
    except ConfigError:
        if _names_a_site():
            raise
        if "missing" not in given and (doubt := doubt_about_codes(model)):
            click.echo(f"Note: {doubt}: give --missing COLUMN=CODE, or --site DIR for a site's settings.", err=True)
        return {}
    click.echo(f"Reading {path} with the codes, names and factors of '{model.dataset}' in {folder.config}.", err=True)
    return settings


@click.command("predict")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="The CSV to write.  [default: print it]")
@click.option("--skip-bad-rows", is_flag=True, help="Give no cluster to a row with a bad cell, and label the rest.")
@click.option("--drift", is_flag=True, help="Print how every column and share compares with the model's.")
@_model_and_rows
def predict(
    model_path: Path,
    path: Path | None,
    folder: SiteFolder,
    out: Path | None,
    skip_bad_rows: bool,
    drift: bool,
    **options: Any,
) -> None:
    """Label the rows of FILE, or else of the site's dataset, with a model. It needs no node.

    It warns if the rows clearly differ from the model's own.
    In a site's folder, or with --site, FILE is read with the dataset's codes, renames and factors.
    """
    model = read_model(model_path)
    if out is not None and files.target_of(out).exists():
        inputs = filter(None, (model_file(model_path), path, folder.config))
        if any(each.exists() and out.samefile(each) for each in inputs) or dataset_in(out, model, folder):
            raise SkmeansError(f"--out would overwrite {out}, which is an input; name another file")
    bad_cells: BadCells | None = [] if skip_bad_rows else None
    scoring = ScoredRows(model, _read_rows(model, model_path, path, folder, options, bad_cells), bad_cells)
    batches = scoring.labels()
    if model.where:
        click.echo(f"The model is of rows with {model.where}, but every row here gets a label.", err=True)
    if out is None:
        write_labels_csv(sys.stdout.buffer, batches)
    else:
        out.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(out) as file:
            write_labels_csv(file, batches)
    found = scoring.drift()
    if drift:
        terminal.print_sections(terminal.console(stderr=True), drift_sections(model, found))
    for warning in (*scoring.skipped(), *drift_warnings(found)):
        click.echo(printable(f"Warning: {warning}."), err=True)


@click.command("plot")
@_model_and_rows
def plot(model_path: Path, path: Path | None, folder: SiteFolder, **options: Any) -> None:
    """Write a private copy of the report, beside MODEL, that also plots your own rows.

    The rows are those of FILE, or else of the site's dataset. They are read as `predict` reads them.
    """
    model, report = read_model(model_path), model_file(model_path).with_name(PRIVATE_REPORT)
    require_replaceable(report.parent, [report.name], "copy the model to another folder")
    files.write(report, render_report(model, own_rows=_read_rows(model, model_path, path, folder, options)))
    click.echo(f"Wrote {report}. It shows single rows, so keep it at this site.")


@click.command("name")
@click.argument("model_path", metavar="MODEL", type=FILE_OR_FOLDER)
@click.argument("given", metavar="[NUMBER=NAME]...", nargs=-1)
def name(model_path: Path, given: tuple[str, ...]) -> None:
    """Name a model's clusters, as in 0="low risk", or else list them. An empty name takes one away.

    The model's signatures still verify. The report, tables and figures beside it are written again.
    """
    pairs = [text.partition("=") for text in given]
    if not all(number.strip().isdecimal() and sign for number, sign, _ in pairs):
        raise click.UsageError('write each name after its cluster\'s number, as in 0="low risk"')
    names = {int(number): text for number, _, text in pairs}
    if len(names) < len(pairs):
        raise click.UsageError("a cluster is named twice")
    model, written = rename_clusters(model_path, names) if names else (read_model(model_path), [])
    for at, described in enumerate(descriptions(view_of(model))):
        click.echo(f"{model.cluster_title(at, 'Cluster')}{f' ({described})' if described else ''}")
    if written:
        click.echo(f"Wrote {in_words(written)}. Labels that exist stay as they are; `predict` writes new ones.")


@click.command("calculator")
@click.argument("model_path", metavar="MODEL", type=FILE_OR_FOLDER)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="The page.  [default: beside MODEL]")
def calculator(model_path: Path, out: Path | None) -> None:
    """Write one offline page on which someone types a person's values, and sees the cluster and its margin."""
    model, source = read_model(model_path), model_file(model_path)
    page, reason = render_calculator(model), private_because(model)
    out = out or source.with_name(CALCULATOR if source.name == "model.json" else f"{source.stem}.{CALCULATOR}")
    if out.exists() and out.stat().st_size and CALCULATOR_MARK not in out.read_bytes():
        raise SkmeansError(
            f"{out} is not a calculator that skmeans wrote, so it is left alone; name another with --out"
        )
    out.parent.mkdir(parents=True, exist_ok=True)
    files.write(out, page, files.PRIVATE if reason else files.PUBLIC)
    click.echo(f"Wrote {out}. It works offline, and holds the model's centres and scales.")
    if reason:
        click.echo(f"Only you can read it: {reason}.")

"""The rows that `predict` and `plot` take: read as the site read them for the job, or with a note that they are not."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from skmeans_node.cli.options import FILE_OR_FOLDER, site_option, together
from skmeans_node.cli.reading import reading_options, take_settings
from skmeans_node.methods.registry import account_of
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.report.site_reading import (
    dataset_in,
    dataset_of,
    doubt_about_codes,
    for_other_rows,
    overridden,
    source_for,
)
from skmeans_node.spec.errors import ConfigError, SkmeansError, TableError
from skmeans_node.spec.model import Model
from skmeans_node.tables.load import load_table
from skmeans_node.tables.table import Table

model_and_rows = together(
    click.argument("model_path", metavar="MODEL", type=FILE_OR_FOLDER),
    click.argument("path", metavar="[FILE]", required=False, type=FILE_OR_FOLDER),
    site_option,
    reading_options(without=("categories",)),
)


def read_rows(model: Model, path: Path | None, folder: SiteFolder, options: dict[str, Any]) -> Table:
    given = take_settings(options)[0]
    is_joint = not account_of(model).has_whole_rows
    if path is not None:
        settings = overridden(_settings_for(path, model, folder, given), given)
        try:
            return load_table(source_for(model, settings | {"path": str(path)}), Path())
        except TableError as error:
            if not is_joint:
                raise
            raise SkmeansError(f"this model needs whole rows, with all sites' columns in one file: {error}") from None
    if given:
        raise click.UsageError("reading options go with FILE; the site's dataset is read as site.toml says")
    if is_joint:
        raise SkmeansError("no site holds whole rows of this model; name a file that has all its columns")
    try:
        source = dataset_of(model, folder)
    except ConfigError as error:
        raise SkmeansError(f"{error}; or give the rows as FILE") from None
    return load_table(source, folder.path, folder.private("tables") / model.dataset)


def _settings_for(path: Path, model: Model, folder: SiteFolder, given: dict[str, Any]) -> dict[str, Any]:
    if found := dataset_in(path, model, folder):
        click.echo(f"Reading {path} with its settings in {found[0].config}.", err=True)
        return found[1].model_dump(exclude_unset=True)
    try:
        settings = for_other_rows(model, dataset_of(model, folder))
    except ConfigError:
        if click.get_current_context().get_parameter_source("folder") is ParameterSource.COMMANDLINE:
            raise
        if "missing" not in given and (doubt := doubt_about_codes(model)):
            click.echo(f"Note: {doubt}: give --missing COLUMN=CODE, or --site DIR for a site's settings.", err=True)
        return {}
    click.echo(f"Reading {path} with `missing` and `rename` of '{model.dataset}' in {folder.config}.", err=True)
    return settings

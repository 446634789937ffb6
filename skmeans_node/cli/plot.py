from pathlib import Path
from typing import Any

import click

from skmeans_node import files
from skmeans_node.cli.options import FILE_OR_FOLDER, site_option
from skmeans_node.cli.predict import read_for
from skmeans_node.cli.reading import reading_options
from skmeans_node.errors import SkmeansError
from skmeans_node.results.output import PRIVATE_REPORT, model_file, read_model
from skmeans_node.results.own_rows import own_rows_section
from skmeans_node.results.report import render_report
from skmeans_node.site.config import read_config
from skmeans_node.site.folder import SiteFolder
from skmeans_node.tables.load import load_table


@click.command("plot")
@click.argument("model_path", metavar="MODEL", type=FILE_OR_FOLDER)
@click.argument("path", metavar="[FILE]", required=False, type=FILE_OR_FOLDER)
@site_option
@reading_options(without=("categories",))
def command(model_path: Path, path: Path | None, folder: SiteFolder, **options: Any) -> None:
    """Write a private copy of the report, beside MODEL, that also plots your own rows.

    The rows are those of FILE, or else of the site's dataset.
    """
    model = read_model(model_path)
    if path is not None:
        table = read_for(model, path, options)
    elif model.sealed is not None and model.sealed.split != "rows":
        raise SkmeansError("no site holds whole rows of this model; name a file that has all its columns")
    elif dataset := read_config(folder).datasets.get(model.dataset):
        table = load_table(dataset.source, folder.path, folder.private("tables") / model.dataset)
    else:
        raise SkmeansError(f"this site offers no dataset named '{model.dataset}'; name a file to plot")
    report = model_file(model_path).with_name(PRIVATE_REPORT)
    files.write(report, render_report(model, own_rows_section(model, table)))
    click.echo(f"Wrote {report}. It shows single rows, so keep it at this site.")

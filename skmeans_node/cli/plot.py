from pathlib import Path
from typing import Any

import click

from skmeans_node import files
from skmeans_node.cli.labelled_rows import model_and_rows, read_rows
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.report.output import PRIVATE_REPORT, model_file, read_model
from skmeans_node.report.ownership import require_replaceable
from skmeans_node.report.report import render_report


@click.command("plot")
@model_and_rows
def command(model_path: Path, path: Path | None, folder: SiteFolder, **options: Any) -> None:
    """Write a private copy of the report, beside MODEL, that also plots your own rows.

    The rows are those of FILE, or else of the site's dataset. They are read as `predict` reads them.
    """
    model, report = read_model(model_path), model_file(model_path).with_name(PRIVATE_REPORT)
    require_replaceable(report.parent, [report.name], "copy the model to another folder")
    files.write(report, render_report(model, own_rows=read_rows(model, model_path, path, folder, options)))
    click.echo(f"Wrote {report}. It shows single rows, so keep it at this site.")

import sys
from pathlib import Path
from typing import Any

import click

from skmeans_node import files
from skmeans_node.cli.labelled_rows import model_and_rows, read_rows
from skmeans_node.compute.labels import TableRows, label_rows
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.report.labels import write_labels_csv
from skmeans_node.report.output import model_file, read_model
from skmeans_node.report.site_reading import dataset_in
from skmeans_node.spec.errors import SkmeansError


@click.command("predict")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="The CSV to write.  [default: print it]")
@model_and_rows
def command(model_path: Path, path: Path | None, folder: SiteFolder, out: Path | None, **options: Any) -> None:
    """Label the rows of FILE, or else of the site's dataset, with a model. It needs no node.

    In a site's folder, or with --site, FILE is read with the dataset's codes for missing values and its renames.
    """
    model = read_model(model_path)
    if out is not None and files.target_of(out).exists():
        inputs = filter(None, (model_file(model_path), path, folder.config))
        if any(each.exists() and out.samefile(each) for each in inputs) or dataset_in(out, model, folder):
            raise SkmeansError(f"--out would overwrite {out}, which is an input; name another file")
    batches = label_rows(TableRows(read_rows(model, model_path, path, folder, options)), model)
    if model.where:
        click.echo(f"The model is of rows with {model.where}, but every row here gets a label.", err=True)
    if out is None:
        write_labels_csv(sys.stdout.buffer, batches)
    else:
        out.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(out) as file:
            write_labels_csv(file, batches)

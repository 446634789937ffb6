import sys
from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError

from skmeans_node import files
from skmeans_node.cli.options import FILE_OR_FOLDER
from skmeans_node.cli.reading import reading_options, take_settings
from skmeans_node.errors import SkmeansError
from skmeans_node.protocol.model import Model
from skmeans_node.results.labels import write_labels_csv
from skmeans_node.results.output import model_file, read_model
from skmeans_node.results.predict import Predictor, source_for
from skmeans_node.tables.load import load_table
from skmeans_node.tables.table import Table


@click.command("predict")
@click.argument("model_path", metavar="MODEL", type=FILE_OR_FOLDER)
@click.argument("path", metavar="FILE", type=FILE_OR_FOLDER)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="The CSV to write.  [default: print it]")
@reading_options(without=("categories",))
def command(model_path: Path, path: Path, out: Path | None, **options: Any) -> None:
    """Label new rows with a model. It needs no node."""
    model = read_model(model_path)
    if out is not None and out.exists() and (out.samefile(path) or out.samefile(model_file(model_path))):
        raise SkmeansError(f"--out would overwrite {out}, which is an input; name another file")
    batches = Predictor(model).batches(read_for(model, path, options))
    if out is None:
        write_labels_csv(sys.stdout.buffer, batches)
    else:
        out.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(out) as file:
            write_labels_csv(file, batches)


def read_for(model: Model, path: Path, options: dict[str, Any]) -> Table:
    try:
        source = source_for(model, path=str(path), **take_settings(options, 1)[0])
    except ValidationError as error:
        raise SkmeansError(files.explain(error)) from None
    return load_table(source, Path())

"""The folder that `--out` names. Each file is whole or absent, and model.json comes last."""

import json
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from skmeans_node import files
from skmeans_node.errors import SkmeansError
from skmeans_node.protocol.model import Model
from skmeans_node.protocol.transcript import transcript_lines
from skmeans_node.results.labels import write_labels_csv
from skmeans_node.results.report import render_report
from skmeans_node.results.result import Result

PRIVATE_REPORT = "report.private.html"


def write_result(result: Result, folder: Path) -> None:
    (folder / "labels" if result.labels else folder).mkdir(parents=True, exist_ok=True)
    _remove_earlier_job(folder, result.job)
    for site, batches in result.labels.items():
        with files.replacing(folder / "labels" / f"{site}.csv") as file:
            write_labels_csv(file, batches())
    if result.models[0].mode == "ring":
        with files.replacing(folder / "transcript.jsonl") as file:
            for line in transcript_lines(result.rounds()):
                file.write(json.dumps(line).encode() + b"\n")
    if len(result.models) > 1:
        (folder / "models").mkdir(exist_ok=True)
        for model in result.models:
            files.write(folder / "models" / f"k{model.k}.json", model.to_json(), files.PUBLIC)
    files.write(folder / "report.html", render_report(result.models[0]), files.PUBLIC)
    files.write(folder / "model.json", result.models[0].to_json(), files.PUBLIC)


def _remove_earlier_job(folder: Path, job_id: str) -> None:
    """Only the files that the model in the folder accounts for, or they would pass as the new job's."""
    with suppress(SkmeansError):
        earlier = read_model(folder / "model.json")
        if earlier.attestation is not None and earlier.attestation.job != job_id:
            labels = (f"labels/{site}.csv" for site in earlier.sites)
            models = (f"models/k{score.k}.json" for score in earlier.scores)
            for name in ("model.json", "report.html", PRIVATE_REPORT, "transcript.jsonl", *labels, *models):
                (folder / name).unlink(missing_ok=True)


def model_file(path: Path) -> Path:
    return path / "model.json" if path.is_dir() else path


def read_model(path: Path) -> Model:
    """From a model's file, or from the folder that holds model.json."""
    path = model_file(path)
    try:
        return Model.model_validate_json(path.read_bytes())
    except OSError as error:
        raise SkmeansError(f"cannot read the model {path}: {error.strerror}") from None
    except ValidationError as error:
        if any(problem["loc"] == ("format",) for problem in error.errors()):
            raise SkmeansError(f"{path} has a format that this release does not know; upgrade skmeans") from None
        raise SkmeansError(f"{path} is not a skmeans model: {files.explain(error)}") from None

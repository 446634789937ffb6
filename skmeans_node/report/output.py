"""The folder that `--out` names. Each file is whole or absent, and model.json comes last."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import ValidationError

from skmeans_node import files
from skmeans_node.methods.transcript import transcript_lines
from skmeans_node.report.labels import write_labels_csv
from skmeans_node.report.ownership import is_ours, require_replaceable
from skmeans_node.report.report import render_report
from skmeans_node.report.result import Result
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import JobSpec, Mode
from skmeans_node.spec.model import Model

PRIVATE_REPORT = "report.private.html"


def require_room(folder: Path, spec: JobSpec, sites: Iterable[str]) -> None:
    """Find out before a job is spent that its files, with these sites' labels, can be written."""
    files.require_writable(folder)
    require_replaceable(folder, _names(spec.mode, spec.ks, sites))


def _names(mode: Mode, ks: Sequence[int], sites: Iterable[str]) -> list[str]:
    return [
        *(f"labels/{site}.csv" for site in sites),
        *(f"models/k{k}.json" for k in ks if len(ks) > 1),
        *["transcript.jsonl"] * (mode == "ring"),
        "report.html",
        "model.json",
    ]


def write_result(result: Result, folder: Path) -> str | None:
    """Returns the id of the job whose files it replaced."""
    best = result.models[0]
    replaced = _make_room(folder, _names(best.mode, [model.k for model in result.models], result.labels), result.job)
    # First, since it shows that the labels of an interrupted delivery are ours.
    files.write(folder / "report.html", render_report(best), files.PUBLIC)
    for site, batches in result.labels.items():
        with files.replacing(folder / "labels" / f"{site}.csv") as file:
            write_labels_csv(file, batches())
    if best.mode == "ring":
        with files.replacing(folder / "transcript.jsonl") as file:
            for line in transcript_lines(result.rounds()):
                file.write(json.dumps(line).encode() + b"\n")
    if len(result.models) > 1:
        for model in result.models:
            files.write(folder / "models" / f"k{model.k}.json", model.to_json(), files.PUBLIC)
    files.write(folder / "model.json", best.to_json(), files.PUBLIC)
    return replaced


def write_model(model: Model, folder: Path) -> None:
    _make_room(folder, ["model.json"], model.attestation.job if model.attestation else None)
    files.write(folder / "model.json", model.to_json(), files.PUBLIC)


def _make_room(folder: Path, names: Sequence[str], job_id: str | None) -> str | None:
    """An earlier job's files go, as far as its model accounts for them, or they would pass as the new job's."""
    require_replaceable(folder, names)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    earlier = read_model(folder) if is_ours(folder, "model.json") else None
    if earlier is None or earlier.attestation is None or earlier.attestation.job == job_id:
        return None
    for name in (PRIVATE_REPORT, *_names(earlier.mode, [score.k for score in earlier.scores], earlier.sites)):
        if is_ours(folder, name):
            # A link stays if the new file will be written through it.
            (files.target_of(folder / name) if name in names else folder / name).unlink()
    return earlier.attestation.job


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

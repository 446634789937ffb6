"""The folder that `--out` names. Each file is whole or absent, and model.json comes last.

Only a file that skmeans wrote is ever replaced. Any other is the user's.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO

from pydantic import ValidationError

from skmeans_node import files
from skmeans_node.analyses.analysis import OutputFile
from skmeans_node.analyses.registry import ANALYSES, analyses_in
from skmeans_node.content.csv_files import NAME_COLUMN
from skmeans_node.content.view import private_because
from skmeans_node.methods.registry import method_of, view_of
from skmeans_node.report.calculator import CALCULATOR_MARK, render_calculator
from skmeans_node.report.html import PICTURE_OPENING, kept_in_report, render_picture, render_report, render_table
from skmeans_node.report.labels import with_names, write_labels_csv
from skmeans_node.report.result import Batches, Result
from skmeans_node.report.study import FIRST_LINE
from skmeans_node.report.transcript import transcript_text
from skmeans_node.spec.applied import Applied
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Model
from skmeans_node.spec.profile import Description

PRIVATE_REPORT, CALCULATOR = "report.private.html", "calculator.html"
DESCRIPTION, APPLIED = "describe.json", "applied.json"
_SUMMARIES: dict[str, type[Description | Applied]] = {DESCRIPTION: Description, APPLIED: Applied}
_WRITING_THREADS = 4
_FIRST_LINE_BYTES = 2**16
_REPORT = b"<footer>Made by skmeans"
_TRANSCRIPT = re.compile(rb'\{"round": ?0, ?"phase":')
_QUOTED = rb'"([^"\n]|"")*"'
_LABELS = re.compile(rb"(%s|[^,\n]*)(,%s)*,cluster(,distance(,missing,outlier)?)?(,%s)*(,margin)?\n" % ((_QUOTED,) * 3))

Writer = Callable[[IO[bytes]], object]


def require_room(folder: Path, spec: JobSpec, sites: Iterable[str]) -> None:
    """Find out before a job is spent that its files, with these sites' labels, can be written."""
    files.require_writable(folder)
    require_replaceable(folder, (name for name in _possible_names(spec.ks, sites) if name != CALCULATOR))
    if spec.model_texts:
        _require_no_model(folder)


def _require_no_model(folder: Path) -> None:
    """A job that applies a model writes none, and would remove what may be the only copy."""
    if is_ours(folder, "model.json"):
        raise SkmeansError(
            f"{folder} holds a model, whose files this job would replace; name another folder with --out"
        )


def _possible_names(ks: Sequence[int], sites: Iterable[str]) -> list[str]:
    return [
        *(labels_name(site, is_stale) for site in sites for is_stale in (False, True)),
        *(f"models/k{k}.json" for k in ks if len(ks) > 1),
        *_files_of_analyses(ks),
        *(name for analysis in ANALYSES for name in (*analysis.pictures, *analysis.tables)),
        *_SUMMARIES,
        "transcript.jsonl",
        "study.toml",
        PRIVATE_REPORT,
        CALCULATOR,
        "report.html",
        "model.json",
    ]


def _files_of_analyses(ks: Sequence[int]) -> dict[str, OutputFile]:
    files = [file for analysis in ANALYSES for file in analysis.files]
    by_k = {file.name_by_k.format(k): file for file in files if file.name_by_k and len(ks) > 1 for k in ks}
    return by_k | {file.name: file for file in files}


def result_name(job_id: str, other_k: int | None) -> str:
    """Of a job's folder, and at the start of a download's name. `other_k` is one that the job did not recommend."""
    return f"skmeans-{job_id}" if other_k is None else f"skmeans-{job_id}-k{other_k}"


def labels_name(site: str, is_stale: bool) -> str:
    return f"labels/{site}{'.stale' if is_stale else ''}.csv"


def result_files(result: Result) -> dict[str, Writer]:
    """By name. The first is written before all others, and the last after them."""
    model = result.models[0]
    # First, since it shows that the labels of an interrupted delivery are ours.
    writers = {"report.html": _text(lambda: report_of(result))}
    if result.detection_limits and not result.description:
        writers[PRIVATE_REPORT] = _text(lambda: report_of(result, result.detection_limits))
    for site, batches in result.labels.items():
        writers[labels_name(site, site in result.stale)] = partial(_write_labels, batches, model)
    if method_of(model).has_transcript and result.rounds is not None:
        writers["transcript.jsonl"] = partial(_write_transcript, result.rounds)
    if len(result.models) > 1:
        writers |= {f"models/k{each.k}.json": _text(each.to_json) for each in result.models}
    for each in result.models:
        writers |= _analyses_files(each, is_first=each is model, by_k=len(result.models) > 1)
    if result.study.options:
        writers["study.toml"] = _text(result.study.to_toml)
    if result.description:
        return writers | {DESCRIPTION: _text(result.description.to_json)}
    if result.applied:
        return writers | {APPLIED: _text(result.applied.to_json)}
    return writers | {"model.json": _text(model.to_json)}


def _analyses_files(model: Model, *, is_first: bool, by_k: bool) -> dict[str, Writer]:
    view, writers = view_of(model), dict[str, Writer]()
    for analysis in ANALYSES:
        for file in analysis.files_of(model):
            if is_first:
                writers[file.name] = partial(file.write, view)
            if file.name_by_k and by_k:
                writers[file.name_by_k.format(model.k)] = partial(file.write, view)
        for name, draw in analysis.pictures.items() if is_first else ():
            if chart := draw(view):
                writers[name] = _text(partial(render_picture, chart))
        for name, section_of in analysis.tables.items() if is_first and analysis in analyses_in(model) else ():
            writers[name] = _text(partial(render_table, model, section_of))
    return writers


def rename_clusters(path: Path, names: Mapping[int, str | None]) -> tuple[Model, list[str]]:
    """In a model's file, and in those beside it that the model alone gives. It returns those that it wrote again."""
    path, model = model_file(path), read_model(path).with_names(names)
    is_first, by_k = path.name == "model.json", path.absolute().parent.name == "models"
    folder = path.absolute().parents[by_k]
    own = read_model(folder) if is_ours(folder, "model.json") else None
    is_first = own is not None and own.model_copy(update={"names": model.names}) == model and (is_first or by_k)
    writers = _analyses_files(model, is_first=is_first, by_k=is_first or by_k)
    if is_first and is_ours(folder, "report.html"):
        kept = kept_in_report((folder / "report.html").read_text("utf-8"))
        writers["report.html"] = _text(lambda: render_report(model, **kept))
    if is_first:
        writers[CALCULATOR] = _text(lambda: render_calculator(model))
        writers |= dict.fromkeys([f"models/k{model.k}.json", "model.json"], _text(model.to_json))
    written = {folder / name: writer for name, writer in writers.items() if is_ours(folder, name)}
    for target, writer in (written | {path.absolute(): _text(model.to_json)}).items():
        with files.replacing(target, target.stat().st_mode & 0o777) as file:
            writer(file)
    return model, [str(each.relative_to(folder)) for each in dict.fromkeys([path.absolute(), *written])]


def report_of(result: Result, own_counts: Sequence[str] = ()) -> str:
    return render_report(result.shown, doubts=result.doubts, file_names=result.file_names, own_counts=own_counts)


def _text(content: Callable[[], str]) -> Writer:
    return lambda file: file.write(content().encode())


def _write_labels(batches: Batches, model: Model, file: IO[bytes]) -> None:
    write_labels_csv(file, (with_names(batch, model.names) for batch in batches()))


def _write_transcript(rounds: Callable[[], Iterable[tuple[bytes, bytes]]], file: IO[bytes]) -> None:
    file.writelines(transcript_text(rounds()))


def write_result(result: Result, folder: Path) -> str | None:
    """Returns the id of the job whose files it replaced."""
    writers = result_files(result)
    replaced = _make_room(folder, list(writers), result.models[0])
    # An earlier delivery of the same job may have left a site's labels under the name that no longer fits.
    for name in (labels_name(site, site not in result.stale) for site in result.labels):
        if is_ours(folder, name):
            (folder / name).unlink()
    needs_check = private_because(result.models[0]) is not None

    def write(name: str) -> None:
        holds_rows = name.startswith(("labels/", "transcript", PRIVATE_REPORT)) or needs_check
        holds_rows |= name == "study.toml" and bool(result.study.sites)  # with the sites' paths and codes
        with files.replacing(folder / name, files.PRIVATE if holds_rows else files.PUBLIC) as file:
            writers[name](file)

    first, *between, last = writers
    write(first)
    with ThreadPoolExecutor(_WRITING_THREADS) as pool:
        list(pool.map(write, between))
    write(last)
    return replaced


def write_model(model: Model, folder: Path) -> None:
    _make_room(folder, ["model.json"], model)
    files.write(folder / "model.json", model.to_json(), files.PRIVATE if private_because(model) else files.PUBLIC)


def _make_room(folder: Path, names: Sequence[str], model: Model) -> str | None:
    """An earlier job's files go, as far as its model accounts for them, or they would pass as the new job's."""
    require_replaceable(folder, names)
    if model.applied:
        _require_no_model(folder)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for name, kind in _SUMMARIES.items():
        summary = kind.model_validate_json((folder / name).read_bytes()) if is_ours(folder, name) else None
        if summary and not (model.attestation and model.attestation.job == summary.job):
            of_description = [DESCRIPTION, "transcript.jsonl", "study.toml", "report.html"]
            _remove(folder, _possible_names([], summary.sites) if kind is Applied else of_description, names)
            return summary.job
    earlier = read_model(folder) if is_ours(folder, "model.json") else None
    if (
        earlier is None
        or earlier.attestation is None
        or (earlier.attestation, earlier.k) == (model.attestation, model.k)
    ):
        return None
    _remove(folder, _possible_names([score.k for score in earlier.scores], earlier.sites), names)
    return earlier.attestation.job


def _remove(folder: Path, earlier: Sequence[str], coming: Sequence[str]) -> None:
    for name in earlier:
        if is_ours(folder, name):
            # A link stays if the new file will be written through it.
            (files.target_of(folder / name) if name in coming else folder / name).unlink()


def model_file(path: Path) -> Path:
    return path / "model.json" if path.is_dir() else path


def read_model(path: Path) -> Model:
    """From a model's file, or from the folder that holds model.json."""
    if path.name == APPLIED or (path / APPLIED).exists():
        raise SkmeansError(f"{path} is the result of applying a model; name the model itself")
    path = model_file(path)
    try:
        return Model.model_validate_json(path.read_bytes())
    except OSError as error:
        raise SkmeansError(f"cannot read the model {path}: {error.strerror}") from None
    except ValidationError as error:
        if any(problem["loc"] == ("format",) for problem in error.errors()):
            raise SkmeansError(f"{path} has a format that this release does not know; upgrade skmeans") from None
        raise SkmeansError(f"{path} is not a skmeans model: {files.explain(error)}") from None


def require_replaceable(folder: Path, names: Iterable[str], advice: str = "name another folder with --out") -> None:
    for name in names:
        path = folder / name
        if path.parent.exists() and not path.parent.is_dir():
            raise SkmeansError(f"{path.parent} is not a folder, so it is left alone; move it, or {advice}")
        files.require_writable(files.target_of(path).parent if path.is_symlink() else path.parent)
        if files.target_of(path).exists() and path.stat().st_size and not is_ours(folder, name):
            raise SkmeansError(f"{path} is not a file that skmeans wrote, so it is left alone; move it, or {advice}")


def is_ours(folder: Path, name: str) -> bool:
    """By its content. `name` is one that a job writes."""
    path = folder / name
    if not path.is_file():
        return False
    own = (file for analysis in ANALYSES for file in analysis.files)
    if file := next((each for each in own if each.is_named(name)), None):
        return _first_line(path) in file.headers
    if path.suffix == ".json":
        try:
            _SUMMARIES.get(name, Model).model_validate_json(path.read_bytes())
        except ValidationError:
            return False
        return True
    if path.suffix == ".html":
        return (CALCULATOR_MARK if name == CALCULATOR else _REPORT) in path.read_bytes()
    first_line = _first_line(path)
    if path.suffix == ".svg":
        return first_line == PICTURE_OPENING.encode()
    if path.suffix == ".toml":
        return first_line == FIRST_LINE.encode()
    if path.suffix == ".jsonl":
        return bool(_TRANSCRIPT.match(first_line))
    # Other tools write such a header too, so labels count only beside a report or a model of ours.
    return bool(_LABELS.fullmatch(first_line)) and (is_ours(folder, "report.html") or is_ours(folder, "model.json"))


def _first_line(path: Path) -> bytes:
    """As it would be if the clusters had no names."""
    with path.open("rb") as file:
        return file.readline(_FIRST_LINE_BYTES).replace(f",{NAME_COLUMN}".encode(), b"")

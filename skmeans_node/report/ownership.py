"""Which files in an output folder skmeans wrote, and so may replace. Any other is the user's."""

import re
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from skmeans_node import files
from skmeans_node.report.profile_csv import EARLIER_PROFILE_HEADER, PROFILE_HEADER
from skmeans_node.report.study import FIRST_LINE
from skmeans_node.spec.description import Description
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.model import Model

_FIRST_LINE_BYTES = 2**16
_REPORT = b"<footer>Made by skmeans"
_TRANSCRIPT = re.compile(rb'\{"round": ?0, ?"phase":')
_QUOTED = rb'"([^"\n]|"")*"'
_LABELS = re.compile(rb"(%s|[^,\n]*)(,%s)*,cluster(,distance(,missing,outlier)?)?(,%s)*\n" % ((_QUOTED,) * 3))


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
    if path.suffix == ".json":
        try:
            (Description if name == "describe.json" else Model).model_validate_json(path.read_bytes())
        except ValidationError:
            return False
        return True
    if path.suffix == ".html":
        return _REPORT in path.read_bytes()
    with path.open("rb") as file:
        first_line = file.readline(_FIRST_LINE_BYTES)
    if path.suffix == ".toml":
        return first_line == FIRST_LINE.encode()
    if path.suffix == ".jsonl":
        return bool(_TRANSCRIPT.match(first_line))
    if name == "profile.csv" or name.startswith("profiles/"):
        return first_line in (PROFILE_HEADER, EARLIER_PROFILE_HEADER)
    # Other tools write such a header too, so labels count only beside a report or a model of ours.
    return bool(_LABELS.fullmatch(first_line)) and (is_ours(folder, "report.html") or is_ours(folder, "model.json"))

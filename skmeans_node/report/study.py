"""study.toml: a job's options under their command-line names, from which `--study` runs it again.

It knows no option by name, so a new field of `JobSpec` is written and read with no change here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import tomli_w

from skmeans_node import files
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import chosen_options, job_options
from skmeans_node.spec.option import is_json

FIRST_LINE = "# A study that skmeans ran. Give this file to --study to run it again.\n"


@dataclass(frozen=True)
class Study:
    options: Mapping[str, Any] = field(default_factory=dict)  # by their names in Python, with `dataset` and `k`
    sites: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # under `local`: each table's settings
    filled_in: Sequence[str] | None = ()  # the options that nobody chose; None if a job from before 0.3.0 saved it

    @property
    def chosen(self) -> dict[str, Any]:
        return chosen_options(self.options, self.filled_in)

    def to_toml(self) -> str:
        named = {name.replace("_", "-"): value for name, value in self.options.items()}
        if self.filled_in is not None:
            named["filled-in"] = [name.replace("_", "-") for name in self.filled_in]
        return FIRST_LINE + tomli_w.dumps(named | ({"sites": self.sites} if self.sites else {}))


def read_study(place: str | PathLike[str] | None) -> Study:
    """From its file, or the folder that holds study.toml. A relative path in it starts from that folder."""
    if place is None:
        return Study()
    path = Path(place, "study.toml") if Path(place).is_dir() else Path(place)
    options = {name.replace("-", "_"): value for name, value in files.read_toml(path).items()}
    sites = options.pop("sites", {}) if isinstance(options.get("sites"), dict) else {}  # a list is --sites
    filled_in = _filled_in(path, options.pop("filled_in", None))
    if unknown := [name.replace("_", "-") for name in options if name not in {"dataset", *job_options()}]:
        raise SkmeansError(f"{path}: there is no job option named {', '.join(unknown)}; `skmeans run -h` lists them")
    if not all(isinstance(settings, dict) for settings in sites.values()):
        raise SkmeansError(f"{path}: write each site's settings under a heading of its own, such as [sites.p1]")
    file_options = [name for name, option in job_options().items() if option.names_file]
    for settings, names in ((options, file_options), *((settings, ["path"]) for settings in sites.values())):
        for name in names:
            if isinstance(settings.get(name), str) and not is_json(settings[name]):
                settings[name] = str(path.parent / Path(settings[name]).expanduser())
    return Study(options, sites, filled_in)


def _filled_in(path: Path, listed: object) -> list[str] | None:
    """In a file that a person wrote, every option was chosen."""
    if listed is None:
        return None if FIRST_LINE in path.read_text(encoding="utf-8-sig") else []
    if not isinstance(listed, list):
        raise SkmeansError(f'{path}: filled-in is a list of options, such as ["seed", "max-iter"]')
    return [str(name).replace("-", "_") for name in listed]

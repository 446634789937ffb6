"""study.toml: a job's options under their command-line names, from which `--study` runs it again.

It knows no option by name, so a new field of `JobSpec` is written and read with no change here.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import tomli_w

from skmeans_node import files
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import FILE_OPTIONS, OPTION_NAMES

FIRST_LINE = "# A study that skmeans ran. Give this file to --study to run it again.\n"


@dataclass(frozen=True)
class Study:
    options: Mapping[str, Any] = field(default_factory=dict)  # by their names in Python, with `dataset` and `k`
    sites: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # under `local`: each table's settings

    def to_toml(self) -> str:
        named = {name.replace("_", "-"): value for name, value in self.options.items()}
        return FIRST_LINE + tomli_w.dumps(named | ({"sites": self.sites} if self.sites else {}))


def read_study(place: str | PathLike[str] | None) -> Study:
    """From its file, or the folder that holds study.toml. A relative path in it starts from that folder."""
    if place is None:
        return Study()
    path = Path(place, "study.toml") if Path(place).is_dir() else Path(place)
    options = {name.replace("-", "_"): value for name, value in files.read_toml(path).items()}
    sites = options.pop("sites", {}) if isinstance(options.get("sites"), dict) else {}  # a list is --sites
    if unknown := [name.replace("_", "-") for name in options if name not in OPTION_NAMES]:
        raise SkmeansError(f"{path}: there is no job option named {', '.join(unknown)}; `skmeans run -h` lists them")
    if not all(isinstance(settings, dict) for settings in sites.values()):
        raise SkmeansError(f"{path}: write each site's settings under a heading of its own, such as [sites.p1]")
    for settings, names in ((options, FILE_OPTIONS), *((settings, ["path"]) for settings in sites.values())):
        for name in names:
            if isinstance(settings.get(name), str):
                settings[name] = str(path.parent / Path(settings[name]).expanduser())
    return Study(options, sites)

"""The sites of `local`: each one's name and its table's settings, from what the user gave and from a study."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from skmeans_node.report.site_reading import overridden
from skmeans_node.report.study import Study
from skmeans_node.service.launch.names import checked_names, filled_up
from skmeans_node.spec.errors import SkmeansError

Settings = Mapping[str, Any]


def site_names(study: Study, n_tables: int) -> list[str]:
    """Where the user lists none. With no tables, those of the study's own."""
    if not (n_tables or study.sites):
        raise SkmeansError("give at least two files, one for each site, or a study of `local` with --study")
    if n_tables in (0, len(study.sites)):
        return checked_names(list(study.sites), len(study.sites))
    return filled_up((), n_tables)


def site_settings(study: Study, given: Sequence[Settings]) -> list[dict[str, Any]]:
    """The study's settings for the site in that place or, for another number of sites, those that all of its share."""
    earlier = list(study.sites.values())
    if len(earlier) != len(given):
        first = earlier[0] if earlier else {}
        shared = {name: value for name, value in first.items() if all(each.get(name) == value for each in earlier)}
        earlier = [shared] * len(given)
    tables = [overridden(before, own) for before, own in zip(earlier, given, strict=True)]
    if not all(table.get("path") for table in tables):
        raise SkmeansError("the study does not name every site's file; give the files")
    return [table | {"path": str(Path(table["path"]).absolute())} for table in tables]

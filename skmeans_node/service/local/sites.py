"""The sites of `local`: each one's name and its table's settings, from what the user gave and from a study."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from itertools import count, islice
from pathlib import Path
from typing import Any, get_args

from skmeans_node import files
from skmeans_node.features.agreement import modelled_inputs
from skmeans_node.features.columns import require_as_modelled
from skmeans_node.node.settings.config import Dataset
from skmeans_node.report.site_reading import overridden
from skmeans_node.report.study import Study
from skmeans_node.spec import limits
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.fields import Mode, Privacy, Split
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.where import parse_where
from skmeans_node.spec.wire import checked_name

Settings = Mapping[str, Any]

DATASET = "local"
EVERY_CONSENT = {
    "privacy": list(get_args(Privacy)),
    "modes": list(get_args(Mode)),
    "splits": list(get_args(Split)),
    "role_holders": ["*"],
    "allow_joint_labels": True,
    "allow_init": True,
    "filters": ["*"],
    "confirmed_units": ["*"],
    "min_sites": 2,
    "max_traffic_gb": 10**6,
    "max_rounds": 2 * limits.MAX_ITER,
    "max_jobs": 10**9,
    "epsilon_budget": 1_000,
}
_ENDING = re.compile(r"(\.[A-Za-z][A-Za-z0-9]*)?(\.(gz|bz2|xz|zst|zip))?$")
_LONGEST_NAME = 63
_AFFORDABLE_BYTES = 3e9  # about half a minute on one machine


def filled_up(names: Sequence[str], n_sites: int) -> list[str]:
    """A site that has no name, such as a dealer, is called by its number or the next that is free."""
    taken = {name.casefold() for name in names}
    free = (name for number in count(len(names) + 1) if (name := f"p{number}") not in taken)
    return [*names, *islice(free, n_sites - len(names))]


def names_after(paths: Sequence[Path]) -> list[str]:
    """Name the sites after their files, or after their folders where the files are named alike."""
    own = [_ENDING.sub("", path.absolute().name, count=1) for path in paths]
    for texts in (own, [path.absolute().parent.name for path in paths]):
        names = list(map(_as_name, texts))
        if all(names) and _are_distinct(names):
            return names
    raise SkmeansError("the files' names do not tell the sites apart; list the sites' names, as in --names bern,genf")


def checked_names(names: Sequence[object], n_sites: int) -> list[str]:
    if len(names) != n_sites:
        raise SkmeansError(f"there are {n_sites} files and {len(names)} names; give one name for each file")
    checked = []
    for name in names:
        try:
            checked.append(checked_name(str(name)))
        except ValueError as error:
            raise SkmeansError(f"{name!r} cannot name a site: {error}") from None
    if not _are_distinct(checked):
        raise SkmeansError("two sites have the same name; give each its own")
    return checked


def _as_name(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", plain).strip("-_.")[:_LONGEST_NAME]


def _are_distinct(names: Sequence[str]) -> bool:
    """They must also differ as the names of files, on a disk that ignores case."""
    return len({name.casefold() for name in names}) == len(names)


def site_names(study: Study, n_tables: int) -> list[str]:
    """Name the sites where the user does not. With no tables, they are the study's own sites."""
    if not (n_tables or study.sites):
        raise SkmeansError("give at least two files, one for each site, or a study of `local` with --study")
    if n_tables in (0, len(study.sites)):
        return checked_names(list(study.sites), len(study.sites))
    return filled_up((), n_tables)


def site_settings(study: Study, given: Sequence[Settings]) -> list[dict[str, Any]]:
    """Start from the study's site in the same place or, with another number of sites, from what all its sites share."""
    earlier = list(study.sites.values())
    if len(earlier) != len(given):
        first = earlier[0] if earlier else {}
        shared = {name: value for name, value in first.items() if all(each.get(name) == value for each in earlier)}
        earlier = [shared] * len(given)
    tables = [overridden(before, own) for before, own in zip(earlier, given, strict=True)]
    if not all(table.get("path") for table in tables):
        raise SkmeansError("the study does not name every site's file; give the files")
    return [table | {"path": str(Path(table["path"]).absolute())} for table in tables]


def require_distinct(tables: Sequence[Settings], names: Sequence[str] = ()) -> None:
    """A file may serve twice only for different parts of it, such as two sheets."""
    holders: dict[str, str] = {}
    for site, dataset in zip(filled_up(names, len(tables)), map(local_dataset, tables), strict=True):
        if dataset.path is None or not Path(dataset.path).exists():
            continue  # its node says what is wrong
        found = Path(dataset.path).stat()
        part = (found.st_dev, found.st_ino, dataset.sheet, dataset.skip_rows, dataset.skip_last_rows, dataset.columns)
        if (first := holders.setdefault(repr(part), site)) != site:
            raise SkmeansError(
                f"{first} and {site} have the same file, {dataset.path}, so its rows would count twice; give it once"
            )


def with_levels(tables: Sequence[Settings], spec: JobSpec) -> list[dict[str, Any]]:
    """A text column that the job names takes its levels from its model, or else, except under dp, from the tables."""
    names = [*spec.named_columns, *(condition.column for condition in parse_where(spec.where))]
    modelled = {column.name: column for column in modelled_inputs(spec) if column.levels}
    if names and not spec.is_paid_from_budget:
        from skmeans_node.tables.suggestion import with_found_levels

        for table in tables if modelled else ():  # one by one, to name the file that has an unknown level
            found = with_found_levels([table], modelled)[0].get("categories") or {}
            for name in modelled.keys() & found.keys():
                require_as_modelled(modelled[name], list(found[name]), None, Path(table["path"]).name)
        tables = with_found_levels(tables, [name for name in names if name not in modelled])
    levels = {"categories": {name: column.levels for name, column in modelled.items()}}
    return [overridden(levels, table) if modelled else dict(table) for table in tables]


def with_levels_to_describe(tables: Sequence[Settings], spec: JobSpec) -> list[dict[str, Any]]:
    """A description of all columns also shows text with few levels. A study that goes on from it does not keep them."""
    if not spec.describe or spec.columns or spec.is_paid_from_budget:
        return list(map(dict, tables))
    from skmeans_node.tables.suggestion import with_few_levels

    return with_few_levels(tables)


def with_dealer(tables: Sequence[Settings], spec: JobSpec) -> list[Settings]:
    """Two tables get a third node with no data if --roles names one, or if doing without would cost too much."""
    if not spec.is_sealed or len(tables) != 2:
        return list(tables)
    needs_one = len(spec.roles) == 3 if spec.roles else _bytes_without_dealer(tables, spec) > _AFFORDABLE_BYTES
    return [*tables, {"dealer": True}] if needs_one else list(tables)


def _bytes_without_dealer(tables: Sequence[Settings], spec: JobSpec) -> float:
    from skmeans_node.methods.sealed.traffic import Shapes  # these are slow to import, and few jobs need them
    from skmeans_node.tables.load import load_table

    try:
        loaded = [load_table(local_dataset(own).source, Path()) for own in tables]
    except SkmeansError:  # its node says what is wrong
        return 0.0
    return Shapes.guessed(spec, [(table.n_rows, table.columns) for table in loaded]).expected_bytes(spec)


def own_settings(dataset: Dataset, without: Collection[str] = ()) -> dict[str, Any]:
    """Give them as plain data for a study, without the consents that every local site gives."""
    settings = dataset.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude=set(without))
    return {name: value for name, value in settings.items() if EVERY_CONSENT.get(name) != value}


def local_dataset(settings: Settings) -> Dataset:
    dataset = EVERY_CONSENT | {name: value for name, value in settings.items() if value is not None}
    if "path" in dataset:
        dataset["path"] = str(Path(str(dataset["path"])).absolute())
    with files.explained():
        return Dataset.model_validate(dataset)

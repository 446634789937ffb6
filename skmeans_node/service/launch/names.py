"""What `local` calls its sites."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import count, islice
from pathlib import Path

from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.wire import checked_name

_ENDING = re.compile(r"(\.[A-Za-z][A-Za-z0-9]*)?(\.(gz|bz2|xz|zst|zip))?$")
_LONGEST = 63


def filled_up(names: Sequence[str], n_sites: int) -> list[str]:
    """A site that has no name, such as a dealer, is called by its number or the next that is free."""
    taken = {name.casefold() for name in names}
    free = (name for number in count(len(names) + 1) if (name := f"p{number}") not in taken)
    return [*names, *islice(free, n_sites - len(names))]


def names_after(paths: Sequence[Path]) -> list[str]:
    """The files' names, or their folders' where the files are named alike."""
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
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", plain).strip("-_.")[:_LONGEST]


def _are_distinct(names: Sequence[str]) -> bool:
    """Also as the names of files, on a disk that ignores case."""
    return len({name.casefold() for name in names}) == len(names)

"""A finished job's parts, read from a node's desk on this machine by code that runs outside the node's loop."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from skmeans_node.files import PARTIAL_SUFFIX
from skmeans_node.spec.views import Holding


class DeskHolder:
    def __init__(self, ask: Callable[..., Any], by: str, *, with_rows: bool = True) -> None:
        """`ask` takes the name of one of `NodeService`'s methods and its arguments, and runs it on the loop."""
        self._ask = ask
        self._by = by
        self._with_rows = with_rows

    def holding(self, job_id: str) -> Holding:
        held: Holding = self._ask("holding", job_id, self._with_rows)
        return held

    def rounds(self, job_id: str) -> Iterator[tuple[bytes, bytes]]:
        return itertools.takewhile(bool, (self._ask("round", job_id, at) for at in itertools.count()))

    def labels_are_stale(self, job_id: str) -> bool:
        return bool(self._ask("labels_are_stale", job_id))

    def labels(self, job_id: str, k: int | None = None) -> IO[bytes]:
        return open_labels(self._ask("labels_file", job_id, self._by, k))


def open_labels(path: Path) -> IO[bytes]:
    """Those that were made for one request go with it."""
    file = path.open("rb")
    if path.suffix == PARTIAL_SUFFIX:
        path.unlink()
    return file

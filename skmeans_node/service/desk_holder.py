"""A finished job's parts, read from a node's desk on this machine by code that runs outside the node's loop."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from skmeans_node.spec.views import Holding


class DeskHolder:
    def __init__(self, ask: Callable[..., Any], by: str, *, with_rows: bool = True) -> None:
        """`ask` takes the name of one of `Desk`'s methods and its arguments, and runs it on the loop."""
        self._ask = ask
        self._by = by
        self._with_rows = with_rows

    def holding(self, job_id: str) -> Holding:
        held: Holding = self._ask("holding", job_id, self._with_rows)
        return held

    def rounds(self, job_id: str) -> Iterator[tuple[bytes, bytes]]:
        return itertools.takewhile(bool, (self._ask("round", job_id, at) for at in itertools.count()))

    def labels(self, job_id: str) -> IO[bytes]:
        path: Path = self._ask("labels_file", job_id, self._by)
        return path.open("rb")

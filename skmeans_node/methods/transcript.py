"""A job's stored rounds, as the lines of transcript.jsonl: all that it opened, in the data's units."""

import functools
import itertools
import pkgutil
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any, get_args

import numpy as np
import orjson

from skmeans_node import stats
from skmeans_node.arrays import Floats
from skmeans_node.methods.dp import format_1 as dp_format_1
from skmeans_node.methods.ring import format_1
from skmeans_node.rounds.query import PublicState, Query, unpacked
from skmeans_node.spec.wire import Message, decode

Records = Iterable[tuple[bytes, bytes]]


class _Named(Message, extra="ignore"):
    name: str | None = None  # format 1 had none
    phase: str | None = None  # and in a private job, not this either


def transcript_text(records: Records) -> Iterator[bytes]:
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    # orjson writes an array in C order by itself, and hands over any other.
    return (orjson.dumps(line, default=np.ascontiguousarray, option=options) for line in _lines(records))


def transcript_lines(records: Records) -> Iterator[dict[str, Any]]:
    return map(orjson.loads, transcript_text(records))


def _lines(records: Records) -> Iterator[dict[str, Any]]:
    known = PublicState(n_sites=0, noise=0.0)
    for round_index, (query, opened) in enumerate(stored_queries(records)):
        line = {"round": round_index, "phase": query.name, "centers": [], "counts": [], "sums": [], "squares": []}
        yield line | query.line(opened, known)


def stored_queries(records: Records) -> Iterator[tuple[Query[Any], Floats]]:
    records = iter(records)
    for question, heard in records:
        head = decode(question, _Named)
        if head.name is None:
            upgraded = dp_format_1.upgraded if head.phase is None else format_1.upgraded
            yield from upgraded(itertools.chain([(question, heard)], records))
        else:
            yield decode(question, query_kinds()[head.name]), unpacked(heard)


@functools.cache
def query_kinds() -> dict[str, type[Query[Any]]]:
    """Every query by its name, so that a new statistic need not be listed anywhere."""
    for module in pkgutil.iter_modules(stats.__path__, f"{stats.__name__}."):
        import_module(module.name)
    kinds: list[type[Query[Any]]] = [Query]
    found: dict[str, type[Query[Any]]] = {}
    for kind in kinds:
        kinds += kind.__subclasses__()
        found |= dict.fromkeys(get_args(kind.model_fields["name"].annotation), kind)
    return found

"""A job's stored rounds, as the lines of transcript.jsonl: all that it opened, in the data's units."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, get_args

import numpy as np
import orjson

# These define the queries that a transcript can hold.
import skmeans_node.analyses.registry
import skmeans_node.methods.dp.questions
import skmeans_node.methods.dp.step
import skmeans_node.methods.registry
import skmeans_node.methods.ring.step  # noqa: F401
from skmeans_node.arrays import Floats
from skmeans_node.rounds.query import PublicState, Query, unpacked
from skmeans_node.rounds.sharing import Named, questions_in, totals_in
from skmeans_node.spec.wire import decode

Records = Iterable[tuple[bytes, bytes]]


def transcript_text(records: Records) -> Iterator[bytes]:
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    # orjson writes an array in C order by itself, and hands over any other.
    return (orjson.dumps(line, default=np.ascontiguousarray, option=options) for line in _lines(records))


def transcript_lines(records: Records) -> Iterator[dict[str, Any]]:
    return map(orjson.loads, transcript_text(records))


def _lines(records: Records) -> Iterator[dict[str, Any]]:
    known = PublicState(n_sites=0, noise=0.0)
    for round_index, query, opened in _numbered_queries(records):
        line = {"round": round_index, "phase": query.name, "centers": [], "counts": [], "sums": [], "squares": []}
        yield line | query.line(opened, known)
        known = query.makes_known(opened, known)


def stored_queries(records: Records) -> Iterator[tuple[Query[Any], Floats]]:
    return ((query, opened) for _, query, opened in _numbered_queries(records))


def _numbered_queries(records: Records) -> Iterator[tuple[int, Query[Any], Floats]]:
    """Those of a shared round have the same number."""
    records, kinds = iter(records), query_kinds()
    for round_index, (question, heard) in enumerate(records):
        if (head := decode(question, Named)).name is None:
            from skmeans_node.node.store.format_1_rounds import upgraded_dp, upgraded_ring  # it loads the whole store

            upgraded = upgraded_dp if head.phase is None else upgraded_ring
            for at, (query, opened) in enumerate(upgraded(itertools.chain([(question, heard)], records))):
                yield at, query, opened
        else:
            questions = questions_in(question)
            for own, totals in zip(questions, totals_in(heard, len(questions)), strict=True):
                yield round_index, decode(own, kinds[str(decode(own, Named).name)]), unpacked(totals)


def query_kinds() -> dict[str, type[Query[Any]]]:
    """Every query by its name, so that a new statistic need not be listed anywhere."""
    kinds: list[type[Query[Any]]] = Query.kinds()
    return {name: kind for kind in kinds for name in get_args(kind.model_fields["name"].annotation)}

"""A private job's rounds as format 1 stored them, read as today's queries. It filled every gap."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgpack

from skmeans_node.arrays import Floats
from skmeans_node.methods.dp.questions import WindowSums
from skmeans_node.methods.dp.step import ClippedStep
from skmeans_node.rounds.query import Query, unpacked


def upgraded(records: Iterable[tuple[bytes, bytes]]) -> Iterator[tuple[Query[Any], Floats]]:
    inputs = []
    for question, heard in records:
        fields = msgpack.unpackb(question)
        if fields.pop("whole_noise", None):
            inputs = fields["inputs"]
            yield WindowSums(**fields), unpacked(heard)
        else:
            parts = sum(probe.pop("parts") for probe in fields["asked"])
            yield ClippedStep(inputs=inputs, parts=parts, gapped=[], **fields), unpacked(heard)

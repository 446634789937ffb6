"""Rounds as format 1 stored them, read as today's queries. It filled every gap, and had no noise on its errors."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

import msgpack
import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.features.columns import Layout
from skmeans_node.methods.dp.questions import WindowSums
from skmeans_node.methods.dp.step import ClippedStep
from skmeans_node.methods.ring.step import AskedModel, LloydStep
from skmeans_node.rounds.query import Query, packed, unpacked
from skmeans_node.spec.model import Input
from skmeans_node.spec.wire import Message, decode
from skmeans_node.stats.moments import PooledMoments


class Format1Question(Message):
    phase: Literal["moments", "init", "lloyd"]
    inputs: list[Input]
    asked: list[AskedModel]


def upgraded_ring(records: Iterable[tuple[bytes, bytes]]) -> Iterator[tuple[Query[Any], Floats]]:
    d = 0
    for question, heard in records:
        asked, opened = decode(question, Format1Question), unpacked(heard)
        if asked.phase == "moments":
            layout, moments = Layout(asked.inputs), opened[1:].reshape(3, -1)
            # A column that was empty everywhere was dropped after this round.
            inputs = [each for each, block in zip(layout.inputs, layout.blocks, strict=True) if moments[0, block].any()]
            moments = moments[:, np.isin(layout.keys, Layout(inputs).keys)]
            d = moments.shape[1]
            no_limits = packed(np.repeat([-np.inf, np.inf], d))
            yield PooledMoments(inputs=inputs, fill="mean", value_limits=no_limits), np.append(opened[0], moments)
        else:
            ends = np.cumsum([len(model.centers) // (8 * d) * (1 + 2 * d) + d for model in asked.asked])
            yield LloydStep(name=asked.phase, asked=asked.asked), np.insert(opened, np.repeat(ends, d), 0.0)


def upgraded_dp(records: Iterable[tuple[bytes, bytes]]) -> Iterator[tuple[Query[Any], Floats]]:
    inputs = []
    for question, heard in records:
        fields = msgpack.unpackb(question)
        if fields.pop("whole_noise", None):
            inputs = fields["inputs"]
            yield WindowSums(**fields), unpacked(heard)
        else:
            parts = sum(probe.pop("parts") for probe in fields["asked"])
            yield ClippedStep(inputs=inputs, parts=parts, gapped=[], **fields), unpacked(heard)

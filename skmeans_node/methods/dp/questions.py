"""The two questions of a private job, as they travel. Arrays are little-endian float64."""

from typing import Annotated

import numpy as np
from pydantic import Field

from skmeans_node.arrays import Floats
from skmeans_node.methods.dp.readings import PARTS, Probe, Step
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.model import Input
from skmeans_node.spec.wire import Message

Parts = Annotated[int, Field(ge=1, le=PARTS)]


def packed(values: Floats) -> bytes:
    return values.astype("<f8").tobytes()


def unpacked(data: bytes) -> Floats:
    if len(data) % 8:
        raise ProtocolError("the centres do not fit the columns")
    return np.frombuffer(data, "<f8").copy()


class Windows(Message):
    """About each column alone, in the data's units."""

    inputs: list[Input]
    asked: list[bool]
    centers: bytes
    radii: bytes
    parts: Parts
    whole_noise: float


class AskedProbe(Message):
    centers: bytes
    radii: bytes
    parts: Parts

    @classmethod
    def of(cls, probe: Probe) -> "AskedProbe":
        return cls(centers=packed(probe.centers), radii=packed(probe.radii), parts=probe.parts)

    def probe(self, n_features: int) -> Probe:
        centers, radii = unpacked(self.centers), unpacked(self.radii)
        if not len(radii) or len(centers) != len(radii) * n_features:
            raise ProtocolError("the centres do not fit the columns")
        return Probe(centers.reshape(-1, n_features), radii, self.parts)


class Probes(Message):
    """About clusters, in the space that `mean` and `scale` give."""

    step: Step
    mean: bytes
    scale: bytes
    asked: Annotated[list[AskedProbe], Field(min_length=1, max_length=limits.MAX_MODELS)]

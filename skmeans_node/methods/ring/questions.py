"""What P1 asks in a round, and how much a job lets it ask."""

from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from skmeans_node.arrays import Floats
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Input
from skmeans_node.spec.wire import Message

CELLS_PER_CLUSTER = 6
_FURTHEST_CENTER = 1e6 * limits.MAX_MAGNITUDE

Phase = Literal["moments", "init", "lloyd"]


class AskedModel(Message):
    key: Annotated[int, Field(ge=0, lt=limits.MAX_MODELS)]
    centers: bytes


class Question(Message):
    phase: Phase
    inputs: list[Input] = Field(default_factory=list)  # of the moments
    asked: list[AskedModel] = Field(default_factory=list)

    @classmethod
    def about(cls, phase: Phase, models: Mapping[int, Floats]) -> "Question":
        asked = [AskedModel(key=key, centers=centers.astype("<f8").tobytes()) for key, centers in models.items()]
        return cls(phase=phase, asked=asked)

    def models(self, n_features: int) -> dict[int, Floats]:
        models = {}
        for model in self.asked:
            if not model.centers or len(model.centers) % (8 * n_features):
                raise ProtocolError("the centres do not fit the columns")
            centers = np.frombuffer(model.centers, "<f8").reshape(-1, n_features).copy()
            if not (np.abs(centers) <= _FURTHEST_CENTER).all():
                raise ProtocolError("a centre is out of range")
            models[model.key] = centers
        return models


def check_within(spec: JobSpec, round_index: int, phase: Phase, models: Mapping[int, Floats]) -> None:
    """A site consented to the job as signed, so it answers nothing beyond it, whatever P1 says."""
    if phase == "init" and spec.init is None:
        most_models, most_centers = 1, CELLS_PER_CLUSTER * spec.k_max
    else:
        most_models, most_centers = (spec.n_models if phase == "lloyd" else 0), spec.k_max
    if round_index >= spec.max_rounds:
        raise ProtocolError("the coordinator asked for more rounds than the job allows")
    if not 0 < len(models) <= most_models or any(len(centers) > most_centers for centers in models.values()):
        raise ProtocolError("the coordinator asked about more models or centres than the job allows")

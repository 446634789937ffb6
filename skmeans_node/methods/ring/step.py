"""Lloyd's step as a query: P1 names the centres of one or more models, and gets each cluster's totals."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from skmeans_node.arrays import Floats
from skmeans_node.crypto import words
from skmeans_node.crypto.words import Words
from skmeans_node.methods.ring.totals import Totals
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query, packed
from skmeans_node.rounds.terms import ClusterSums, Term
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.wire import Message

CELLS_PER_CLUSTER = 6
MOST_SCOUTS = 32  # further cells, each sent out to look for one column's rare values
_FURTHEST_CENTER = 1e6 * limits.MAX_MAGNITUDE

Phase = Literal["init", "lloyd"]


class AskedModel(Message):
    key: Annotated[int, Field(ge=0, lt=limits.MAX_MODELS)]
    centers: bytes


class LloydStep(Query[dict[int, Totals]]):
    name: Phase
    asked: list[AskedModel]

    @classmethod
    def about(cls, phase: Phase, models: Mapping[int, Floats]) -> Self:
        return cls(name=phase, asked=[AskedModel(key=key, centers=packed(centers)) for key, centers in models.items()])

    @property
    def progress(self) -> str:
        return self.name

    def models(self, n_features: int) -> dict[int, Floats]:
        models = {}
        for model in self.asked:
            if not model.centers or len(model.centers) % (8 * n_features):
                raise ProtocolError("the centres do not fit the columns")
            models[model.key] = np.frombuffer(model.centers, "<f8").reshape(-1, n_features).copy()
        return models

    def check(self, spec: JobSpec, n_asked: int, known: PublicState) -> None:
        models = self.models(len(known.settled_frame.counts))
        if self.name == "init" and spec.init is None:
            most_models, most_centers = 1, CELLS_PER_CLUSTER * spec.k_max + MOST_SCOUTS
        else:
            most_models, most_centers = (spec.n_models if self.name == "lloyd" else 0), spec.k_max
        if 1 + n_asked >= spec.fitting_rounds:
            raise ProtocolError("the coordinator asked for more rounds than the job allows")
        if not 0 < len(models) <= most_models or any(len(centers) > most_centers for centers in models.values()):
            raise ProtocolError("the coordinator asked about more models or centres than the job allows")
        if not all((np.abs(centers) <= _FURTHEST_CENTER).all() for centers in models.values()):
            raise ProtocolError("a centre is out of range")

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        """Line 3 of Algorithm 2."""
        models = self.models(len(rows.layout.keys))
        tallies = rows.partition.tally(models)
        return [ClusterSums(rows, centers, tallies[key]) for key, centers in models.items()]

    def opened(self, total: Words) -> Floats:
        return words.to_floats(total)

    def read(self, opened: Floats, known: PublicState) -> dict[int, Totals]:
        by_model = self._split(opened, known)
        for totals in by_model.values():
            totals.check(known.noise)
        return by_model

    def _split(self, opened: Floats, known: PublicState) -> dict[int, Totals]:
        frame = known.settled_frame
        return Totals.split(frame, self.models(len(frame.counts)), opened)

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        """The clusters of all models are listed one after another; `models` says whose they are."""
        frame, by_model = known.settled_frame, self._split(opened, known)
        every, shown = by_model.values(), frame.layout.shown
        sums, squares = zip(*(totals.in_data_units() for totals in every), strict=True)
        line = {
            "models": [{"key": key, "k": len(totals.counts)} for key, totals in by_model.items()],
            "centers": shown(np.concatenate([totals.centers for totals in every])),
            "counts": np.concatenate([totals.counts for totals in every]),
            "sums": shown(np.concatenate(sums)),
            "squares": shown(np.concatenate(squares)),
            "noise_variances": [shown(totals.noise * frame.grid.step**2) for totals in every],
        }
        if len(frame.gapped):
            line["present"] = shown(np.concatenate([totals.present for totals in every]))
        return line

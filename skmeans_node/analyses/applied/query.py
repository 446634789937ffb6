"""The one round that applies a model: each cluster's rows, how well they fit, and how a second model labels them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from skmeans_node.arrays import Floats, Ints, Labels
from skmeans_node.compute.labels import Predictor
from skmeans_node.compute.reference import nearest
from skmeans_node.compute.scan import Chunk
from skmeans_node.features.columns import Layout
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query, in_parts, packed, unpacked
from skmeans_node.rounds.terms import Keyed, Term
from skmeans_node.spec.model import Input, Model
from skmeans_node.spec.wire import Message, digest, encode

SITE_NOISE = math.sqrt(2)  # rows under `blurred`: one for the set of rows, and one more for the question
_STEP_BITS = 12  # under noise, a row's squared distance has so many up to its cap
_EXACT_CAP, _LIMB_BITS = 2.0**38, 31  # otherwise it has two limbs, so that no sum of them overflows


class Labelling(Message):
    """As much of a model as labels a row. Arrays are in the order of computation."""

    inputs: list[Input]
    centers: bytes
    scale: bytes
    gap_values: bytes | None

    @classmethod
    def of(cls, model: Model) -> Self:
        predictor = Predictor(model)
        plan, centers = predictor.plan, predictor.centers
        gap_values = None if plan.gap_values is None else packed(plan.gap_values)
        return cls(inputs=model.inputs, centers=packed(centers), scale=packed(plan.scale), gap_values=gap_values)

    @property
    def points(self) -> Floats:
        return unpacked(self.centers).reshape(-1, len(self.scale) // 8)

    def nearest(self, cells: Floats, among: slice = slice(None)) -> tuple[Labels, Floats]:
        fill = None if self.gap_values is None else unpacked(self.gap_values)
        columns = Layout(self.inputs).cell_numbers
        return nearest(cells, self.points[among], unpacked(self.scale), fill=fill, columns=columns)


@dataclass(frozen=True)
class AppliedCounts:
    sizes: Floats  # (k,)
    n_outliers: float
    squares: float  # Σ distance²
    table: Floats  # (k, the other model's k)


class AppliedTotals(Query[AppliedCounts]):
    name: Literal["applied"] = "applied"
    stage = "applied"
    model: Labelling
    other: Labelling | None
    outlier_limits: bytes  # (k,)
    usual: float  # a row's squared distance
    cap: float | None  # under noise, a row's counts as at most so many times that

    @property
    def n_terms(self) -> int:
        return 4 if self.other else 3

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.model.points), len(self.other.points) if self.other else 0

    @property
    def most_steps(self) -> int:
        return 1 << (_STEP_BITS if self.cap else 2 * _LIMB_BITS)

    @property
    def step(self) -> float:
        return self.usual * (self.cap or _EXACT_CAP) / self.most_steps

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        models = [self.model, *filter(None, [self.other])]
        features = [feature for each in models for feature in Layout(each.inputs).features_in(rows.columns)]
        counts, sets, limbs = rows.clustered.scan(partial(_add_chunk, self), [self.model.points], features)
        version, question = (_number(each) for each in (digest(*rows.versions), digest(encode(self))))

        def term(kind: int, totals: Ints, names: Ints, most: int) -> Term:
            kinds, places = np.full(len(totals), kind), np.arange(len(totals))
            keys = [(names, kinds, version, 0 * kinds), (totals, version + kinds, question, places + 1)]
            return Keyed([], totals[None], SITE_NOISE * most, most * most, keys=keys, rows=rows)

        k = len(self.model.points)
        parts = slice(k), slice(k, k + 1), slice(k + 1, None)
        sizes, outliers, table = (term(kind, counts[part], sets[part], 1) for kind, part in enumerate(parts))
        squares = term(len(parts), limbs[: 1 if self.cap else 2], sets[:k].sum(keepdims=True), 1 << _STEP_BITS)
        return [sizes, outliers, squares, table][: self.n_terms]

    def read(self, opened: Floats, known: PublicState) -> AppliedCounts:
        (k, other_k), n_limbs = self.shape, 1 if self.cap else 2
        sizes, (n_outliers,), limbs, table = in_parts(opened, k, 1, n_limbs, (k, other_k))
        steps = math.fsum(math.ldexp(limb, _LIMB_BITS * at) for at, limb in enumerate(limbs.tolist()))
        return AppliedCounts(sizes, float(n_outliers), steps * self.step, table)

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        found = self.read(opened, known)
        line = {"sizes": found.sizes, "outliers": found.n_outliers, "squared_distances": found.squares}
        return line | ({"table": found.table} if self.other else {})


def _number(name: bytes) -> Ints:
    return np.frombuffer(name[:7] + b"\0", "<i8")


def _add_chunk(query: AppliedTotals, chunk: Chunk) -> list[Ints]:
    """The rows of each cluster, the outliers and the table's cells; a name for each of those sets; and the squares."""
    from skmeans_node.compute.kernels.summaries import name_sets  # reading a transcript needs no numba

    (k, other_k), labels, d = query.shape, chunk.labels[0], query.model.points.shape[1]
    distances = np.zeros(len(labels))
    for cluster in np.unique(labels[labels >= 0]).tolist():
        own = np.flatnonzero(labels == cluster)
        distances[own] = query.model.nearest(chunk.cells[own, :d], slice(cluster, cluster + 1))[1]
    groups = [labels, np.where((labels >= 0) & (distances > unpacked(query.outlier_limits)[labels]), k, -1)]
    if query.other:
        others = query.other.nearest(chunk.cells[:, d:])[0]
        groups.append(np.where((labels >= 0) & (others >= 0), k + 1 + labels * other_k + others, -1))
    counts, sets = np.zeros((2, k + 1 + k * other_k), np.int64)
    for places in groups:
        counts += np.bincount(places[places >= 0], minlength=len(counts))
        name_sets(chunk.first_row, places.astype(np.int32), sets)
    with np.errstate(over="ignore"):
        steps = np.rint(np.fmin(distances * distances / query.step, query.most_steps)).astype(np.int64)
    return [counts, sets, np.array([(steps % 2**_LIMB_BITS).sum(), (steps >> _LIMB_BITS).sum()])]

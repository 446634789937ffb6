"""Pooled names for sets of rows, and the fine noise that those names key. Shapes: k clusters.

Each site turns its part of a set into a secret random number, and the sum of those is the set's name. It shows only
whether two sets are the same. So the same rows get the same noise in every total and every job, and a single row that
comes or goes at one site makes all sites draw anew.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from skmeans_node.arrays import Floats, Ints
from skmeans_node.compute.scan import Chunk
from skmeans_node.privacy.shared import about_total
from skmeans_node.rounds.groups import Groups
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query, in_parts, packed, unpacked
from skmeans_node.rounds.terms import Draw, Shared, Term
from skmeans_node.spec.wire import Message, Text, digest

_KINSHIP = 0.6  # between the noise of a set and that of a part of it; at 1, their difference would have none


class RowSet(Message):
    """The rows of each cluster that have values in some columns. One of those is the column that is summed.

    Each field holds a name for each cluster, and a last one for all rows.
    """

    whole: bytes  # of the clusters themselves
    filled: bytes  # of their rows with a value in the summed column
    own: bytes
    content: float  # of the summed column

    @property
    def is_whole(self) -> bool:
        """Only under noise does it tell: exact totals need no names, and all of those are zero."""
        return self.own == self.whole

    @property
    def all_rows(self) -> Self:
        """With only the last name of each field."""
        return self.model_copy(update={"whole": self.whole[-8:], "filled": self.filled[-8:], "own": self.own[-8:]})

    def count_draws(self, draw: Draw) -> Floats:
        """(k + 1,): for the number of rows."""
        return self._draws(draw, digest("rows"), self.whole, 1)[:, 0]

    def sum_draws(self, draw: Draw, *term: str | bytes | int) -> Floats:
        """(k + 1,). `term` names all that sizes the noise: one draw at two sizes would give the true sum away."""
        return self.series(draw, 1, *term)[:, 0]

    def series(self, draw: Draw, count: int, *term: str | bytes | int) -> Floats:
        """(k + 1, count): as `sum_draws`, for several totals."""
        return self._draws(draw, digest("sums", self.content.hex(), count, *term), self.filled, count)

    def _draws(self, draw: Draw, label: bytes, larger: bytes, count: int) -> Floats:
        """Totals of nearly the same rows share much of their noise, so that their average is little better."""

        def of(names: bytes) -> Floats:
            each = enumerate(unpacked(names).tolist(), 1 - len(names) // 8)
            return np.stack([draw(digest(label, name.hex(), at == 0), count) for at, name in each])

        if self.own == larger:
            return of(larger)
        return _KINSHIP * of(larger) + math.sqrt(1 - _KINSHIP**2) * of(self.own)


def by_cluster(draws: Floats) -> Floats:
    """(k,): the noise of a set's draws. A row that moves is as well hidden, and the total is as precise as a part."""
    return about_total(draws[-1], draws[:-1])


@dataclass(frozen=True)
class PooledNames:
    sets: dict[tuple[int, ...], bytes]  # by the columns that their rows fill
    contents: list[float]  # of each column

    def row_set(self, columns: Sequence[int] = ()) -> RowSet:
        """The first column is the one that is summed."""
        whole, filled, own = (self.sets[tuple(each)] for each in ((), columns[:1], columns))
        return RowSet(whole=whole, filled=filled, own=own, content=self.contents[columns[0]] if columns else 0.0)


class SetNames(Query[PooledNames]):
    name: Literal["names"] = "names"
    stage = "profile"
    groups: Groups  # of one model
    features: list[int]  # one of each column
    columns: list[Text]
    sets: list[list[int]]  # places in `columns`. The whole clusters, and each set's first column, are named too.

    @property
    def _every_set(self) -> list[tuple[int, ...]]:
        return list(dict.fromkeys([(), *(tuple(each) for own in self.sets for each in (own[:1], own))]))

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        work = partial(_name_chunk, self._every_set, self.groups.count - 1)
        sets, contents = rows.scan(work, self.features, self.groups.models)
        sets[[rows.hidden[self.features][list(columns)].any() for columns in self._every_set]] = 0
        # A subset is named with its cluster, or its old name would show that a row which has come lacks a value.
        sets = np.column_stack([sets, sets.sum(axis=1)])
        labels = [digest("set", *pair) for own in sets.tolist() for pair in zip(sets[0].tolist(), own, strict=True)]
        labels += [digest("content", content) for content in contents.tolist()]
        return [Shared(lambda draw: np.concatenate([draw(label, 1) for label in labels]))]

    @property
    def n_names(self) -> int:
        return len(self._every_set) * self.groups.count + len(self.features)

    def read(self, opened: Floats, known: PublicState) -> PooledNames:
        sets, contents = in_parts(opened, (len(self._every_set), self.groups.count), len(self.features))
        return PooledNames(dict(zip(self._every_set, map(packed, sets), strict=True)), contents.tolist())

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        return {"columns": self.columns, "names": opened.tolist()}


def _name_chunk(sets: list[tuple[int, ...]], k: int, chunk: Chunk) -> list[Ints]:
    from skmeans_node.compute.kernels.summaries import name_sets, name_values  # reading a transcript needs no numba

    cells = [chunk.stored[:, feature.index] + 0.0 for feature in chunk.features]
    names = np.zeros((len(sets), k), np.int64)
    for columns, own in zip(sets, names, strict=True):
        labels = chunk.labels[0].copy()
        for column in columns:
            labels[np.isnan(cells[column])] = -1
        name_sets(chunk.first_row, labels, own)
    return [names, np.array([name_values(chunk.first_row, each, each.view(np.int64)) for each in cells], np.int64)]

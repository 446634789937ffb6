"""How many of a feature's values are neither of two given ones. A site counts only the first few.

So the answer is about zero for a column that holds just that pair, and says next to nothing of any other column.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from skmeans_node.arrays import Floats, Ints
from skmeans_node.compute.scan import Chunk
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query, packed, shaped, unpacked
from skmeans_node.rounds.terms import Bounded, Term
from skmeans_node.spec.wire import Text, digest

_MOST_COUNTED = 30  # at each site
_GLANCE_ROWS = 100  # they are enough to rule out nearly every column, which spares a pass over it


class OtherValues(Query[Floats]):
    """It reads as (features, pairs)."""

    name: Literal["other values"] = "other values"
    features: list[int]
    columns: list[Text]  # their names
    pairs: bytes  # (features, pairs, 2)
    noise_share: float

    def _pairs(self) -> Floats:
        return unpacked(self.pairs).reshape(len(self.features), -1, 2)

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        (counts,) = rows.scan(partial(_count_others, self._pairs()), self.features)
        counts = np.minimum(counts, _MOST_COUNTED) * ~rows.hidden[self.features, None]
        names = [digest(rows.versions[at], packed(own)) for at, own in zip(self.features, self._pairs(), strict=True)]
        return [Bounded(names, counts, reach=1.0, squared_length=counts.size, noise_share=self.noise_share)]

    def read(self, opened: Floats, known: PublicState) -> Floats:
        return shaped(opened, *self._pairs().shape[:2])

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        return {"columns": self.columns, "pairs": self._pairs().tolist(), "others": self.read(opened, known).tolist()}


def _count_others(pairs: Floats, chunk: Chunk) -> list[Ints]:
    def others(cells: Floats, low: Floats, high: Floats) -> Ints:
        return np.asarray(((cells != low) & (cells != high) & ~np.isnan(cells)).sum(axis=0))

    columns = [feature.index for feature in chunk.features]
    counts = others(chunk.stored[:_GLANCE_ROWS, columns, None], pairs[..., 0], pairs[..., 1])
    for at, pair in np.argwhere(counts < _MOST_COUNTED).tolist():
        counts[at, pair] = others(chunk.stored[:, columns[at]], *pairs[at, pair])
    return [counts]

"""How many rows lie beyond some thresholds, on each side of each feature.

A site counts only among the few outermost values that it keeps. That is enough to say whether a tail can be
published, says nothing about a larger one, and needs no pass over the rows.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query, packed, shaped, unpacked
from skmeans_node.rounds.terms import Bounded, Term
from skmeans_node.spec.wire import Text, digest

_SITES_OF_NOISE = 3  # more sites share the noise of this many, or thirty rows at thirty sites would be lost in it


def shared_noise(n_sites: int) -> float:
    """Each site's part of the noise in a count that must show a few rows."""
    return min(1.0, math.sqrt(_SITES_OF_NOISE / n_sites))


class TailCounts(Query[tuple[Floats, Floats]]):
    name: Literal["tails"] = "tails"
    features: list[Text]
    below: bytes  # (d, thresholds), infinite where nothing is asked
    above: bytes
    n_sites: int

    @classmethod
    def of(cls, features: list[str], below: Floats, above: Floats, n_sites: int) -> Self:
        return cls(features=features, below=packed(below), above=packed(above), n_sites=n_sites)

    def _thresholds(self) -> tuple[Floats, Floats]:
        below, above = (unpacked(side).reshape(len(self.features), -1) for side in (self.below, self.above))
        return below, above

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        (below, above), spread = self._thresholds(), rows.spread
        beyond = (spread.lowest[:, None] < below[..., None], spread.highest[:, None] > above[..., None])
        counts = np.hstack([side.sum(axis=2) for side in beyond]) * ~rows.hidden[:, None]
        names = [digest(*named) for named in zip(rows.versions, map(packed, np.hstack([below, above])), strict=True)]
        return [Bounded(names, counts, reach=1.0, squared_length=counts.size, noise_share=shared_noise(self.n_sites))]

    def read(self, opened: Floats, known: PublicState) -> tuple[Floats, Floats]:
        below, above = self._thresholds()
        counts = shaped(opened, len(below), below.shape[1] + above.shape[1])
        return counts[:, : below.shape[1]], counts[:, below.shape[1] :]

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        """For each column and side, pairs of a threshold and the rows beyond it."""
        line: dict[str, Any] = {"columns": self.features}
        for side, thresholds, counts in zip(
            ("below", "above"), self._thresholds(), self.read(opened, known), strict=True
        ):
            pairs = np.stack([thresholds, counts], axis=2)
            line[side] = [of_feature[np.isfinite(of_feature[:, 0])].tolist() for of_feature in pairs]
        return line

"""The number of rows, and each feature's count, mean and variance. No minimum or maximum is opened.

The sums are integers wide enough to be exact, so they do not depend on how the rows are split.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.compute.partition import MOMENT_FRACTION_BITS, Moments
from skmeans_node.crypto import words
from skmeans_node.crypto.words import Words
from skmeans_node.features.columns import Layout
from skmeans_node.features.plan import Interval
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query
from skmeans_node.rounds.scale import PooledScale, checked_moments
from skmeans_node.rounds.terms import COUNT_UNIT, ColumnMoments, Term, mean_and_variance
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.fields import Fill
from skmeans_node.spec.model import Input


class _MomentsQuery(Query[Floats]):
    inputs: list[Input]

    def opened(self, total: Words) -> Floats:
        n_rows, *terms = words.to_integers(total)
        d = len(terms) // 3
        try:
            means, variances = zip(*map(mean_and_variance, terms[:d], terms[d : 2 * d], terms[2 * d :]), strict=True)
            return np.array([count / COUNT_UNIT for count in (n_rows, *terms[:d])] + [*means, *variances])
        except OverflowError:
            raise ProtocolError("the totals cannot be true: a moment is out of range") from None

    def read(self, opened: Floats, known: PublicState) -> Floats:
        checked_moments(opened, len(Layout(self.inputs).names))
        return opened

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        layout = Layout(self.inputs)
        counts, means, variances = layout.shown(opened[1:].reshape(3, -1))
        return {
            "columns": [layout.names[feature] for feature in layout.shown_order],
            "rows": float(opened[0]),
            "counts": counts.tolist(),
            "sums": (counts * means).tolist(),
            "squares": (counts * (means**2 + variances)).tolist(),
            "means": means.tolist(),
            "variances": variances.tolist(),
        }


class RoughMoments(_MomentsQuery):
    """Each site clamps its own few extremes. They only place the thresholds in the search for fences."""

    name: Literal["rough"] = "rough"

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        ordinary = Interval(rows.spread.low, rows.spread.high)
        return [ColumnMoments(rows, _clamped(rows, ordinary), ordinary, is_rough=True)]


class FencedMoments(_MomentsQuery):
    """Of the values as all later sums count them."""

    fill: Fill
    value_limits: bytes  # (2, d)

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        return [ColumnMoments(rows, rows.moments, rows.fences)]

    def frame(self, opened: Floats, scale: str, fences: Interval | None = None) -> PooledScale:
        value_limits = Interval(*np.frombuffer(self.value_limits, "<f8").reshape(2, -1))
        return PooledScale.of(Layout(self.inputs), opened, scale, self.fill, fences, value_limits)


class ProfileMoments(FencedMoments):
    """Of the columns that are summarised by cluster, where those are not the clustered ones as they stand."""

    name: Literal["profile moments"] = "profile moments"


class PooledMoments(FencedMoments):
    name: Literal["moments"] = "moments"

    def makes_known(self, opened: Floats, known: PublicState) -> PublicState:
        return replace(known, frame=self.frame(opened, "none"))  # the scales play no part in the data's units


def _clamped(rows: OwnRows, ordinary: Interval) -> Moments:
    """Every value that moves is among the outermost ones that the site keeps, so the rows are not read again."""
    sums, squares, spread = list(rows.moments.sums), list(rows.moments.squares), rows.spread
    sides = (
        (spread.lowest, spread.lowest < ordinary.low[:, None], ordinary.low),
        (spread.highest, spread.highest > ordinary.high[:, None], ordinary.high),
    )
    for values, beyond, ends in sides:
        for feature, rank in np.argwhere(beyond & ~rows.hidden[:, None]).tolist():
            true, clamped = (int(math.ldexp(x, MOMENT_FRACTION_BITS)) for x in (values[feature, rank], ends[feature]))
            sums[feature] += clamped - true
            squares[feature] += clamped * clamped - true * true
    return replace(rows.moments, sums=sums, squares=squares)

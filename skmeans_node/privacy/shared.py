"""Fine noise, which the sites share: with m sites, each adds 1/m of its variance to the masked sum.

One site's share hides nothing by itself. So a draw is never keyed by that site's rows, where the others' draws would
cancel between two jobs. It is keyed by a pooled name of the rows, which changes when they change at any site.
`stats/row_sets.py` finds those names.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skmeans_node.arrays import Floats, Ints, ordered_sum
from skmeans_node.features.plan import Interval
from skmeans_node.privacy.groups import keyed_normals, version_numbers
from skmeans_node.rounds.own_rows import OwnRows

FINE_NOISE = 1.6  # rows, over all sites; `about_total` leaves a cluster's count a little less
FINE_NOISE_IN_WORDS = (
    "fine noise, for the recommended k: about 1.5 rows in all, of which each site adds a share, so that sites which "
    "collude can take most of it off"
)
SPREADS_PER_ROW = 2.0  # a number counts like a flag, whose two values lie at least so many standard deviations apart
FAR_NOISE = 0.5  # times a far value's excess

_FAR_DEVIATIONS = 4.0  # the excess starts here
_N_FACTORS = 4_093  # row i has factor i mod this


def about_total(total: Floats, draws: Floats) -> Floats:
    """Noise for some parts that add up to `total`, and differ as the draws do. The parts are the first axis."""
    return np.asarray(total / len(draws) + draws - ordered_sum(draws) / len(draws))


def error_share(noise: float) -> float:
    """Of the square of a value with that relative error, the part that is due to the error."""
    return noise * noise / (1 + noise * noise)


@dataclass(frozen=True)
class FarValues:
    """A far value would stand clear of ordinary noise, so each has a secret error of its own, which lasts."""

    fences: Interval
    ordinary: Floats  # (f,): how far from its anchor a value stays as it is
    errors: Floats  # (2, _N_FACTORS, f)

    @classmethod
    def of(cls, secret: bytes, rows: OwnRows, features: list[int], std: Floats, purpose: str) -> Self:
        places = np.arange(2 * _N_FACTORS).reshape(2, -1, 1)
        draws = keyed_normals(secret, purpose, places, version_numbers(rows)[features])
        return cls(rows.fences[features], _FAR_DEVIATIONS * std, FAR_NOISE * draws)

    def parts(self, cells: Floats, anchors: Floats) -> tuple[Floats, Floats]:
        """Each (n, f): the values less their anchors, as far as that is ordinary, and the excess."""
        offsets = self.fences.clip(cells) - anchors
        near = np.clip(offsets, -self.ordinary, self.ordinary)
        return near, offsets - near

    def errors_of(self, rows: Ints) -> Floats:
        """(2, n, f): two for each value, as shares of its excess."""
        return self.errors[:, rows % _N_FACTORS]

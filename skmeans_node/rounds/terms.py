"""A site's true totals, each with a statement of how far one row can move it.

A query returns these and never a vector to send. Only the job's `PrivacyLevel` turns them into one, so no number can
leave a site without passing the job's privacy level. Shapes: d features, k centres.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.compute.partition import MOMENT_FRACTION_BITS, Moments, Tally
from skmeans_node.features.plan import Interval
from skmeans_node.rounds.own_rows import OwnRows

COUNT_UNIT = 2**32  # counts and `Bounded` totals travel in fixed point, since noised ones are not whole
MOMENT_BITS = 1_600  # a square of up to 1e200 in units of 2^-768, times a count in its unit
SQUARE_NOISE_UNIT = 2.0**40


@dataclass(frozen=True)
class Votes:
    """A 0 or a 1 from each site. They count sites and not rows, so they are added as they are."""

    cast: Bools


@dataclass(frozen=True)
class Bounded:
    """Whole-number totals to which a row adds a bounded amount. Most statistics need no other kind."""

    names: Sequence[bytes]  # for each line: what it totals, of which data. The same name gets the same noise.
    totals: Ints  # (lines, m)
    reach: float | Floats  # how far one row can move a single total; it broadcasts over `totals`
    squared_length: int  # the most that one row can add to all the totals together (L2, squared)
    noise_share: float = 1.0  # of the blurred noise, where very many sites would otherwise drown a small count


@dataclass(frozen=True, kw_only=True)
class BinCounts(Bounded):
    """Counts of values by group, feature and bin, in one line. Each array has an entry for each count.

    Near-identical groups recur from job to job, so the blurred noise is keyed by the set of rows and the bin.
    """

    rows: OwnRows
    features: Ints
    sets: Ints  # a name for the group's rows
    set_sizes: Ints  # the group's values of that feature
    bins: Floats  # (counts, 2): from, and up to


@dataclass(frozen=True, kw_only=True)
class Keyed(Bounded):
    """One line of totals that each have their own name, so that asking them in other company draws nothing new."""

    keys: Sequence[tuple[Ints, Ints, Ints, Ints]]  # each four numbers name a draw for each total; the draws add up
    rows: OwnRows | None = None  # if given, the totals add up to the noised count of these, however many are averaged


@dataclass(frozen=True)
class GroupSums:
    """Counts, sums and squares of some features by cluster, in steps from the anchors (c, f).

    They travel as (6, c, f): the first six of the kernel's sums. `add_up` makes the pass over the rows. It takes
    the noise that each row is to carry, or None, and gives the kernel's sums and a name for each cluster's rows.
    """

    rows: OwnRows
    features: list[int]
    models: list[slice]  # the clusters of each
    anchors: Floats
    steps: Floats
    add_up: Callable[[Ints | None, Ints | None], tuple[Ints, Ints]]


@dataclass(frozen=True)
class ColumnMoments:
    """The rows, and each feature's count, Σx and Σx². A row moves them by about the feature's own spread."""

    rows: OwnRows
    true: Moments
    within: Interval  # the values were clamped to this
    is_rough: bool = False  # they only place thresholds, and can bear more noise


@dataclass(frozen=True)
class ClusterSums:
    """One model's counts, sums and squares. A row moves them by about its distance from its centre.

    They travel as: counts (k), sums (k, d), squares (k, d), the variance of the noise in a sum (d) and in a square
    (d), and for the features with gaps the values present (k, g).
    """

    rows: OwnRows
    centers: Floats
    true: Tally


Draw = Callable[[bytes, int], Floats]  # from a label and a count, a site's share of so many draws of fine noise


@dataclass(frozen=True)
class Shared:
    """Totals to which one row adds about 1, and whose noise the sites share. `privacy/shared.py` has the rules.

    `add_up` gives them with the noise that it is handed, which under `exact` is zero.
    """

    add_up: Callable[[Draw], Floats]


Term = Votes | Bounded | GroupSums | ColumnMoments | ClusterSums | Shared


def mean_and_variance(count: int, total: int, squares: int) -> tuple[float, float]:
    """Each rounded once, from exact integers."""
    if count <= 0:
        return 0.0, 0.0
    unit = count << MOMENT_FRACTION_BITS
    return float(Fraction(total, unit)), float(Fraction(count * squares - total * total, unit * unit))

"""Columns that would mislead k-means as they are, each with the option that deals with it."""

from collections.abc import Collection, Mapping

from skmeans_node.spec.profile import CorrelationMatrix, Hint, Histogram, LevelSummary, NumberSummary
from skmeans_node.tables.names import option_text, reading_option_text

SKEW = 0.2  # the mean lies this many interquartile ranges from the median; in an exponential column, 0.28
SOME_TAIL = 0.8  # as below; with less, the mean leans towards a second group of rows and not towards a tail
BURSTS = 3.0  # the variance over the mean, in a column that is mostly zeros; in a flag, under 1
HEAVY_TAILS = 1.5  # the standard deviation in interquartile ranges; in a normal column, 0.74
NEARLY_DUPLICATE = 0.9
_FEW_VALUES = 2.0  # a column of whole numbers with no more spread is a flag or a score, whose median says little
_FEWEST_BINS = 5
_LARGEST_SPIKE = 0.4  # of the values
_MOST_NAMED = 10


def hints_on(
    columns: Mapping[str, NumberSummary | LevelSummary],
    signed: Collection[str],
    correlations: CorrelationMatrix,
    *,
    is_bounded: bool,
) -> list[Hint]:
    """The `signed` columns have values below zero. Under dp the columns are bounded, and take no `clip`."""
    shapes = (
        _shape(name, column, name in signed, is_bounded)
        for name, column in columns.items()
        if isinstance(column, NumberSummary)
    )
    return [*filter(None, shapes), *map(_duplicates, _alike(correlations))]


def _shape(name: str, column: NumberSummary, is_signed: bool, is_bounded: bool) -> Hint | None:
    mean, sd, q1, median, q3 = column.mean, column.sd, column.q1, column.median, column.q3
    if mean is None or not sd or q1 is None or median is None or q3 is None:
        return None
    is_score = all(each.is_integer() for each in (q1, median, q3)) and sd <= _FEW_VALUES
    if not (is_signed or is_score) and (spike := _spike(name, column.histogram, mean, sd)):
        return spike
    is_flag = column.histogram is None or sum(map(bool, column.histogram.counts)) <= 2
    has_bursts = q3 == 0 < mean and not is_signed and sd * sd > BURSTS * mean
    if ((is_score or (is_flag and q1 == q3)) and not has_bursts) or sd < SOME_TAIL * (q3 - q1):
        return None
    clipped = option_text("bounds", f"{name}=LOW:HIGH") if is_bounded else _transform(name, "clip:1,99")
    # Noise can hide a small spike, which clipping would leave in.
    unless = "" if is_signed else f". If it has zeros that stand for missing, use {_zeros(name)}, and otherwise"
    if mean - median > SKEW * (q3 - q1):
        # log1p leaves values far below 1 as they are, and log takes no zero.
        option = _transform(name, "asinh" if is_signed else "log1p" if has_bursts or max(q3, mean) >= 1 else "sqrt")
        if is_signed and q3 - q1 < 1:  # asinh leaves such values as they are too
            option = clipped
        finding = f"'{name}' is skewed to the right, so its few high values would decide the clusters"
        return Hint(kind="skewed", columns=[name], finding=finding, option=option)
    if median - mean > SKEW * (q3 - q1):
        finding = f"'{name}' is skewed to the left, so its few low values would decide the clusters{unless}"
        return Hint(kind="skewed", columns=[name], finding=finding, option=clipped)
    if sd > HEAVY_TAILS * (q3 - q1):
        finding = f"'{name}' has heavy tails, so standard scaling would squeeze its ordinary values together{unless}"
        return Hint(kind="heavy tails", columns=[name], finding=finding, option=clipped)
    return None


def _spike(name: str, histogram: Histogram | None, mean: float, sd: float) -> Hint | None:
    """The lowest bin, parted from most of the values by a wide stretch with none."""
    if histogram is None or len(histogram.counts) < _FEWEST_BINS or histogram.counts[1]:
        return None
    edges = [edge or 0.0 for edge in histogram.edges]
    end, start, share = edges[1], edges[2], histogram.counts[0] / sum(histogram.counts)
    # Whole numbers leave empty bins between all of them, and noise can empty a bin or two of a tail.
    other_gaps = [edges[at + 1] - edges[at] for at, count in enumerate(histogram.counts) if at > 1 and not count]
    is_wide = start - end > max(histogram.step, sd / 2, 2 * max(other_gaps, default=0.0))
    if share >= _LARGEST_SPIKE or end <= 0 or not is_wide:
        return None
    if share * mean * mean > 2 * sd * sd:
        return None  # they are no zeros, which would make the spread wider
    finding = (
        f"'{name}' has a spike of low values: {share:.0%} lie below {end:g}, and next to none from there to {start:g}. "
        "They would get a cluster of their own. If they are zeros that stand for missing"
    )
    return Hint(kind="spike", columns=[name], finding=finding, option=_zeros(name))


def _zeros(name: str) -> str:
    return reading_option_text("missing", name, "0")


def _transform(name: str, transform: str) -> str:
    return option_text("transform", f"{name}={transform}")


def _alike(correlations: CorrelationMatrix) -> list[list[str]]:
    """Each group is a column, and the later ones that nearly repeat it."""
    groups, taken = [], set()
    for first, row in enumerate(correlations.matrix):
        later = [at for at, r in enumerate(row) if at > first and at not in taken and abs(r or 0) >= NEARLY_DUPLICATE]
        if later and first not in taken:
            taken.update(later)
            groups.append([correlations.columns[at] for at in (first, *later)])
    return groups


def _duplicates(names: list[str]) -> Hint:
    named, more = names[:_MOST_NAMED], " ..." if names[_MOST_NAMED:] else ""
    listed = ", ".join(f"'{name}'" for name in named[:-1]) + f" and '{named[-1]}'{more}"
    return Hint(
        kind="nearly duplicate",
        columns=names,
        finding=(
            f"{listed} are nearly duplicates (a correlation of {NEARLY_DUPLICATE} or more in size), so what they "
            f"measure would count {len(names)} times. Keep one of them in --columns, or let them share a weight"
        ),
        option=" ".join(option_text("weight", f"{name}={1 / len(names):.2g}") for name in named) + more,
    )

"""Values such as 999 and −9 that stand for "missing", though nobody has declared them.

A code is a repeated value, or a few, set apart at one end of its column. How far apart it must be depends on how
much it looks like a code. Zero never counts: columns in which it is real and far from the rest are too common.
"""

import re
from collections import Counter
from collections.abc import Sequence

from skmeans_node.tables.extremes import Extremes

_MOST_CODES = 4  # at one end, such as −9, −8 and −7
_NEIGHBOURS = 8  # distinct values that show the usual step at an end
_STEPS_APART = 3
_NINES = re.compile(r"-?9+(\.9+)?")
_NEAR_NINES = re.compile(r"-?(9+[5-8]|66+|77+|88+)|-[678]")

Counts = Sequence[tuple[float, int]]


def suspected_codes(extremes: Extremes, factor: float = 1.0) -> list[float]:
    """As the source writes them, before the column was multiplied by `factor`."""
    if all(count == 1 for _, count in extremes.counts):
        return []
    written = Counter[float]()
    for value, count in extremes.counts:
        written[_as_written(value / factor)] += count
    rest = sorted(written.items())
    found: list[float] = []
    for _ in range(4):  # each end twice, since a code at one end widens the range that the other is judged by
        n_codes = next((n for n in range(_MOST_CODES, 0, -1) if _are_codes(rest[:n], rest[n:])), 0)
        found += [value for value, _ in rest[:n_codes]]
        rest = rest[n_codes:][::-1]
    return sorted(found)


def spell_code(value: float) -> str:
    return repr(value).removesuffix(".0")


def _as_written(value: float) -> float:
    """A float32 column holds 999.9 as 999.90002, and undoing a factor can cost the last digit."""
    value, short = float(f"{value:.15g}"), float(f"{value:.6g}")
    return short if abs(value - short) < 1e-7 * abs(value) and not value.is_integer() else value


def _are_codes(outer: Counts, rest: Counts) -> bool:
    """Both run from the column's end inwards."""
    values, spellings = [value for value, _ in rest], [spell_code(value) for value, _ in outer]
    n_times = max((count for _, count in outer), default=0)
    if not values or n_times < 2 or "0" in spellings:
        return False
    nines = any(map(_NINES.fullmatch, spellings))
    shaped = all(_NINES.fullmatch(code) or _NEAR_NINES.fullmatch(code) for code in spellings)
    is_only_negative = all(value < 0 for value, _ in outer) and min(values) >= 0
    if is_only_negative and shaped and nines:
        return True
    if len(values) < 2 or (len(outer) > 1 and not shaped):
        return False
    gap, width, near = abs(outer[-1][0] - values[0]), abs(values[-1] - values[0]), values[:_NEIGHBOURS]
    n_steps = gap * (len(near) - 1) / abs(near[-1] - near[0])
    if n_steps <= _STEPS_APART:
        return False
    if is_only_negative and outer[0][0].is_integer() and (spellings == ["-1"] or n_steps > 2 * _STEPS_APART):
        return True
    if shaped and (outer[0][0] < 0) == (outer[0][0] < values[0]):  # a 99 below prices near 500 is a price
        return gap > width / (2 if nines else 1)
    return len(outer) == 1 and n_times >= 3 and len(values) >= _NEIGHBOURS and gap > 3 * width

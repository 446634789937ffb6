"""Values such as 999 and −9 that stand for "missing", and ranges of them, such as ">120" or "300..320".

A code that nobody has declared is a repeated value, or a few, set apart at one end of its column. How far apart it must
be depends on how much it looks like a code. A zero must be well apart, since columns in which it is real are common.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.tables.cells.extremes import KEPT, Extremes
from skmeans_node.tables.cells.meanings import has_real_zeros

_MOST_CODES = 9  # at one end; some panels use all of −1 to −9
_NEIGHBOURS = 8  # distinct values that show the usual step at an end
_STEPS_APART = 3
_NINES = re.compile(r"-?9+(\.9+)?")
_NEAR_NINES = re.compile(r"-?(9+[5-8]|66+|77+|88+)|-[678]")
_HOLE = 50  # the product of the counts on the two sides of a skipped number; chance seldom skips one between so many
_HOLE_IN_LONG_SCALE = 200
_SEVERAL = 6  # rows
_MANY_ZEROS = 0.4  # of the values; so many are more often amounts that people do not have, and need twice the gap
_ZERO_STEPS = 5  # counts with many zeros may well start again at 3 or 4
_ZERO_GAP = 0.16  # the low values, as a share of the high ones; cholesterol has about 0.3, and costs next to nothing
_CHANCE_VALUES = 4

Counts = Sequence[tuple[float, int]]
ValueRange = tuple[float, float]  # both ends are included

_NUMBER = r"\s*([+-]?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?)\s*"


def ranges_among(entries: Iterable[object]) -> list[ValueRange]:
    found = []
    for text in (entry for entry in entries if isinstance(entry, str)):
        if span := re.fullmatch(rf"{_NUMBER}\.\.{_NUMBER}", text):
            low, high = sorted(map(float, span.groups()))
            found.append((low, high))
        elif side := re.fullmatch(rf"\s*([<>])(=?){_NUMBER}", text):
            outward = math.inf if side[1] == ">" else -math.inf
            end = float(side[3]) if side[2] else math.nextafter(float(side[3]), outward)
            found.append((min(end, outward), max(end, outward)))
    return found


def within(values: Floats, ranges: Iterable[ValueRange]) -> Bools:
    inside = np.zeros(len(values), np.bool_)
    for low, high in ranges:
        inside |= (values >= low) & (values <= high)
    return inside


def is_mistyped_range(entry: str) -> bool:
    """Whether it is written like 300-320, ≥120 or 120+."""
    form = rf"(?:[≥≤]|=[<>]){_NUMBER}|{_NUMBER}(?:\+|\.\.+|(?:-|–|to|:|\.\.\.){_NUMBER})"
    return bool(re.fullmatch(form, entry.strip()))


def lowest_meant(entry: str) -> float:
    """The lowest value that a mistyped range was meant to cover."""
    return -math.inf if entry.lstrip().startswith(("≤", "=<")) else float(re.findall(_NUMBER, entry)[0])


def suspected_codes(name: str, extremes: Extremes, n_values: int, factor: float, *, has_codes: bool) -> list[float]:
    """The codes as written, before the column was multiplied by `factor`. It `has_codes` if 7, 8 or 9 is one."""
    if all(count == 1 for _, count in extremes.counts):
        return []
    written = Counter[float]()
    for value, count in extremes.counts:
        written[_as_written(value / factor)] += count
    rest = sorted(written.items())
    found: list[float] = []
    for _ in range(4):  # each end twice, since a code at one end widens the range that the other is judged by
        sizes = range(_MOST_CODES, 0, -1)
        n_codes = next((n for n in sizes if _are_codes(rest[:n], rest[n:], has_codes)), 0)
        found += [value for value, _ in rest[:n_codes]]
        rest = rest[n_codes:][::-1]
    # Negative codes, and a zero just above them, hide each other too.
    n_negative = sum(value < 0 for value, _ in rest)
    is_apart = _is_zero_apart(rest[n_negative:], n_values) and not has_real_zeros(name)
    are_negatives_codes = n_negative <= _MOST_CODES and _are_codes(rest[:n_negative], rest[n_negative + 1 :], has_codes)
    if is_apart and (not n_negative or are_negatives_codes):
        found += [value for value, _ in rest[: n_negative + 1]]
    return sorted(found)


def spell_code(value: float) -> str:
    return repr(value).removesuffix(".0")


def _as_written(value: float) -> float:
    """A float32 column holds 999.9 as 999.90002, and undoing a factor can cost the last digit."""
    value, short = float(f"{value:.15g}"), float(f"{value:.6g}")
    return short if abs(value - short) < 1e-7 * abs(value) and not value.is_integer() else value


def _steps_between(value: float, values: Sequence[float]) -> float:
    """The distance from it to the first of the values, in the usual step between those."""
    near = values[:_NEIGHBOURS]
    return abs(value - near[0]) * (len(near) - 1) / abs(near[-1] - near[0])


def _is_zero_apart(rising: Counts, n_values: int) -> bool:
    values = [value for value, _ in rising[1:]]
    if len(values) <= _STEPS_APART or rising[0][0] != 0 or rising[0][1] < 2:
        return False
    # Among many values, a few strays at either end do not decide it. Among few, chance leaves wider gaps.
    n_others, n_known = n_values - rising[0][1], min(KEPT, len(values) // 2)
    most_strays = min(n_others // 100, rising[0][1] // 4)  # zeros that are as rare as those are strays themselves
    n_strays = sum(n_below <= most_strays for n_below in accumulate(count for _, count in rising[1:]))
    n_far = sum(n_above <= n_others // 25 for n_above in accumulate(count for _, count in rising[:0:-1]))
    low, high = values[min(n_strays, n_known // 4) :], values[-1 - min(n_far, n_known - 1)]
    gap = _ZERO_GAP * (1 + (rising[0][1] > _MANY_ZEROS * n_values)) + _CHANCE_VALUES / n_others
    return _steps_between(0, low) >= _ZERO_STEPS and low[0] > gap * high


def _are_codes(outer: Counts, rest: Counts, has_codes: bool) -> bool:
    """Both run from the column's end inwards."""
    values, spellings = [value for value, _ in rest], [spell_code(value) for value, _ in outer]
    n_times = max((count for _, count in outer), default=0)
    if not values or n_times < 2 or "0" in spellings:
        return False
    nines = any(map(_NINES.fullmatch, spellings))
    shaped = all(_NINES.fullmatch(code) or _NEAR_NINES.fullmatch(code) for code in spellings)
    is_only_negative = all(value < 0 and value.is_integer() for value, _ in outer) and min(values) >= 0
    if shaped and nines and max(value for value, _ in outer) < 0 <= min(values):
        return True
    if len(values) < 2:
        return False
    if _end_a_scale(outer, rest, has_codes) or (is_only_negative and _skip_numbers(outer, rest)):
        return True
    n_steps = _steps_between(outer[-1][0], values)
    if n_steps <= _STEPS_APART:
        return False
    if is_only_negative and (outer[-1][0] == -1 or n_steps > 2 * _STEPS_APART):
        return True
    gap, width = abs(outer[-1][0] - values[0]), abs(values[-1] - values[0])
    if shaped and (outer[0][0] < 0) == (outer[0][0] < values[0]):  # a 99 below prices near 500 is a price
        return gap > width / (2 if nines else 1)
    return len(outer) == 1 and n_times >= 3 and len(values) >= _NEIGHBOURS and gap > 3 * width


def _is_a_run(counts: Counts) -> bool:
    """Whether the values are whole numbers, with none skipped."""
    return counts[0][0].is_integer() and all(abs(one - other) == 1 for (one, _), (other, _) in pairwise(counts))


def _end_a_scale(outer: Counts, rest: Counts, has_codes: bool) -> bool:
    """Surveys write 7, 8 and 9 on a scale of 1 to 5. The tail of a count thins out before it skips a number."""
    codes, (top, n_top) = {value for value, _ in outer}, rest[0]
    are_usual = codes <= {7, 8, 9} or codes == {6, 7, 8, 9}
    if not (are_usual and (codes != {7} or has_codes) and _is_a_run(rest) and rest[-1][0] in (0, 1)):
        return False
    is_apart = 1 <= top < min(codes) - 1
    n_coded = sum(count for _, count in outer)
    if len(codes) == 1 and top > 5:  # a count may well reach so far, and end in a few strays
        return is_apart and n_top * n_coded >= _HOLE_IN_LONG_SCALE
    are_many = n_coded >= max(_SEVERAL, n_top / 4, rest[-1][1] / 4)
    ends_abruptly = n_top >= max(_SEVERAL - 1, max(count for _, count in rest) / 2)
    are_several = len(codes) > 1 and top <= 5 and rest[-1][0] == 1 and (are_many or ends_abruptly)
    return is_apart and (has_codes or are_several or n_top * n_coded >= _HOLE)


def _skip_numbers(outer: Counts, rest: Counts) -> bool:
    """Codes such as −3 and −1 can lie right below a run of whole numbers. Real values would skip none."""
    run = rest[:4]
    if (
        len(outer) > 3
        or len(run) < 4
        or not _is_a_run(run)
        or sum(count for _, count in outer) * 2 > sum(count for _, count in rest)
    ):
        return False
    return any(above - below > 1 and n * m >= _HOLE for (below, n), (above, m) in pairwise([*outer, run[0]]))

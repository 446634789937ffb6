"""The entries of `missing` and `real` that stand for many values: ">120", "<=0" or "300..320"."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Bools, Floats

_NUMBER = r"\s*([+-]?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?)\s*"


@dataclass(frozen=True)
class ValueRange:
    low: float  # both ends are included
    high: float


def ranges_among(entries: Iterable[object]) -> list[ValueRange]:
    found = []
    for text in (entry for entry in entries if isinstance(entry, str)):
        if span := re.fullmatch(rf"{_NUMBER}\.\.{_NUMBER}", text):
            found.append(ValueRange(*sorted(map(float, span.groups()))))
        elif side := re.fullmatch(rf"\s*([<>])(=?){_NUMBER}", text):
            outward = math.inf if side[1] == ">" else -math.inf
            end = float(side[3]) if side[2] else math.nextafter(float(side[3]), outward)
            found.append(ValueRange(min(end, outward), max(end, outward)))
    return found


def within(values: Floats, ranges: Iterable[ValueRange]) -> Bools:
    inside = np.zeros(len(values), np.bool_)
    for each in ranges:
        inside |= (values >= each.low) & (values <= each.high)
    return inside


def is_mistyped_range(entry: str) -> bool:
    """Such as 300-320, ≥120 or 120+."""
    form = rf"(?:[≥≤]|=[<>]){_NUMBER}|{_NUMBER}(?:\+|\.\.+|(?:-|–|to|:|\.\.\.){_NUMBER})"
    return bool(re.fullmatch(form, entry.strip()))


def lowest_meant(entry: str) -> float:
    """By a mistyped range."""
    return -math.inf if entry.lstrip().startswith(("≤", "=<")) else float(re.findall(_NUMBER, entry)[0])

"""What a column's name and its outermost values say that its numbers mean: ages, or no quantities at all."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.tables.names import words_of
from skmeans_node.tables.units import stem_of, unit_key

NoQuantity = Literal["dates", "codes"]

OLDEST = 120  # years
_NEAR_OLDEST = 10  # values so near each other on its two sides show that an age is in another unit, such as months
_AGE = re.compile(
    r"((patient|pat|pt|subject|participant|respondent|person|customer|client|member|anchor|admission|baseline) )?"
    r"(age|alter|edad|âge|età|idade|leeftijd)( (in )?(years?|yrs?|y))?( at \w+| baseline)?"
)
_NUMBER = r"( ?(code|number|num|no|nr))?( ?\d+)?$"
_CODE = re.compile(rf"\b(zip|post ?code|postal|plz|postleitzahl|fips|ssn|npi){_NUMBER}|\bcode$")
_PHONE = re.compile(rf"\b((tele|cell)?phone|tel|telefon|mobile|fax|msisdn|imei|imsi){_NUMBER}")
_LEAST_CODE, _LEAST_PHONE = 100, 100_000  # with smaller values, such a column is a flag, a level or a count

_YEAR, _MONTH, _DAY = r"(19|20)\d\d", r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_COMPACT_DATES = {  # each with the distinct values that rule out chance
    rf"{_YEAR}{_MONTH}{_DAY}(([01]\d|2[0-3])[0-5]\d([0-5]\d)?)?": 1,
    rf"({_DAY}{_MONTH}|{_MONTH}{_DAY}){_YEAR}": 4,
    rf"{_YEAR}{_MONTH}": 4,
}
_NO_DATE = re.compile(r"-.*|0|9+|9999\d{4}")  # what exports write for a date that is unknown, or yet to come
_WRITTEN_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d?[- ]?[^\W\d]{3}[- ]?\d{4})([ T].*)?"
)


def no_quantity(name: str, outermost: Sequence[float]) -> NoQuantity | None:
    """`outermost` are the column's lowest and highest distinct values, rising."""
    if not outermost or not all(value.is_integer() for value in outermost):
        return None
    digits = [text for value in outermost if not _NO_DATE.fullmatch(text := str(int(value)))]
    for pattern, fewest in _COMPACT_DATES.items():
        # A number has lost the zero that stood before a single-digit day or month.
        if len(digits) >= fewest and all(re.fullmatch(pattern, "0" * (len(text) == 7) + text) for text in digits):
            return "dates"
    typical, words = outermost[len(outermost) // 2], words_of(name)
    is_code = (_CODE.search(words) and typical >= _LEAST_CODE) or (_PHONE.search(words) and typical >= _LEAST_PHONE)
    return "codes" if is_code else None


def looks_like_code(name: str) -> bool:
    """By the name alone, where the values must have no say."""
    return bool(_CODE.search(words_of(name)) or _PHONE.search(words_of(name)))


def are_written_dates(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(_WRITTEN_DATE.fullmatch(cell)) for cell in cells) > len(cells)


def is_age(name: str, unit: str | None) -> bool:
    """Of people, in years."""
    return bool(_AGE.fullmatch(words_of(stem_of(name)))) and (unit is None or unit_key(unit) == unit_key("years"))


def around_oldest(ages: Floats) -> tuple[float, float]:
    """The highest value that is a possible age, and the lowest that is too high for one. Either can be infinite."""
    return float(np.max(ages[ages <= OLDEST], initial=-np.inf)), float(np.min(ages[ages > OLDEST], initial=np.inf))


def has_impossible_ages(possible: float, impossible: float) -> bool:
    return bool(np.isfinite([possible, impossible]).all()) and impossible - possible > _NEAR_OLDEST

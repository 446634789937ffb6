"""What a column's name and its outermost values say that its numbers mean: ages, or no quantities at all."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.tables.names import stem_of, unit_key, words_of

NoQuantity = Literal["dates", "codes"]

OLDEST = 120  # years
_ADULT = 18  # a column of ages that stays below this may be centred or standardised
_NEAR_OLDEST = 10  # many values so near it show that an age is in another unit, such as months
_AGE = re.compile(
    r"((patient|pat|pt|subject|participant|respondent|person|customer|client|member|anchor|admission|baseline|current"
    r"|mother|father|maternal|paternal|partner|donor) ?)?(age|alter|edad|âge|età|idade|leeftijd)"
    r"( ?(in )?(years?|yrs?|y))?( at ?\w+| baseline| admission| dx| diagnosis| onset| entry| death)?"
)
_AMOUNT = re.compile(
    r"cost|price|amount|spend|spent|expen[sd]|\bcharge|\bfees?\b|claim|\bpaid\b|payment|income|salar(y|ies)|\bwage"
    r"|revenue|\bsales?\b|balance|loan|debt|\brent\b|earning|premium|kosten"
)
_MAYBE_AMOUNT = re.compile(  # these also name dates and codes, as in billing_zip
    r"co ?pay|deductible|out of pocket|reimburs|refund|invoice|deposit|purchase|bonus"
    r"|\b(bill(s|ed|ing)?|tax(es)?|usd|eur|gbp|chf)\b"
)
_COUNT = re.compile(r"\b(counts?|number|num|n|visits|scores?|apgar|points|grade|doses?|hours worked)\b")
_BLOOD_COUNT = re.compile(r"platelet|\bplt\b|\b[wr]bc\b|cell|cyte|phil")
_NUMBER = r"( ?(code|number|num|no|nr))?( ?\d+| home| work)?$"
_CODE = re.compile(rf"\b(zip|post ?code|postal|plz|postleitzahl|fips|ssn|npi){_NUMBER}|(?<!\bof )\bcode$")
_PHONE = re.compile(rf"\b((tele|cell)?phone|tel|telefon|mobile|fax|msisdn|imei|imsi|contact){_NUMBER}")
_DATE = re.compile(r"(?<!\bto )\b(date|datum|fecha|dob)\b")
# With smaller values, such a column is a flag, a level or a count.
_LEAST_CODE, _LEAST_DATE, _LEAST_PHONE = 100, 10_000, 100_000

_YEAR, _MONTH, _DAY = r"(19|20)\d\d", r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_COMPACT_DATES = {  # each with the distinct values that rule out chance
    rf"{_YEAR}{_MONTH}{_DAY}(([01]\d|2[0-3])[0-5]\d([0-5]\d)?)?": 1,
    rf"({_DAY}{_MONTH}|{_MONTH}{_DAY}){_YEAR}": 4,
    rf"{_YEAR}{_MONTH}": 4,
}
_MOSTLY = 0.75  # of the outermost values, which is where mistyped dates end up
_NO_DATE = re.compile(r"-.*|0|9+|9999\d{4}")  # what exports write for a date that is unknown, or yet to come
_WRITTEN_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d?[- ]?[^\W\d]{3}[- ]?\d{2,4})([ T].*)?"
)


def no_quantity(name: str, outermost: Sequence[float]) -> NoQuantity | None:
    """`outermost` are the column's lowest and highest distinct values, rising."""
    if not outermost or not all(value.is_integer() for value in outermost):
        return None
    digits = [text for value in outermost if not _NO_DATE.fullmatch(text := str(int(value)))]
    for pattern, fewest in _COMPACT_DATES.items():
        # A number has lost the zero that stood before a single-digit day or month.
        n_dates = sum(bool(re.fullmatch(pattern, "0" + text if len(text) == 7 else text)) for text in digits)
        if n_dates >= max(fewest, _MOSTLY * len(digits)):
            return "dates"
    typical, words = outermost[len(outermost) // 2], words_of(name)
    if _AMOUNT.search(words):
        return None
    if _DATE.search(words) and typical >= _LEAST_DATE:
        return "dates"
    is_code = (_CODE.search(words) and typical >= _LEAST_CODE) or (_PHONE.search(words) and typical >= _LEAST_PHONE)
    return "codes" if is_code else None


def looks_like_code(name: str) -> bool:
    """It goes by the name alone, where the values must have no say."""
    words = words_of(name)
    return bool(_CODE.search(words) or _PHONE.search(words)) and not _AMOUNT.search(words)


def has_real_zeros(name: str) -> bool:
    """Costs, counts and scores do."""
    words = words_of(name)
    is_count = _COUNT.search(words) and not _BLOOD_COUNT.search(words)
    return bool(is_count or _AMOUNT.search(words) or _MAYBE_AMOUNT.search(words))


def are_written_dates(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(_WRITTEN_DATE.fullmatch(cell)) for cell in cells) > len(cells)


def is_age(name: str, unit: str | None) -> bool:
    """Whether the column is named like people's ages, in years."""
    return bool(_AGE.fullmatch(words_of(stem_of(name)))) and (unit is None or unit_key(unit) == unit_key("years"))


def count_ages(ages: Floats) -> tuple[int, ...]:
    """Those of children, those of adults, those that are too high, and those near that limit. Two parts' add up."""
    kinds = ages <= _ADULT, (ages > _ADULT) & (ages <= OLDEST), ages > OLDEST, np.abs(ages - OLDEST) <= _NEAR_OLDEST
    return tuple(map(np.count_nonzero, kinds))


def added_counts(parts: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    return tuple(int(sum(own)) for own in zip(*parts, strict=True))


def are_years(n_children: int, n_adults: int, n_too_high: int, n_near_oldest: int) -> bool:
    n_possible = n_children + n_adults
    return n_possible > n_too_high and n_near_oldest <= max(2, n_possible // 200)

"""How people spell numbers and missing values. No state, and no guess between two readings.

Under a decimal point, commas may group thousands; under a decimal comma, points may; spaces and
apostrophes may under both. So `1,234` and `1.234` fit both conventions, while `1,5`, `0.125` and
`1,234.5` each prove one. `notation.py` first takes off what stands around the digits.
"""

import re
from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skmeans_node.arrays import Bools, Floats
from skmeans_node.tables.grid import flags, matches
from skmeans_node.tables.notation import SPACES, Notation, undress

MARKS = (".", ",")
OTHER_MARK = {".": ",", ",": "."}
DASHES = frozenset({"-", "--", "---", "–", "—", "−"})
MISSING = DASHES | {
    *("", "?", "??", ".", "..", "...", "…", "na", "n/a", "n.a.", "n.a", "#n/a", "#na", "<na>", "#nv", "k.a."),
    *("nan", "-nan", "nat", "null", "(null)", "<null>", "[null]", "\\n", "none", "nil", "#null!"),
    *("missing", "unknown", "not available", "not applicable", "(blank)"),
    *(f".{letter}" for letter in ascii_lowercase + "_"),  # Stata's and SAS's
}
TRUTH = {"true": 1, "false": 0}
ANSWERS = {"yes": 1, "no": 0, "y": 1, "n": 0, "checked": 1, "unchecked": 0}  # these are also names and levels
AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"

_EDGES = " \t\r\n\0\ufeff\u200b\u3000" + SPACES


def _pattern(mark: str) -> str:
    group = f"[{OTHER_MARK[mark]}]"
    ungrouped = rf"(\d+([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?"
    thousands = rf"[1-9]\d{{0,2}}(({group}\d{{3}})+|([ '’{SPACES}]\d{{3}})+)"
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" if mark == "." else ""
    return rf"^[+−-]?({ungrouped}|({thousands}{lakhs})([{mark}]\d*)?)$"


_NUMBER = {mark: _pattern(mark) for mark in MARKS}
_ANY_NUMBER = re.compile("|".join(_NUMBER.values()), re.ASCII)
_INFINITY = r"^[+−-]?(inf|infinity|∞)$"


def trim(cell: str) -> str:
    return cell.strip(_EDGES)


def trim_all(texts: pa.Array) -> pa.Array:
    return pc.utf8_trim(texts, _EDGES)


def is_number(cell: str) -> bool:
    """With nothing around it, so that it cannot be a column's name."""
    word = trim(cell).lower()
    return word in TRUTH or _ANY_NUMBER.match(word) is not None


def is_missing(cell: str) -> bool:
    return trim(cell).lower() in MISSING


@dataclass(frozen=True)
class Spelled:
    """What each cell of a batch is. A cell with no value that is not missing is a word."""

    values: Floats
    missing: Bools
    truths: Bools
    answers: Bools
    fits: dict[str, Bools]  # by decimal mark
    holds: dict[str, Bools]  # by mark, whatever its role
    notation: Notation


def read_cells(texts: pa.Array, missing_words: pa.Array, decimal: str | None) -> Spelled:
    """Read any spelling. Without `decimal`, the mark in an ambiguous cell is taken as the decimal one."""
    encoded = texts.dictionary_encode()
    trimmed = trim_all(encoded.dictionary)
    missing = flags(pc.is_in(pc.utf8_lower(trimmed), missing_words))
    bare, notation = undress(trimmed)
    words = pc.utf8_lower(bare)
    fits = {mark: matches(words, _NUMBER[mark]) & ~missing for mark in MARKS}
    holds = {mark: flags(pc.match_substring(words, mark)) for mark in MARKS}
    prefers_comma = holds[","] if decimal is None else np.full(len(words), decimal == ",")
    as_comma = fits[","] & (prefers_comma | ~fits["."])

    values = np.full(len(words), np.nan)
    for mark, chosen in ((".", fits["."] & ~as_comma), (",", as_comma)):
        if chosen.any():
            digits = pc.replace_substring(words.filter(pa.array(chosen)), "−", "-")
            digits = pc.replace_substring_regex(digits, rf"[^0-9e+{mark}-]", "")
            values[chosen] = pc.replace_substring(digits, mark, ".").cast(pa.float64()).to_numpy()
    values[matches(words, _INFINITY) & ~missing] = np.inf
    truths, answers = (_read_words(words, meanings, missing, values) for meanings in (TRUTH, ANSWERS))

    at = encoded.indices.to_numpy()
    return Spelled(
        values[at],
        missing[at],
        truths[at],
        answers[at],
        {mark: fit[at] for mark, fit in fits.items()},
        {mark: held[at] for mark, held in holds.items()},
        notation.take(at),
    )


def _read_words(words: pa.Array, meanings: dict[str, int], missing: Bools, values: Floats) -> Bools:
    """Writes their values, and returns where they were."""
    at = pc.index_in(words, pa.array(list(meanings))).fill_null(-1).to_numpy()
    found: Bools = (at >= 0) & ~missing
    values[found] = np.array(list(meanings.values()))[at[found]]
    return found

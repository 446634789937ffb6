"""How people spell numbers and missing values. No state, and no guess between two readings.

Under a decimal point, commas may group thousands; under a decimal comma, points may; spaces and
apostrophes may under both. So `1,234` and `1.234` fit both conventions, while `1,5`, `0.125` and
`1,234.5` each prove one.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skmeans_node.arrays import Bools, Floats
from skmeans_node.tables.grid import flags, matches

MARKS = (".", ",")
OTHER_MARK = {".": ",", ",": "."}
DASHES = frozenset({"-", "--", "---", "–", "—", "−"})
MISSING = DASHES | {
    *("", "?", "??", ".", "..", "...", "…", "na", "n/a", "n.a.", "n.a", "#n/a", "#na", "<na>", "#nv", "k.a."),
    *("nan", "-nan", "nat", "null", "(null)", "<null>", "[null]", "\\n", "none", "nil", "#null!"),
    *("missing", "unknown", "not available", "not applicable", "(blank)"),
}
BOOLEANS = {"true": 1.0, "false": 0.0}
AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"

_SPACES = "\u00a0\u2009\u202f"
_EDGES = " \t\r\n\0\ufeff\u200b\u3000" + _SPACES


def _pattern(mark: str) -> str:
    group = f"[{OTHER_MARK[mark]}]"
    ungrouped = rf"(\d+([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?"
    thousands = rf"[1-9]\d{{0,2}}(({group}\d{{3}})+|([ '’{_SPACES}]\d{{3}})+)"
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
    word = trim(cell).lower()
    return word in BOOLEANS or _ANY_NUMBER.match(word) is not None


def is_missing(cell: str) -> bool:
    return trim(cell).lower() in MISSING


@dataclass(frozen=True)
class Spelled:
    """What each cell of a batch is. A cell with no value that is not missing is a word."""

    values: Floats
    missing: Bools
    boolean: Bools
    fits: dict[str, Bools]  # by decimal mark
    holds: dict[str, Bools]  # by mark, whatever its role


def read_cells(texts: pa.Array, missing_words: pa.Array, decimal: str | None) -> Spelled:
    """Read any spelling. Without `decimal`, the mark in an ambiguous cell is taken as the decimal one."""
    encoded = texts.dictionary_encode()
    words = pc.utf8_lower(trim_all(encoded.dictionary))
    missing = flags(pc.is_in(words, missing_words))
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
    boolean = np.zeros(len(words), np.bool_)
    if (np.isnan(values) & ~missing).any():
        values[matches(words, _INFINITY) & ~missing] = np.inf
        for word, value in BOOLEANS.items():
            spelled_so = flags(pc.equal(words, word)) & ~missing
            values[spelled_so] = value
            boolean |= spelled_so

    at = encoded.indices.to_numpy()
    return Spelled(
        values[at],
        missing[at],
        boolean[at],
        {mark: fit[at] for mark, fit in fits.items()},
        {mark: held[at] for mark, held in holds.items()},
    )

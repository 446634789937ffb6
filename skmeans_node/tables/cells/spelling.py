"""How people spell numbers and missing values. No state, and no guess between two readings.

Under a decimal point, commas may group thousands; under a decimal comma, points may; spaces and
apostrophes may under both. So `1,234` and `1.234` fit both conventions, while `1,5`, `0.125` and
`1,234.5` each prove one. What stands around the digits is taken off first: a currency, a unit, an accountant's
minus, or `<` for a limit.
"""

import re
from dataclasses import dataclass, field
from string import ascii_lowercase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.tables.names import CURRENCY, UNIT
from skmeans_node.tables.readers.grid import flags, matches

SPACES = "\u00a0\u2009\u202f"

_GAP = f"[ {SPACES}]"
_LETTER = r"[^\x00-@\[-`{-\xa0]"  # or any other sign outside ASCII. Unicode's own class is slow to match.
# Any other word is a unit only if it stands apart, so that `12b` and `3rd` stay text.
_NOTATED = (
    rf"^(?P<limit>[<>]=?|[≤≥])?{_GAP}*(?P<first>[(+−-])?{_GAP}*(?P<currency>{CURRENCY})?{_GAP}*(?P<second>[(+−-])?"
    rf"(?P<digits>[.,]?\d(?:[\d.,'’ {SPACES}]*?[\d.,])??(?:[eE][+-]?\d+)?)(?P<third>[)−-])?"
    rf"(?:{_GAP}*(?P<unit>{UNIT})|{_GAP}+(?P<word>{_LETTER}(?:{_LETTER}|/)*))?{_GAP}*(?P<fourth>[)−-])?$"
)
_SIGNS = {"|": "", "+|": "", "-|": "-", "−|": "-", "|-": "-", "|−": "-", "(|)": "-"}  # before | after
_BARE = r"^[+-]?[\d.,]*$"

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

_EDGES = " \t\r\n\0\ufeff\u200b\u3000" + SPACES


def _pattern(mark: str) -> str:
    group = f"[{OTHER_MARK[mark]}]"
    ungrouped = rf"(\d+([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?"
    thousands = rf"[1-9]\d{{0,2}}(({group}\d{{3}})+|([ '’{SPACES}]\d{{3}})+)"
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" if mark == "." else ""
    return rf"^[+−-]?({ungrouped}|({thousands}{lakhs})([{mark}]\d*)?)$"


_NUMBER = {mark: _pattern(mark) for mark in MARKS}
_ANY_NUMBER = re.compile("|".join(_NUMBER.values()), re.ASCII)
_INFINITY = {sign + word: np.inf for sign in ("", "+", "-", "−") for word in ("inf", "infinity", "∞")}
_WORDS = TRUTH | ANSWERS | _INFINITY


def trim(cell: str) -> str:
    return cell.strip(_EDGES)


def trim_all(texts: pa.Array) -> pa.Array:
    return pc.utf8_trim(texts, _EDGES)


def is_number(cell: str) -> bool:
    """Whether it is a number with nothing around it, and so cannot be a column's name."""
    word = trim(cell).lower()
    return word in TRUTH or _ANY_NUMBER.match(word) is not None


def is_missing(cell: str) -> bool:
    return trim(cell).lower() in MISSING


def unit_of(cell: str) -> str | None:
    """For the few cells that settle where a table starts: "" for a number with no unit, None for no number."""
    match = re.match(_NOTATED, cell, re.ASCII)
    return match and "".join(match[part] or "" for part in ("currency", "unit", "word"))


@dataclass(frozen=True)
class Notation:
    """What stands around the digits, for each cell of a batch."""

    below: Bools  # `<0.5`
    above: Bools
    unit_at: Ints  # into `units`, or -1
    is_known: Bools  # its unit is one of `names.UNIT`, and not just any word
    units: list[str] = field(default_factory=list)

    @classmethod
    def none(cls, n_cells: int) -> "Notation":
        below, above, is_known = np.zeros((3, n_cells), np.bool_)
        return cls(below, above, np.full(n_cells, -1), is_known)

    def take(self, at: Ints) -> "Notation":
        """-1 takes a cell with nothing around it."""
        below, above, is_known = (np.append(part, False)[at] for part in (self.below, self.above, self.is_known))
        return Notation(below, above, np.append(self.unit_at, -1)[at], is_known, self.units)


def _split_notation(cells: pa.Array) -> tuple[pa.Array, Notation]:
    """The cells must match `_NOTATED`. `($1,200)` becomes `-1,200`, and contradictory signs become `?`."""
    notation = Notation.none(len(cells))
    notated = ~matches(cells, _BARE)
    if not notated.any():
        return cells, notation
    parts = pc.extract_regex(cells.filter(pa.array(notated)), _NOTATED)

    def joined(*names: str) -> pa.Array:
        return pc.binary_join_element_wise(*map(parts.field, names), "")

    signs = pc.binary_join_element_wise(joined("first", "second"), joined("third", "fourth"), "|")
    sign = pa.array(list(_SIGNS.values())).take(pc.index_in(signs, pa.array(list(_SIGNS))))
    bare = pc.binary_join_element_wise(sign.fill_null("?"), parts.field("digits"), "")
    units = joined("currency", "unit", "word")
    encoded = pc.if_else(pc.equal(units, ""), pa.scalar(None, pa.string()), units).dictionary_encode()
    notation.units.extend(encoded.dictionary.to_pylist())
    notation.unit_at[notated] = encoded.indices.fill_null(-1).to_numpy()
    notation.is_known[notated] = flags(pc.not_equal(joined("currency", "unit"), ""))
    notation.below[notated] = matches(parts.field("limit"), "[<≤]")
    notation.above[notated] = matches(parts.field("limit"), "[>≥]")
    return pc.replace_with_mask(cells, pa.array(notated), bare), notation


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
    trimmed, at = trim_all(encoded.dictionary), encoded.indices.to_numpy()
    # The first match counts, so a word that is declared missing has no other meaning.
    word_at = pc.index_in(pc.utf8_lower(trimmed), pa.concat_arrays([missing_words, pa.array(list(_WORDS))]))
    word_at = word_at.fill_null(len(missing_words) + len(_WORDS)).to_numpy() - len(missing_words)
    numeric = matches(trimmed, _NOTATED) & (word_at == len(_WORDS))  # far quicker than taking the parts
    bare, notation = _split_notation(trimmed.filter(pa.array(numeric)))
    numbers, fits, holds = _read_digits(pc.ascii_lower(bare), decimal)

    values = np.array([*_WORDS.values(), np.nan])[np.maximum(word_at, -1)]
    values[numeric] = numbers
    word_at, number_at = word_at[at], np.where(numeric, np.cumsum(numeric) - 1, -1)[at]
    return Spelled(
        values[at],
        missing=word_at < 0,
        truths=(word_at >= 0) & (word_at < len(TRUTH)),
        answers=(word_at >= len(TRUTH)) & (word_at < len(TRUTH) + len(ANSWERS)),
        fits={mark: np.append(fit, False)[number_at] for mark, fit in fits.items()},
        holds={mark: np.append(held, False)[number_at] for mark, held in holds.items()},
        notation=notation.take(number_at),
    )


def _read_digits(cells: pa.Array, decimal: str | None) -> tuple[Floats, dict[str, Bools], dict[str, Bools]]:
    fits = {mark: matches(cells, _NUMBER[mark]) for mark in MARKS}
    holds = {mark: flags(pc.match_substring(cells, mark)) for mark in MARKS}
    prefers_comma = holds[","] if decimal is None else np.full(len(cells), decimal == ",")
    as_comma = fits[","] & (prefers_comma | ~fits["."])
    values = np.full(len(cells), np.nan)
    for mark, chosen in ((".", fits["."] & ~as_comma), (",", as_comma)):
        if chosen.any():
            digits = pc.replace_substring_regex(cells.filter(pa.array(chosen)), rf"[^0-9e+{mark}-]", "")
            values[chosen] = pc.replace_substring(digits, mark, ".").cast(pa.float64()).to_numpy()
    return values, fits, holds

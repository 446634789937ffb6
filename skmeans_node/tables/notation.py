"""What stands around the digits of a number: a currency, a unit, an accountant's minus, or `<` for a limit."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skmeans_node.arrays import Bools, Ints
from skmeans_node.tables.grid import flags, matches
from skmeans_node.tables.units import CURRENCY, UNIT

SPACES = "\u00a0\u2009\u202f"

_GAP = f"[ {SPACES}]"
_LETTER = r"[^\x00-@\[-`{-\xa0]"  # or any other sign outside ASCII. Unicode's own class is slow to match.
# Any other word is a unit only if it stands apart, so that `12b` and `3rd` stay text.
_DRESSED = (
    rf"^(?P<limit>[<>]=?|[≤≥])?{_GAP}*(?P<first>[(+−-])?{_GAP}*(?P<currency>{CURRENCY})?{_GAP}*(?P<second>[(+−-])?"
    rf"(?P<digits>[.,]?\d(?:[\d.,'’ {SPACES}]*?[\d.,])??(?:[eE][+-]?\d+)?)(?P<third>[)−-])?"
    rf"(?:{_GAP}*(?P<unit>{UNIT})|{_GAP}+(?P<word>{_LETTER}(?:{_LETTER}|/)*))?{_GAP}*(?P<fourth>[)−-])?$"
)
_SIGNS = {"|": "", "+|": "", "-|": "-", "−|": "-", "|-": "-", "|−": "-", "(|)": "-"}  # before | after
_BARE = r"^[+-]?[\d.,]*$"


@dataclass(frozen=True)
class Notation:
    """For each cell of a batch."""

    below: Bools  # `<0.5`
    above: Bools
    unit_at: Ints  # into `units`, or -1
    is_known: Bools  # its unit is one of `units.py`, and not just any word
    units: list[str] = field(default_factory=list)

    @classmethod
    def none(cls, n_cells: int) -> "Notation":
        below, above, is_known = np.zeros((3, n_cells), np.bool_)
        return cls(below, above, np.full(n_cells, -1), is_known)

    def take(self, at: Ints) -> "Notation":
        """-1 takes a cell with nothing around it."""
        below, above, is_known = (np.append(part, False)[at] for part in (self.below, self.above, self.is_known))
        return Notation(below, above, np.append(self.unit_at, -1)[at], is_known, self.units)


def may_be_numbers(cells: pa.Array) -> Bools:
    return matches(cells, _DRESSED)  # far quicker than taking the parts


def undress(cells: pa.Array) -> tuple[pa.Array, Notation]:
    """Of cells that may be numbers. `($1,200)` becomes `-1,200`, and signs that contradict each other become `?`."""
    notation = Notation.none(len(cells))
    dressed = ~matches(cells, _BARE)
    if not dressed.any():
        return cells, notation
    parts = pc.extract_regex(cells.filter(pa.array(dressed)), _DRESSED)

    def joined(*names: str) -> pa.Array:
        return pc.binary_join_element_wise(*map(parts.field, names), "")

    signs = pc.binary_join_element_wise(joined("first", "second"), joined("third", "fourth"), "|")
    sign = pa.array(list(_SIGNS.values())).take(pc.index_in(signs, pa.array(list(_SIGNS))))
    bare = pc.binary_join_element_wise(sign.fill_null("?"), parts.field("digits"), "")
    units = joined("currency", "unit", "word")
    encoded = pc.if_else(pc.equal(units, ""), pa.scalar(None, pa.string()), units).dictionary_encode()
    notation.units.extend(encoded.dictionary.to_pylist())
    notation.unit_at[dressed] = encoded.indices.fill_null(-1).to_numpy()
    notation.is_known[dressed] = flags(pc.not_equal(joined("currency", "unit"), ""))
    notation.below[dressed] = matches(parts.field("limit"), "[<≤]")
    notation.above[dressed] = matches(parts.field("limit"), "[>≥]")
    return pc.replace_with_mask(cells, pa.array(dressed), bare), notation


def unit_of(cell: str) -> str | None:
    """For the few cells that settle where a table starts: "" for a number with no unit, None for no number."""
    match = re.match(_DRESSED, cell, re.ASCII)
    return match and "".join(match[part] or "" for part in ("currency", "unit", "word"))

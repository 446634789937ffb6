"""Which variables of an SPSS, Stata or SAS file are dates or durations. Each holds plain numbers, and a format."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from skmeans_node.arrays import Floats

_FURTHEST = 2.0**50  # units from the epoch; a code can lie anywhere


@dataclass(frozen=True)
class Calendar:
    epoch: str
    unit: str  # numpy's
    per_step: float = 1.0  # units in one step of the stored number
    has_time: bool = False

    def spelled(self, numbers: Floats) -> pa.Array:
        """As ISO 8601 writes them. A month, a quarter or a year is given by its first day."""
        steps = np.floor(np.nan_to_num(numbers * self.per_step).clip(-_FURTHEST, _FURTHEST)).astype(np.int64)
        moments = np.datetime64(self.epoch).astype(f"datetime64[{self.unit}]") + steps
        texts = np.datetime_as_string(moments, "s" if self.has_time else "D")
        return pa.array(np.char.replace(texts, "T", " "), pa.string(), mask=np.isnan(numbers))


_SAS_DAYS, _SAS_SECONDS = Calendar("1960", "D"), Calendar("1960", "s", has_time=True)
_SAS = {
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM\w*|[A-Z]{3}DFDT|(B|E|IS)8601(D[NTXZ]|LX)": (
        _SAS_SECONDS
    ),
    r"DATE|DAY|DOWNAME|JUL(DAY|IAN)|PDJUL[GI]|MON(NAME|TH|YY)|QTRR?|YEAR|YYMON|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)"
    r"[BCDNPS]?|(WEEK|WORD)DAT[EX]|WEEKDAY|(YY)?WEEK[UVW]|NLDATE\w*|[A-Z]{3}DF(D[DEN]|DWN|M[NY]|W[DK]X)|(B|E|IS)8601DA"
    r"|MINGUO|NENGO|H(EB)?DATE": _SAS_DAYS,
}
_CALENDARS = {
    "SPSS": {
        r"DATETIME|YMDHMS": Calendar("1582-10-14", "s", has_time=True),
        r"[AEJS]?DATE|QYR|MOYR|WKYR": Calendar("1582-10-14", "s"),
    },
    "Stata": {
        r"%-?t[cC].*": Calendar("1960", "s", 1e-3, has_time=True),
        r"%-?(t[db]|d).*": Calendar("1960", "D"),
        r"%-?tw.*": Calendar("1960", "D", 365.25 / 52),  # Stata's year has 52 weeks, so this can be a few days off
        r"%-?tm.*": Calendar("1960", "M"),
        r"%-?tq.*": Calendar("1960", "M", 3),
        r"%-?th.*": Calendar("1960", "M", 6),
        r"%-?ty.*": Calendar("0000", "Y"),
    },
    "SAS": _SAS,
    "SAS transport": _SAS,
}
_SECONDS = re.compile(r"[DM]?TIME|TIMEAMPM|TOD|HHMM|MMSS|HOUR|NLTIM(E|AP)|(B|E|IS)8601(T[MZX]|LZ)")


def calendar_of(kind: str, display_format: str | None) -> Calendar | None:
    name = _without_width(display_format)
    return next((calendar for pattern, calendar in _CALENDARS[kind].items() if re.fullmatch(pattern, name)), None)


def is_in_seconds(display_format: str | None) -> bool:
    """A duration, or a time of day."""
    return bool(_SECONDS.fullmatch(_without_width(display_format)))


def _without_width(display_format: str | None) -> str:
    name = (display_format or "").strip()
    return name if name.startswith("%") else name.upper().rstrip("0123456789.")

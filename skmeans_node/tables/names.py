"""When two spellings are the same column, level or unit, and how names and counts are written.

No unit is converted here. The patterns of units suit both Python and RE2, which Arrow uses.
"""

import json
import re
import shlex
import unicodedata
from collections.abc import Sequence

_INVISIBLE = dict.fromkeys(map(ord, "\0\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_CODE = re.compile(r"[+-]?(\d+\.?\d*|\.\d+|\d+,\d\d?)(e[+-]?\d{1,3})?", re.ASCII)
_WHOLE = re.compile(r"([+-]?\d{1,100})(\.0*)?", re.ASCII)
_WORD_BREAK = re.compile(r"(?<=[a-z]{2})(?=[A-Z])|[\W_]+")
_ID = re.compile(
    r"^id |\b(id|uuid|identifier|mrn)$"
    r"|^(patient|subject|participant|person|customer|client|user|account|record|case|sample) ?(id|no|nr|number)$"
)

MAX_UNIT_LENGTH = 40

_CURRENCY_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|RUB|BRL|MXN|ZAR|KRW|SGD|HKD"
CURRENCY = rf"(?:US|AU|CA|NZ|HK|[ACRS])?\$|[€£¥₹₽₩₺₪₫₴₦฿]|{_CURRENCY_CODES}|Fr\.|kr\.?|zł|Kč"
_MICRO = "[uµμ]"
_NAMED = (
    rf"(?:[kmnp]|mc|{_MICRO})g|lbs?|oz|(?:[dcmnf]|{_MICRO})l|(?:[kcmn]|{_MICRO})m|in|ft|mi|"
    rf"(?:[mnp]|{_MICRO})?(?:mol|kat)|meq|mosm|(?:[km]|{_MICRO})i?u|iu|"
    r"ms|secs?|seconds?|mins?|minutes?|hrs?|hours?|days?|wks?|weeks?|mo|months?|yrs?|years?|"
    r"mm ?hg|cmh2o|[hk]?pa|m?bar|psi|bpm|rpm|[kmg]?hz|pp[mb]|k?cal|kj|[km]wh?|mv|[kmgt]b|db|mph|kph|percent"
)
_SIMPLE = rf"(?:(?i:{_NAMED})|[glLmshdyU]|°[CF]?|[%‰℃℉]|{CURRENCY})(?:\^?[23]|[²³])?"
_POWER = r"(?:[x×*] ?)?10(?:[\^*eE]\d\d?|[³⁶⁹]|¹²)"
# In a ratio anything may be counted, as in cells/µL, but what it is counted in must be known.
UNIT = rf"(?:{_SIMPLE}|{_POWER}|[A-Za-z]{{3,}}|[GKMT])?(?:/(?:[\d.]+ ?)?{_SIMPLE})+|{_SIMPLE}"

_IS_UNIT = re.compile(UNIT)
_BRACKETED = re.compile(r"(.*?\S)(\s*)[(\[（]\s*([^()\[\]（）]+?)\s*[)\]）]\s*")
_SAME = {
    **{"$": "usd", "us$": "usd", "€": "eur", "£": "gbp", "₹": "inr", "percent": "%", "mcg": "ug", "lbs": "lb"},
    **{"iu": "u", "miu": "mu", "uiu": "uu", "kiu": "ku"},
    **dict.fromkeys(("yr", "yrs", "year", "years"), "y"),
    **dict.fromkeys(("month", "months"), "mo"),
    **dict.fromkeys(("wks", "week", "weeks"), "wk"),
    **dict.fromkeys(("day", "days"), "d"),
    **dict.fromkeys(("hr", "hrs", "hour", "hours"), "h"),
    **dict.fromkeys(("mins", "minute", "minutes"), "min"),
    **dict.fromkeys(("sec", "secs", "second", "seconds"), "s"),
}


def looks_like_id(name: str) -> bool:
    """It goes by whole words, so that `lipid` and `paid` do not."""
    return bool(_ID.search(words_of(name)))


def words_of(name: str) -> str:
    """The name's words in lower case, parted by single spaces, also where it is written in camel case."""
    return column_key(_WORD_BREAK.sub(" ", name))


def column_key(name: str) -> str:
    """Letter case, Unicode form and spacing do not matter, and an underscore is a space."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())
    return " ".join(folded.translate(_INVISIBLE).replace("_", " ").split())


def level_key(level: str) -> str | float:
    """As `column_key`, but a code is its number: 1, 1.0, 01 and true are one level."""
    key = column_key(level)
    if whole := _WHOLE.fullmatch(key):
        return int(whole[1])  # a float would merge long codes
    if _CODE.fullmatch(key):
        return float(key.replace(",", "."))
    return {"true": 1, "false": 0}.get(key, key)


def unit_key(unit: str) -> str:
    """Letter case and spacing do not matter, and nor do common spellings such as `yrs` for `years`."""
    folded = re.sub(r"[\s^]", "", unicodedata.normalize("NFKC", unit).casefold().replace("μ", "u"))
    folded = re.sub(r"^[x×*]?10[*e]?(?=\d)", "10", folded)
    return "/".join(_SAME.get(part, part) for part in folded.split("/"))


def stem_of(header: str) -> str:
    """`weight` for both `weight (kg)` and `weight (before)`."""
    return match[1] if (match := _BRACKETED.fullmatch(header)) else header


def unit_in_header(header: str) -> str | None:
    """`kg` for `weight (kg)` or `weight [kg]`. The `s` of `visit(s)` is no unit."""
    match = _BRACKETED.fullmatch(header)
    if match is None or (match[3] == "s" and not match[2]) or len(match[3]) > MAX_UNIT_LENGTH:
        return None
    return match[3] if _IS_UNIT.fullmatch(match[3]) else None


def toml_key(name: str) -> str:
    """The name as site.toml must write it."""
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else json.dumps(name, ensure_ascii=False)


def option_text(option: str, value: str) -> str:
    """The option as a shell must be given it."""
    return f"--{option} {shlex.quote(value)}"


def reading_option_text(option: str, column: str, value: str, site: str | None = None) -> str:
    """A name goes in double quotes if a part of it could be taken for the value, or for a site."""
    if re.search('[=:"]', column):
        column = '"' + column.replace('"', '""') + '"'
    return option_text(option, f"{site}:{column}={value}" if site else f"{column}={value}")


def key_of(name: str) -> str:
    """A column may be named with or without the unit in its header."""
    return column_key(stem_of(name) if unit_in_header(name) else name)


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join([*names[:most], "..."] if len(names) > most else names)


def numbered_names(width: int) -> list[str]:
    return [f"c{at + 1}" for at in range(width)]


def with_noun(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"

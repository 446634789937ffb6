"""Units of measure and currencies: which texts are one, and when two spellings are the same.

Nothing is converted here. The patterns suit both Python and RE2, which Arrow uses.
"""

import re
import unicodedata

MAX_UNIT_LENGTH = 40

_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|RUB|BRL|MXN|ZAR|KRW|SGD|HKD"
CURRENCY = rf"(?:US|AU|CA|NZ|HK|[ACRS])?\$|[€£¥₹₽₩₺₪₫₴₦฿]|{_CODES}|Fr\.|kr\.?|zł|Kč"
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

"""When two spellings are the same column, or the same level of a category."""

import json
import re
import shlex
import unicodedata

_INVISIBLE = dict.fromkeys(map(ord, "\0\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_CODE = re.compile(r"[+-]?(\d+\.?\d*|\.\d+|\d+,\d\d?)(e[+-]?\d{1,3})?", re.ASCII)
_WHOLE = re.compile(r"([+-]?\d{1,100})(\.0*)?", re.ASCII)
_WORD_BREAK = re.compile(r"(?<=[a-z]{2})(?=[A-Z])|[\W_]+")
_ID = re.compile(
    r"^id |\b(id|uuid|identifier|mrn)$"
    r"|^(patient|subject|participant|person|customer|client|user|account|record|case|sample) ?(id|no|nr|number)$"
)


def looks_like_id(name: str) -> bool:
    """By whole words, so that `lipid` and `paid` do not."""
    return bool(_ID.search(words_of(name)))


def words_of(name: str) -> str:
    """In lower case, and parted by single spaces, also where the name is written in camel case."""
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


def toml_key(name: str) -> str:
    """As site.toml must write it."""
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else json.dumps(name, ensure_ascii=False)


def option_text(option: str, value: str) -> str:
    """As a shell must be given it."""
    return f"--{option} {shlex.quote(value)}"


def reading_option_text(option: str, column: str, value: str, site: str | None = None) -> str:
    """A name goes in double quotes if a part of it could be taken for the value, or for a site."""
    if re.search('[=:"]', column):
        column = '"' + column.replace('"', '""') + '"'
    return option_text(option, f"{site}:{column}={value}" if site else f"{column}={value}")

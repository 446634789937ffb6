"""`--where`: comparisons joined by `and`. The text is cut into conditions here, and is never run or sent to SQL."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

MOST_CONDITIONS = 20
_TOKEN = re.compile(
    r"""\s*(?:(?P<operator>[<>=!]=|[<>=])|(?P<quoted>"[^"]*"|'[^']*'|`[^`]*`)|(?P<word>[^\s<>=!"`]+))"""
)
_FORM = 'write comparisons joined by `and`, such as "age >= 18 and sex == female"'


@dataclass(frozen=True)
class Condition:
    column: str
    operator: str  # ==, !=, <, <=, > or >=
    value: str


def parse_where(text: str | None) -> list[Condition]:
    if text is None:
        return []
    conditions = [_condition(tokens) for tokens in _clauses(text.strip())]
    if len(conditions) > MOST_CONDITIONS:
        raise ValueError(f"it takes up to {MOST_CONDITIONS} comparisons")
    return conditions


def _clauses(text: str) -> Iterator[list[tuple[str, str]]]:
    """For each comparison, its tokens and their kinds. Words that follow each other are one name or value."""
    tokens: list[tuple[str, str]] = []
    at = 0
    while at < len(text):
        if (found := _TOKEN.match(text, at)) is None or (kind := found.lastgroup) is None:
            raise ValueError(f"it cannot be read from '{text[at:].strip()[:20]}' on; {_FORM}")
        token, at = found[kind], found.end()
        if kind == "word" and token.lower() == "and":
            yield tokens
            tokens = []
        elif kind == "word" and token.lower() in ("or", "not", "in", "&", "&&", "|", "||"):
            raise ValueError(f"it does not take `{token}`; {_FORM}, and put quotes round a name or level that holds it")
        elif kind == "word" and tokens and tokens[-1][0] == "word":
            tokens[-1] = kind, f"{tokens[-1][1]} {token}"
        else:
            tokens.append((kind, token[1:-1] if kind == "quoted" else token))
    yield tokens


def _condition(tokens: list[tuple[str, str]]) -> Condition:
    match tokens:
        case [("word" | "quoted", column), ("operator", operator), ("word" | "quoted", value)]:
            return Condition(column, "==" if operator == "=" else operator, value)
    found = " ".join(token for _, token in tokens)
    raise ValueError(f"'{found}' is not a column, one of == != < <= > >=, and a value; {_FORM}")

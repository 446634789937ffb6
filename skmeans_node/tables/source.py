"""Where a table is, and how to read it: a dataset's settings in site.toml.

`rename` is keyed by the file's names. Every other setting uses the agreed names.
"""

import codecs
import re
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from skmeans_node.tables.names import MAX_UNIT_LENGTH, column_key, level_key

Code = str | int | float
DeclaredLevels = list[str] | dict[str, list[str]]  # the second gives this site's codes for each level
RUNS_OF_SPACES = "spaces"

_PASSWORD_IN_URL = re.compile(r"://[^/:]*:[^@]*@|(password|passwd|pwd)\s*(=|%3d)", re.IGNORECASE)


class TableSource(BaseModel):
    # A refused `database` holds a password, so errors must not repeat their input.
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    path: str | None = None
    database: str | None = None
    query: str | None = None
    password_env: str | None = None
    password_file: str | None = None

    id: str | list[str] | None = None
    repeated_ids: bool = False  # a person may have several rows
    keep: list[str] = []  # copied into the site's own labels
    columns: list[str] | None = None
    rename: dict[str, str] = {}
    missing: dict[str, list[Code]] = {}  # values, words, or ranges such as ">120"
    real: dict[str, list[Code]] = {}  # values that only look like codes for missing ones
    categories: dict[str, DeclaredLevels] = {}
    units: dict[str, Annotated[str, Field(min_length=1, max_length=MAX_UNIT_LENGTH)]] = {}  # after multiplying
    multiply: dict[str, Annotated[float, Field(allow_inf_nan=False)]] = {}

    header: bool = True
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip_rows: int | None = Field(default=None, ge=0)  # None: find the header below any title
    skip_last_rows: int = Field(default=0, ge=0)
    skip_under_header: int = Field(default=0, ge=0, le=20)  # rows, after any row of units
    units_row: bool = False  # the row under the header is not data
    numeric_names: bool = False  # the header holds names such as 2019
    keep_all_rows: bool = False  # rows that look like totals or remarks are data

    @property
    def id_columns(self) -> list[str]:
        return [self.id] if isinstance(self.id, str) else self.id or []

    @property
    def id_name(self) -> str | None:
        return ", ".join(self.id_columns) or None

    @property
    def carried_columns(self) -> list[str]:
        ids = set(map(column_key, self.id_columns))
        return [*self.id_columns, *(name for name in self.keep if column_key(name) not in ids)]

    @property
    def named_columns(self) -> dict[str, list[str]]:
        """By setting, the agreed names that it uses."""
        return {
            "id": self.id_columns,
            "missing": [name for name in self.missing if name != "*"],
            "real": [name for name in self.real if name != "*"],
            **{
                name: list(getattr(self, name) or ()) for name in ("columns", "keep", "categories", "units", "multiply")
            },
        }

    @field_validator("database")
    @classmethod
    def _holds_no_password(cls, url: str | None) -> str | None:
        if url is not None and not url.startswith("sqlite") and _PASSWORD_IN_URL.search(url):
            raise ValueError("the URL holds a password; take it out and set password_env or password_file")
        return url

    @field_validator("separator")
    @classmethod
    def _is_one_character(cls, separator: str | None) -> str | None:
        if separator in (None, RUNS_OF_SPACES):
            return separator
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator, separator)
        if len(separator) != 1 or not separator.isascii() or separator.isalnum() or separator in '"\r\n\0':
            raise ValueError('give one character, such as ";", or "tab", or "spaces" for aligned columns')
        return separator

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str | None) -> str | None:
        if encoding is None:
            return None
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError('not a known encoding; try "utf-8", "utf-16" or "cp1252"') from None
        return codecs.lookup(encoding).name

    @field_validator("categories", mode="before")
    @classmethod
    def _spell_codes(cls, categories: object) -> object:
        """Stewards write `sex = [0, 1]` as readily as `["0", "1"]`."""
        return _spelled(categories)

    @model_validator(mode="after")
    def _names_one_source(self) -> Self:
        if self.path is not None and self.database is not None:
            raise ValueError("set path or database, not both")
        if (self.database is None) != (self.query is None):
            raise ValueError("database and query go together")
        if self.password_env is not None and self.password_file is not None:
            raise ValueError("set password_env or password_file, not both")
        if self.database is None and (self.password_env or self.password_file):
            raise ValueError("password_env and password_file need a database")
        if (self.units_row or self.skip_under_header) and not self.header:
            setting = "units_row" if self.units_row else "skip_under_header"
            raise ValueError(f"{setting} needs a header; without one, use skip_rows")
        return self

    @model_validator(mode="after")
    def _names_each_column_once(self) -> Self:
        if self.columns == []:
            raise ValueError("columns is empty; leave it out to offer every column")
        if self.id == []:
            raise ValueError("id is empty; leave it out if the rows have none")
        for setting, names in self.named_columns.items():
            _require_distinct(setting, names)
        _require_distinct("rename", self.rename)
        if not all(map(column_key, self.rename.values())):
            raise ValueError("rename holds an empty name")
        clustered = {column_key(name) for name in [*(self.columns or []), *self.categories]}
        if clustered & set(map(column_key, self.id_columns)):
            raise ValueError("the id column is never clustered on; take it out of columns and categories")
        return self

    @model_validator(mode="after")
    def _gives_each_cell_one_reading(self) -> Self:
        if 0 in self.multiply.values():
            raise ValueError("multiply holds a factor of 0")
        measured = set(map(column_key, [*self.units, *self.multiply]))
        for name, levels in self.categories.items():
            codes = [set(map(level_key, own)) for own in codes_by_level(levels).values()]
            if not all(map(column_key, levels)):
                raise ValueError(f"categories of {name!r} has an empty level")
            if len(set(map(level_key, levels))) < len(levels) or len(set().union(*codes)) < sum(map(len, codes)):
                raise ValueError(f"categories of {name!r} lists one level or code twice")
            if levels and column_key(name) in measured:
                raise ValueError(f"{name!r} has categories, so it takes neither units nor multiply")
        return self


def codes_by_level(levels: DeclaredLevels) -> dict[str, list[str]]:
    return levels if isinstance(levels, dict) else {level: [] for level in levels}


def _spelled(value: object) -> object:
    if isinstance(value, dict):
        return {_spelled(key): _spelled(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_spelled, value))
    return str(value).lower() if isinstance(value, int | float) else value


def _require_distinct(setting: str, names: Iterable[str]) -> None:
    seen: set[str] = set()
    for name in names:
        key = column_key(name)
        if not key:
            raise ValueError(f"{setting} holds an empty name")
        if key in seen:
            raise ValueError(f"{setting} names {name!r} twice")
        seen.add(key)

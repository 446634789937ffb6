"""Where a table is, and how to read it: a dataset's settings in site.toml.

`rename` is keyed by the file's names. Every other setting uses the agreed names.
"""

import codecs
import re
from collections.abc import Iterable
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from skmeans_node.tables.names import column_key, level_key

_PASSWORD_IN_URL = re.compile(r"://[^/:]*:[^@]*@|(password|passwd|pwd)\s*(=|%3d)", re.IGNORECASE)


class TableSource(BaseModel):
    # A refused `database` holds a password, so errors must not repeat their input.
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    path: str | None = None
    database: str | None = None
    query: str | None = None
    password_env: str | None = None
    password_file: str | None = None

    id: str | None = None
    columns: list[str] | None = None
    rename: dict[str, str] = {}
    missing: dict[str, list[str | int | float]] = {}
    categories: dict[str, list[str]] = {}

    header: bool = True
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip_rows: int | None = Field(default=None, ge=0)  # None: find the header below any title
    skip_last_rows: int = Field(default=0, ge=0)
    units_row: bool = False  # the row under the header is not data
    numeric_names: bool = False  # the header holds names such as 2019
    keep_all_rows: bool = False  # rows that look like totals or remarks are data

    @field_validator("database")
    @classmethod
    def _holds_no_password(cls, url: str | None) -> str | None:
        if url is not None and not url.startswith("sqlite") and _PASSWORD_IN_URL.search(url):
            raise ValueError("the URL holds a password; take it out and set password_env or password_file")
        return url

    @field_validator("separator")
    @classmethod
    def _is_one_character(cls, separator: str | None) -> str | None:
        if separator is None:
            return None
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator, separator)
        if len(separator) != 1 or not separator.isascii() or separator.isalnum() or separator in '"\r\n\0':
            raise ValueError('give one character, such as ";", or "tab"')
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
        if not isinstance(categories, dict):
            return categories
        return {
            name: [str(level).lower() if isinstance(level, int | float) else level for level in levels]
            if isinstance(levels, list)
            else levels
            for name, levels in categories.items()
        }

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
        if self.units_row and not self.header:
            raise ValueError("units_row needs a header; without one, use skip_rows")
        return self

    @model_validator(mode="after")
    def _names_each_column_once(self) -> Self:
        if self.columns == []:
            raise ValueError("columns is empty; leave it out to offer every column")
        _require_distinct("columns", self.columns or [])
        _require_distinct("rename", self.rename)
        _require_distinct("missing", self.missing)
        _require_distinct("categories", self.categories)
        if not all(map(column_key, self.rename.values())):
            raise ValueError("rename holds an empty name")
        clustered = {column_key(name) for name in [*(self.columns or []), *self.categories]}
        if self.id is not None and column_key(self.id) in clustered:
            raise ValueError("the id column is never clustered on; take it out of columns and categories")
        for name, levels in self.categories.items():
            if not levels or not all(map(column_key, levels)):
                raise ValueError(f"categories of {name!r} needs levels, none of them empty")
            if len({level_key(level) for level in levels}) < len(levels):
                raise ValueError(f"categories of {name!r} lists one level twice")
        return self


def _require_distinct(setting: str, names: Iterable[str]) -> None:
    seen: set[str] = set()
    for name in names:
        key = column_key(name)
        if not key:
            raise ValueError(f"{setting} holds an empty name")
        if key in seen:
            raise ValueError(f"{setting} names {name!r} twice")
        seen.add(key)

"""What `describe` found, as Python data."""

from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

from skmeans_node.report.described import described_headline, setting
from skmeans_node.report.output import report_of, write_result
from skmeans_node.report.result import Result
from skmeans_node.spec.errors import SkmeansError


class Described:
    """`columns`, `correlations` and `hints` are plain data, as in describe.json."""

    def __init__(self, result: Result) -> None:
        if result.description is None:
            raise SkmeansError(f"job {result.job} found clusters, and has no description; use result()")
        self.details = result.description
        plain = self.details.model_dump()
        self.n_rows = self.details.n_rows
        self.columns: dict[str, dict[str, Any]] = plain["columns"]
        self.correlations: dict[str, Any] = plain["correlations"]
        self.hints: list[dict[str, Any]] = plain["hints"]
        self.warnings_ = result.warnings
        self._result = result

    def save(self, folder: str | PathLike[str]) -> None:
        """Write what `--out` would."""
        write_result(self._result, Path(folder))

    def __repr__(self) -> str:
        return f"<Described: {described_headline(self.details)} ({setting(self.details)})>"

    def _repr_html_(self) -> str:
        return framed(report_of(self._result))


def framed(page: str) -> str:
    """For a notebook."""
    return f'<iframe sandbox srcdoc="{escape(page)}" style="width:100%;height:40rem;border:0"></iframe>'

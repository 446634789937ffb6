"""report.html: one offline page that is meant to be mailed, with no script and no outside resource."""

import json
import re
from collections.abc import Callable
from html import unescape
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from skmeans_node.content.blocks import Chart, Note, Section, TableBlock
from skmeans_node.content.charts import cluster_color, heat_color, level_color
from skmeans_node.content.numbers import capitalised
from skmeans_node.content.view import ModelView, private_because, shareable
from skmeans_node.methods.registry import disclosure_of
from skmeans_node.report.sections import AtSite, heading_of, sections_of
from skmeans_node.spec.model import Model

PICTURE_OPENING = "<!-- Made by skmeans -->\n"

# Widths count in digits of DejaVu Sans, the widest of the usual fonts. They go with the sizes in report.css.
_PAPER_DIGITS, _SMALLER_DIGITS = 96, 109  # across a sheet of A4; the table that compares has the smaller type
_TITLE_DIGITS, _TEXT_DIGITS, _BAR_DIGITS, _GAP_DIGITS = 14, 24, 12, 1.2
_CHARACTER_DIGITS = dict.fromkeys(" ,.:", 0.5) | dict.fromkeys("[]()-", 0.62) | dict.fromkeys("%±<>≥+mw", 1.5)

TEMPLATES = Environment(
    loader=PackageLoader("skmeans_node.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.globals.update(cluster_color=cluster_color, heat_color=heat_color, level_color=level_color)
TEMPLATES.filters["parts"] = lambda table: table.cut_to(
    _SMALLER_DIGITS if table.look == "compared" else _PAPER_DIGITS, _width_on_paper
)
TEMPLATES.filters["kind"] = lambda block: type(block).__name__
TEMPLATES.filters["opening"] = capitalised
TEMPLATES.tests["small_chart"] = lambda block: isinstance(block, Chart) and not block.is_wide


def _width_on_paper(table: TableBlock) -> float:
    """Titles wrap, and so does a text at the end of a line, but a figure does not."""

    def digits(text: str) -> float:
        return sum(_CHARACTER_DIGITS.get(character, 1.0) for character in text)

    lines = [line for group in table.groups for line in group.lines]
    headings = ["" if table.look == "matrix" else max(re.split("[ -]", title), key=len) for title in table.titles]
    columns = zip(headings, *([cell.text for cell in line.each_cell()] for line in lines), strict=True)
    widths = [max(1.2 * digits(heading), *map(digits, cells), 0) for heading, *cells in columns]
    if table.ends_in_text:
        widths[-1] = _TEXT_DIGITS
    beside = _BAR_DIGITS * len(table.barred_places) + 1.2 * max((digits(line.mark) for line in lines), default=0)
    return _TITLE_DIGITS + sum(widths) + _GAP_DIGITS * len(widths) + beside


def compile_templates() -> None:
    """It takes a tenth of a second, which a caller can spend while it waits for a job."""
    for name in TEMPLATES.list_templates(["html"]):
        TEMPLATES.get_template(name)


def render_picture(chart: Chart) -> str:
    """A drawing as an SVG file."""
    macros: Any = TEMPLATES.get_template("charts.html").module
    return f"{PICTURE_OPENING}{macros.drawing(chart.shape, chart.label, is_file=True)}"


def render_report(model: Model, **known_at_site: Any) -> str:
    """The options are the fields of `AtSite`."""
    site, account = AtSite(**known_at_site), disclosure_of(model)
    view = shareable(model, account) if site.own_rows is None else ModelView(model, account)
    heading = heading_of(view)
    return TEMPLATES.get_template("report.html").render(
        title=heading.title or heading.headline,
        is_private=site.private_because(model) is not None,
        sections=sections_of(view, site),
        kept=json.dumps({"doubts": site.doubts, "file_names": site.file_names})
        if site.doubts or site.file_names
        else "",
        job=model.attestation and model.attestation.job,
    )


def render_table(model: Model, section_of: Callable[[ModelView], Section]) -> str:
    """One section on a page of its own, in the plain markup that word processors keep."""
    view = shareable(model, disclosure_of(model))
    heading, section = heading_of(view), section_of(view)
    return TEMPLATES.get_template("manuscript.html").render(
        title=section.title,
        about=". ".join(filter(None, [heading.title, f"{heading.headline} ({heading.setting})"])),
        private_because=private_because(model),
        tables=[block for block in section.blocks if isinstance(block, TableBlock)],
        notes=[block.text for block in section.blocks if isinstance(block, Note) and block.tone == "quiet"],
        job=model.attestation and model.attestation.job,
    )


def kept_in_report(page: str) -> dict[str, Any]:
    """What a report says that its model does not, as options of `render_report`."""
    found = re.search(r'<meta name="at-site" content="([^"]*)">', page)
    kept: dict[str, Any] = json.loads(unescape(found[1])) if found else {}
    return kept

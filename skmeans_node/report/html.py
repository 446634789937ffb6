"""report.html: one offline page that is meant to be mailed, with no script and no outside resource."""

import json
import re
from html import unescape
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from skmeans_node.content.blocks import Chart
from skmeans_node.content.charts import cluster_color, heat_color, level_color
from skmeans_node.content.view import ModelView, shareable
from skmeans_node.methods.registry import disclosure_of
from skmeans_node.report.sections import AtSite, heading_of, sections_of
from skmeans_node.spec.model import Model

PICTURE_OPENING = "<!-- Made by skmeans -->\n"

TEMPLATES = Environment(
    loader=PackageLoader("skmeans_node.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.globals.update(cluster_color=cluster_color, heat_color=heat_color, level_color=level_color)


TEMPLATES.filters["kind"] = lambda block: type(block).__name__
TEMPLATES.filters["opening"] = lambda text: text[:1].upper() + text[1:]
TEMPLATES.tests["small_chart"] = lambda block: isinstance(block, Chart) and not block.is_wide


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


def kept_in_report(page: str) -> dict[str, Any]:
    """What a report says that its model does not, as options of `render_report`."""
    found = re.search(r'<meta name="at-site" content="([^"]*)">', page)
    kept: dict[str, Any] = json.loads(unescape(found[1])) if found else {}
    return kept

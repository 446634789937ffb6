"""report.html: one offline page that is meant to be mailed, with no script and no outside resource.

A section is a module in `sections/`, a template of the same name in `templates/`, and a place in `_SECTIONS`.
"""

from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from skmeans_node.methods.registry import disclosure_of
from skmeans_node.report import charts
from skmeans_node.report.described import described_headline
from skmeans_node.report.page import Page
from skmeans_node.report.profile import Profile, headline
from skmeans_node.report.sections import (
    averages,
    choice,
    cluster_map,
    columns,
    comparison,
    convergence,
    distributions,
    heading,
    methods,
    movement,
    overview,
    own_fit,
    revealed,
    scatter,
    separation,
    sizes,
    validity,
)
from skmeans_node.report.withholding import private_because, shareable
from skmeans_node.spec.description import Description
from skmeans_node.spec.model import DISCLOSURE_CHECK, Model
from skmeans_node.tables.table import Table

_SECTIONS = (
    heading,
    sizes,
    averages,
    validity,
    comparison,
    distributions,
    cluster_map,
    movement,
    separation,
    scatter,
    own_fit,
    choice,
    convergence,
    columns,
    revealed,
    methods,
)

_TEMPLATES = Environment(
    loader=PackageLoader("skmeans_node.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.globals.update(
    cluster_color=charts.cluster_color, heat_color=charts.heat_color, level_color=charts.level_color
)


def compile_templates() -> None:
    """It takes a tenth of a second, which a caller can spend while it waits for a job."""
    for name in _TEMPLATES.list_templates(["html"]):
        _TEMPLATES.get_template(name)


def render_report(
    model: Model,
    *,
    doubts: Sequence[str] = (),
    file_names: Mapping[str, str] | None = None,
    own_rows: Table | None = None,
    own_counts: Sequence[str] = (),
) -> str:
    """With `own_rows` it plots one site's rows, withholds nothing, and is marked private."""
    account = disclosure_of(model)
    if own_rows is None:
        profile, reason = shareable(model, account), private_because(model)
    else:
        profile, reason = Profile(model, account), "this copy shows single rows of one site, so keep it there"
    reason = reason or ("this copy has exact counts from single sites, so keep it at the site" if own_counts else None)
    page = Page(model, account, profile, reason, [*doubts, *own_counts], file_names or {}, own_rows)
    contexts = {section.__name__.rpartition(".")[2]: section.context(page) for section in _SECTIONS}
    return _TEMPLATES.get_template("report.html").render(
        title=model.title or headline(profile),
        is_private=reason is not None,
        sections={name: context for name, context in contexts.items() if context is not None},
        job=model.attestation and model.attestation.job,
    )


def render_description(description: Description, doubts: Sequence[str], file_names: Mapping[str, str]) -> str:
    sites = [f"{site} ({name})" for site, name in file_names.items()] or description.sites
    return _TEMPLATES.get_template("report.html").render(
        title=description.title or described_headline(description),
        is_private=not description.has_noise,
        private_because=None if description.has_noise else DISCLOSURE_CHECK,
        doubts=doubts,
        sections={"overview": overview.context(description, sites)},
        job=description.job,
    )

"""A model as sections. The terminal, the report, the console and notebooks all show these."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from skmeans_node.analyses.describe.display import described_headline, described_setting
from skmeans_node.analyses.registry import analyses_in
from skmeans_node.content.blocks import (
    AnyBlock,
    Facts,
    Headline,
    Note,
    Section,
    TableBlock,
    TableCell,
    TableLine,
    explanation,
    footnote,
)
from skmeans_node.content.numbers import WITHHELD, listed
from skmeans_node.content.view import NOISE_LEGEND, UNKNOWN, ModelView, headline, private_because
from skmeans_node.methods.registry import revealed_by
from skmeans_node.report.applied import applied_cautions, applied_sections, model_section
from skmeans_node.report.choice import choice_section
from skmeans_node.report.cluster_map import map_section
from skmeans_node.report.clusters import ONE_CLOUD, cautions, contributions, descriptions
from skmeans_node.report.movement import movement_section
from skmeans_node.report.procedure import averages_remark, columns_section, convergence_section, methods_section
from skmeans_node.report.site_fit import own_fit_section, scatter_section
from skmeans_node.spec.model import SMALLEST_SHOWN, Model
from skmeans_node.tables.table import Table

_MOST_SITES = 40
_MOST_TRAITS, _MOST_CELLS = 150, 4_000
_MOST_TRAITS_IN_BRIEF, _MOST_CLUSTERS_IN_BRIEF = 12, 30
_MOST_SEPARATING = 30


@dataclass(frozen=True)
class AtSite:
    """What a page adds to the model, which only the site that writes it knows."""

    doubts: Sequence[str] = ()  # about units
    file_names: Mapping[str, str] = field(default_factory=dict)  # by site, under `local`
    own_counts: Sequence[str] = ()  # exact ones, from single sites
    own_rows: Table | None = None  # to plot; the page then withholds nothing

    def private_because(self, model: Model) -> str | None:
        """Why the page must stay at the site."""
        if self.own_rows is not None:
            return "this copy shows single rows of one site, so keep it there"
        if model.has_noise and self.own_counts:
            return "this copy has exact counts from single sites, so keep it at the site"
        return private_because(model)


def sections_of(view: ModelView, site: AtSite) -> list[Section]:
    """With no empty block or section, and with those of one id joined."""
    joined: dict[str, Section] = {}
    for section in _every_section(view, site):
        blocks = [block for block in section.blocks if block and block != Facts([]) and getattr(block, "text", True)]
        if blocks:
            first = joined.get(section.id, replace(section, blocks=[]))
            joined[section.id] = replace(first, blocks=[*first.blocks, *blocks])
    return list(joined.values())


def _every_section(view: ModelView, site: AtSite) -> Iterator[Section]:
    model = view.model
    of_analyses = (section for analysis in analyses_in(model) for section in analysis.sections(view))
    yield _heading(view, site)
    if model.description:
        yield from of_analyses
    elif model.applied:
        yield from (*applied_sections(view), *of_analyses, model_section(view))
    else:
        yield from (_sizes(view), _averages(view), *of_analyses)
        if not view.is_brief:
            yield from (map_section(view), _separation(view))
        yield movement_section(view)
        if site.own_rows is not None:
            yield from (scatter_section(model, site.own_rows), own_fit_section(model, site.own_rows))
        yield from (choice_section(model), convergence_section(view), columns_section(view, site.own_rows))
    yield _revealed(view, site)
    if not (view.is_brief or model.description):
        yield methods_section(view)


def heading_of(view: ModelView) -> Headline:
    if description := view.model.description:
        return Headline(view.model.title, described_headline(description), described_setting(description))
    return Headline(view.model.title, headline(view), view.account.setting)


def _heading(view: ModelView, site: AtSite) -> Section:
    model, heading, reason = view.model, heading_of(view), site.private_because(view.model)
    sites = [f"{name} ({file})" for name, file in site.file_names.items()] or model.sites
    warnings = (
        [] if model.description else (applied_cautions if model.applied else cautions)(ModelView(model, view.account))
    )
    blocks = [
        Note(f"PRIVATE: {reason}.", "private", is_detail=True) if reason else None,
        *(Note(f"{doubt}.", "doubt") for doubt in (*site.doubts, *site.own_counts)),
        heading,
        *(Note(warning, "doubt") for warning in warnings),
        Note(ONE_CLOUD, "advice") if model.finds_no_clusters and not (model.applied or model.description) else None,
        explanation(f"Purpose: {model.purpose}") if model.purpose else None,
        footnote(f"Dataset {model.dataset} · {listed(sites, _MOST_SITES)} · {heading.setting}"),
        *(Note(note, "note") for note in (model.description or model).notes),
    ]
    return Section("heading", "", blocks)


def _sizes(view: ModelView) -> Section:
    sizes, described, lines = view.model.sizes, descriptions(view), []
    for at, description in enumerate(described[: _MOST_CLUSTERS_IN_BRIEF if view.is_brief else None]):
        cells: list[str | TableCell] = []
        if at in view.blank:
            cells = [f"under {SMALLEST_SHOWN}", WITHHELD]
        elif sizes:
            share = TableCell(f"{sizes[at] / max(1, sum(sizes)):.1%}", bar=sizes[at] / max(1, *sizes), cluster=at)
            cells = [f"{sizes[at]:,}", share]
        lines.append(TableLine(view.model.cluster_title(at, "Cluster"), [*cells, description]))
    titles = [*(["rows", "share"] if sizes else []), "what stands out" if any(described) else ""]
    hidden = footnote("The job did not ask for the sizes, so they were not opened.", is_detail=False)
    estimable = "With few clusters they can still be estimated, since the centres average out to the overall means."
    legend = footnote(
        view.account.size_noise if sizes else estimable,
        f"A cluster of fewer than {SMALLEST_SHOWN} rows is left blank." if view.blank else "",
        "Overall averages on this page cover only the clusters that it shows." if view.is_partial else "",
    )
    return Section(
        "sizes", "The clusters", [TableBlock(titles, lines, ends_in_text=True), None if sizes else hidden, legend]
    )


def _averages(view: ModelView) -> Section:
    model, k = view.model, len(view.model.centers)
    clusters = range(min(k, _MOST_CLUSTERS_IN_BRIEF) if view.is_brief else k)
    traits = view.most_telling(_MOST_TRAITS_IN_BRIEF if view.is_brief else min(_MOST_TRAITS, _MOST_CELLS // k))
    # Without the sizes, an average of the centres is not that of their rows.
    overall = [] if view.is_partial and model.sizes is None else ["shown clusters" if view.is_partial else "all rows"]
    lines = []
    for trait in traits:
        cells = [TableCell(trait.values[at], heat=float(trait.deviations[at])) for at in clusters]
        lines.append(TableLine(trait.name, [trait.overall, *cells] if overall else cells))
    titles = [*overall, *map(model.cluster_title, clusters)]
    cuts = [f"{len(clusters)} of {k} clusters"] if len(clusters) < k else []
    cuts += [f"{len(traits)} of {len(view.traits):,} columns, the most telling"] if view.traits[len(traits) :] else []
    shown = f"Shown: {', and '.join(cuts)}. model.json has them all." if cuts else ""
    has_unknown = any(UNKNOWN in each.values for each in traits)
    blocks: list[AnyBlock | None] = [
        explanation("Each cluster's average, in the data's own units. A category shows its share of the cluster."),
        TableBlock(titles, lines, look="heat", n_leading=len(overall)),
        footnote(NOISE_LEGEND if view.shows_noise else "", averages_remark(model), shown, is_detail=False),
        footnote("An average is unknown where too few of the cluster's rows have a value.") if has_unknown else None,
    ]
    return Section("averages", "What sets the clusters apart", blocks)


def _separation(view: ModelView) -> Section:
    found, model, knows_variances = contributions(view), view.model, not view.account.has_rough_means
    if len(found) < 2:
        return Section("separation", "", [])
    lines = []
    for each in found[:_MOST_SEPARATING]:
        explained = f"about {round(each.explained, 1):.0%}" if model.has_noise else f"{each.explained:.0%}"
        share = TableCell(f"{each.share:.1%}", bar=each.share / found[0].share)
        lines.append(TableLine(each.column, [share, explained if knows_variances else ""]))
    if others := found[_MOST_SEPARATING:]:
        lines.append(TableLine(f"{len(others):,} more", [f"{sum(each.share for each in others):.1%}", ""]))
    about = explanation(
        "A column's contribution is its share of the squared distances between the clusters.",
        "The last figure says how much of the column's own variance the clusters account for."
        if knows_variances
        else "",
        "These figures carry noise, so small differences between them mean nothing." if model.has_noise else "",
    )
    table = TableBlock(["contribution", "variance accounted for" if knows_variances else ""], lines)
    equal = footnote("The sizes are hidden, so these figures take the clusters to be equally large.")
    return Section("separation", "Which columns separate them", [about, table, None if model.sizes else equal])


def _revealed(view: ModelView, site: AtSite) -> Section:
    if view.is_brief:
        return Section("revealed", "", [Note(remark) for remark in view.account.remarks])
    learned = revealed_by(view.model)
    learned["Anyone on the network"] = "That the sites talked, when and how much. The content was encrypted."
    if site.private_because(view.model) is None:
        learned["A reader of this page"] = "Only the figures on it, which describe groups and never a single row."
    return Section("revealed", "What this job revealed, and to whom", [Facts(list(learned.items()))])

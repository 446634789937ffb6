"""The report of a job that applied a model: its rows beside the model's own."""

from collections.abc import Iterator
from dataclasses import replace

from skmeans_node.analyses.applied.display import agreement_section, other_model, other_title
from skmeans_node.analyses.profile.csv_file import figures_of
from skmeans_node.content import drift
from skmeans_node.content.blocks import (
    AnyBlock,
    Facts,
    LineGroup,
    Section,
    TableBlock,
    TableLine,
    explanation,
    footnote,
)
from skmeans_node.content.numbers import WITHHELD, faint_share, figure, listed
from skmeans_node.content.view import ModelView, value_name, whence
from skmeans_node.methods.registry import view_of
from skmeans_node.report.clusters import descriptions
from skmeans_node.report.procedure import transforms_text
from skmeans_node.spec.applied import Applied, Drift
from skmeans_node.spec.model import Model
from skmeans_node.spec.profile import Figures
from skmeans_node.tables.names import key_of, level_key, with_noun

_MOST_CELLS, _MOST_CLUSTERS, _MOST_IN_BRIEF = 1_500, 30, 12
_MOST_SITES = 40


def applied_cautions(view: ModelView) -> list[str]:
    model, applied = view.model, view.model.applied
    assert applied
    cautions = [f"{warning}." for warning in drift.drift_warnings(applied)]
    if model.frozen.where not in (None, model.where):
        here = f"those with {model.where}" if model.where else "all rows"
        cautions.append(f"The model is of rows with {model.frozen.where}, but this job takes {here}.")
    return cautions


def applied_sections(view: ModelView) -> Iterator[Section]:
    applied, earlier = view.model.applied, view_of(view.model.frozen)
    assert applied
    yield drift.shares_section(
        earlier.model, applied, descriptions(earlier), blank=view.blank, noise=applied.size_noise
    )
    yield _fit(applied)
    yield drift.columns_section(earlier.model, applied, is_bounded=applied.epsilon is not None)
    yield _side_by_side(view, earlier)
    yield agreement_section(view)
    if applied.agreement and not view.is_brief:
        described = enumerate(descriptions(view_of(other_model(view.model))))
        lines = [TableLine(other_title(view.model, at), [text]) for at, text in described]
        yield Section("agreement", "", [TableBlock(["what stands out"], lines, ends_in_text=True)])


def drift_sections(model: Model, found: Drift) -> list[Section]:
    """Of rows that were scored on this machine."""
    shares = drift.shares_section(model, found, descriptions(view_of(model)))
    sections = shares, Section("fit", "", [drift.fit_facts(found)]), drift.columns_section(model, found)
    return [replace(each, blocks=[block for block in each.blocks if getattr(block, "text", True)]) for each in sections]


def _fit(applied: Applied) -> Section:
    legend = footnote(
        "A stability index under 0.1 is commonly taken as little change, and one over 0.25 as a major one.",
        "An outlier lies over 2.6 times as far from its centre as the model's own rows of that cluster did on average.",
        "Where the model has that distance only with noise, or not at all, a cautious estimate stands in for it.",
        f"In the distance, a row counts as at most {cap:.1f} times the usual one."
        if (cap := applied.distance_cap)
        else "",
    )
    facts = drift.fit_facts(applied, applied.distance_noise, applied.outlier_noise)
    return Section("fit", "How well the rows fit", [facts, legend])


def _side_by_side(view: ModelView, earlier: ModelView) -> Section:
    """Of every column that both jobs summarised by cluster."""
    model, clusters = view.model, range(min(len(view.model.centers), _MOST_CLUSTERS))
    assert model.profile
    before, groups = {_key(each): each for each in figures_of(earlier)}, []
    pairs = [(each, before[_key(each)]) for each in model.profile.figures if _key(each) in before]
    n_shown = _MOST_IN_BRIEF if view.is_brief else _MOST_CELLS // len(clusters)
    for here, there in pairs[:n_shown]:
        sizes = [abs(value) / 10 for value in (*here.mean, *there.mean) if value]
        spread = (there.sd or [None])[-1] or (here.sd or [None])[-1] or max(sizes, default=1.0)
        ends = here.ends if here.is_share else there.ends if there.is_share else None
        lines = []
        for title, own, blank in (("here", here, view.blank), ("in the model", there, earlier.blank)):
            cells = [WITHHELD if at in blank else _mean(own, at, spread, ends) for at in (-1, *clusters)]
            lines.append(TableLine(title, cells, "" if own is here else "aside"))
        name = f"{here.column}: {here.level}" if here.level else here.column
        groups.append(LineGroup(lines, f"{name} = {value_name(ends[1])}" if ends and not here.level else name))
    about = explanation(
        "Each cluster's mean or share, in the data's own units. The clusters' boundaries are the model's, so a column "
        "that made them agrees in part by design. One that did not is the stronger evidence."
    )
    is_cut = len(pairs) > n_shown or len(clusters) < len(model.centers)
    has_dash = any(WITHHELD in line.cells for group in groups for line in group.lines)
    legend = footnote(
        "These are plain means, so in a transformed column they differ from the model's centres."
        if model.transformed_centers
        else "",
        "A dash stands for a mean that rests on too few rows, is lost in the noise, or was never opened."
        if has_dash
        else "",
        "These are the first columns and clusters; profile.csv has them all." if is_cut else "",
        is_detail=False,
    )
    table = TableBlock(["all rows", *map(model.cluster_title, clusters)], groups, look="compared", n_leading=1)
    blocks: list[AnyBlock | None] = [about, table, legend] if groups else []
    return Section("side_by_side", "Each cluster, beside the model's", blocks)


def _key(figures: Figures) -> tuple[str, object]:
    return key_of(figures.column), figures.level and level_key(figures.level)


def _mean(figures: Figures, at: int, spread: float, ends: tuple[float, float] | None) -> str:
    mean, noise = figures.mean[at], figures.noise[at] or 0.0
    if mean is None:
        return WITHHELD
    if ends is None:
        return figure(mean, spread) + (f" ± {figure(noise, spread)}" if noise > spread / 10 else "")
    share, noise = (mean - ends[0]) / (ends[1] - ends[0]), noise / (ends[1] - ends[0])
    return faint_share(share, noise) or drift.plus_minus(f"{share:z.0%}", noise, ".0%")


def model_section(view: ModelView) -> Section:
    earlier = view_of(model := view.model.frozen)
    about = "" if earlier.account.counts_rows_exactly else "about "
    rows = f"{about}{with_noun(model.n_rows, 'row')} {whence(earlier)}"
    facts = {
        "The model's title": model.title,
        "The model's job": model.attestation.job if model.attestation else "It bears no signatures.",
        "It was made from": f"{rows} ({earlier.account.setting})",
        "Its rows": model.where and f"those with {model.where}",
        "Its sites": listed(model.sites, _MOST_SITES),
        "Transforms": transforms_text(model),
        "Missing cells": "filled with the model's mean" if model.fill == "mean" else "left out of distances",
    }
    return Section("model", "The model", [Facts([(subject, text) for subject, text in facts.items() if text])])

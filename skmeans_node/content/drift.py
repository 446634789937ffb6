"""How some rows compare with a model's own, in sentences and tables. `predict` and a job's report share them."""

from collections.abc import Collection, Iterator, Sequence

from skmeans_node.content.blocks import Facts, Section, TableBlock, TableCell, TableLine, explanation, footnote
from skmeans_node.content.numbers import WITHHELD, in_words
from skmeans_node.features.drift import hidden_shift
from skmeans_node.spec.applied import ColumnDrift, Drift
from skmeans_node.spec.model import SMALLEST_SHOWN, Model

_MOST_COLUMNS, _MOST_WARNINGS = 60, 10
_CHANGES = {"mean": "shifted", "spread": "other spread", "gaps": "other gaps"}
_INDEX_WORDS = (0.25, "a major change"), (0.1, "a moderate change")
_LIKE_A_UNIT = 3.0  # standard deviations of shift


def drift_warnings(drift: Drift) -> list[str]:
    """None for rows like the model's own."""
    names = drift.changed_columns
    warnings = [f"'{name}' has changed: {_findings(drift.columns[name])}" for name in names[:_MOST_WARNINGS]]
    if others := names[_MOST_WARNINGS:]:
        warnings.append(f"These columns have changed too: {in_words(others)}")
    lacking = [name for name, column in drift.columns.items() if column.withheld and not column.changes]
    if lacking:
        named = in_words(list(map(repr, lacking)))
        warnings.append(f"The totals of {named} are withheld, as they come from too few sites. Many rows may lack them")
    if drift.shares_have_changed:
        warnings.append(f"The clusters' shares have changed: the stability index is {drift.stability_index:.2f}")
    return warnings


def _findings(column: ColumnDrift) -> str:
    shift, spread, found = column.shift, column.spread, []
    if "mean" in column.changes and shift is None:
        found.append("its values have shifted from those of the model's rows")  # a constant column, or loud noise
    elif "mean" in column.changes and shift is not None:
        subject = "its mean" if column.level is None else f"the share of '{column.level}'"
        found.append(
            f"{subject} lies {abs(shift):,.1f} standard deviations {'above' if shift > 0 else 'below'} the model's"
        )
    if "spread" in column.changes:
        found.append("its spread differs" if spread is None else f"its spread is {_ratio(spread)} times the model's")
    if "gaps" in column.changes:
        found.append(f"{column.missing_share:.0%} of its cells are missing, against {column.earlier_missing_share:.0%}")
    is_rescaled = "spread" in column.changes
    is_far = "mean" in column.changes and abs(shift or 0) > _LIKE_A_UNIT
    advice = (
        ". Check its unit, and its codes for missing values" if (is_rescaled or is_far) and not column.level else ""
    )
    return in_words(found) + advice


def _ratio(value: float) -> str:
    return f"{value:,.2f}" if value >= 0.1 or not value else f"{value:.2g}"


def plus_minus(text: str, noise: float | None, form: str) -> str:
    """Noise that is too small to show in that form is left out."""
    shown = format(noise or 0.0, form)
    return f"{text} ± {shown}" if shown.strip("0.%") else text


def shares_section(
    model: Model, drift: Drift, described: Sequence[str], *, blank: Collection[int] = (), noise: float | None = None
) -> Section:
    """`described` has a line on each of the model's clusters. Of a `blank` one, this page shows no count."""
    lines, largest = [], max([0.0, *filter(None, drift.shares)])
    for at, (size, share) in enumerate(zip(drift.sizes, drift.shares, strict=True)):
        is_small = (model.sizes or [SMALLEST_SHOWN] * len(drift.sizes))[at] < SMALLEST_SHOWN
        earlier = WITHHELD if drift.earlier_shares is None or is_small else f"{drift.earlier_shares[at]:.1%}"
        cells: list[str | TableCell] = ["too few to show", WITHHELD]
        if size == 0:
            cells = ["empty", "0.0%"]
        elif size is not None and share is not None and at not in blank:
            cells = [plus_minus(f"{size:,}", noise, ",.0f"), TableCell(f"{share:.1%}", bar=share / largest, cluster=at)]
        lines.append(TableLine(model.cluster_title(at, "Cluster"), [*cells, earlier, described[at]]))
    table = TableBlock(["rows", "share", "in the model", "what stands out in the model"], lines, ends_in_text=True)
    legend = footnote(
        "A ± is one standard deviation of the noise. A cluster with too few rows to show may be empty."
        if noise
        else "",
        "The model has no sizes, so it has no shares to compare with." if drift.earlier_shares is None else "",
        is_detail=False,
    )
    return Section("sizes", "The clusters here, and in the model", [table, legend])


def fit_facts(drift: Drift, distance_noise: float | None = None, outlier_noise: float | None = None) -> Facts:
    facts = []
    if (index := drift.stability_index) is not None:
        words = next((words for least, words in _INDEX_WORDS if index > least), "little change")
        if not drift.shares_have_changed and index > _INDEX_WORDS[-1][0]:
            words = "which chance or noise can explain"
        facts.append(("Stability index of the shares", f"{index:.3f}, {words}."))
    distance = "Unknown: the model does not say how near its own rows lay, or the noise hides it."
    if drift.relative_distance is not None:
        distance = plus_minus(f"{drift.relative_distance:,.2f}", distance_noise, ".2f")
        distance += " times that of the model's own rows."
    facts.append(("Distance from the centres", distance))
    if drift.outlier_share is not None:
        facts.append(("Outliers", f"{plus_minus(f'{drift.outlier_share:.1%}', outlier_noise, '.1%')} of the rows."))
    return Facts(facts)


def columns_section(model: Model, drift: Drift, *, is_bounded: bool = False) -> Section:
    ranked = sorted(
        drift.columns, key=lambda name: (not drift.columns[name].changes, -abs(drift.columns[name].shift or 0))
    )
    shown = set(ranked[:_MOST_COLUMNS])
    lines = [_line(name, column) for name, column in drift.columns.items() if name in shown]
    about = explanation(
        "A shift is the change in a column's mean, in the model's standard deviations, and a spread is its standard "
        "deviation over the model's. Both are taken after any transform. A category shows the level that moved most. "
        "A change is named only if it is large, and beyond what chance and noise explain.",
        f"These are the {len(shown)} of {len(ranked):,} columns that moved most." if len(shown) < len(ranked) else "",
    )
    table = TableBlock(["shift", "spread", "missing", "missing in the model", "change"], lines, ends_in_text=True)
    limits = footnote(
        f"The model's own noise can hide a shift of about {hidden:.1f}. It can also make a column that is mostly one "
        "value look far narrower than it was, and its shift and spread here far larger."
        if (hidden := hidden_shift(model))
        else "",
        "These rows were cut to their declared bounds, so a change beyond those reads too small." if is_bounded else "",
        is_detail=False,
    )
    return Section("drift", "The columns, beside the model's", [about, table, limits])


def _line(name: str, column: ColumnDrift) -> TableLine:
    def figures() -> Iterator[str]:
        yield WITHHELD if column.shift is None else plus_minus(f"{column.shift:+z,.2f}", column.shift_noise, ".2f")
        yield WITHHELD if column.spread is None else plus_minus(_ratio(column.spread), column.spread_noise, ".2f")
        share = column.missing_share
        yield WITHHELD if share is None else plus_minus(f"{share:.1%}", column.missing_noise, ".1%")

    words = column.withheld or ", ".join(_CHANGES[change] for change in column.changes)
    title = name if column.level is None else f"{name}: {column.level}"
    return TableLine(
        title, [*figures(), f"{column.earlier_missing_share:.1%}", words], "doubt" if column.changes else ""
    )

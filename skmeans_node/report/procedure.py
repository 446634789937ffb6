"""How a model came about: its rows and columns, how the clustering ended, and the methods paragraph of a paper."""

from collections.abc import Iterator

from skmeans_node.analyses.registry import analyses_in
from skmeans_node.content.blocks import AnyBlock, Facts, Note, Section, footnote
from skmeans_node.content.charts import line_chart
from skmeans_node.content.numbers import listed, with_noise
from skmeans_node.content.view import ModelView, whence
from skmeans_node.report.choice import choice_for_a_paper
from skmeans_node.spec.model import Input, Model
from skmeans_node.tables.names import unit_in_header, with_noun
from skmeans_node.tables.table import Table

_MOST_NAMED, _MOST_NAMED_IN_BRIEF = 40, 16
_SCALINGS = {
    "balanced": "scaled by their pooled standard deviation",
    "standard": "scaled by their pooled standard deviation",
    "robust": "scaled by their pooled interquartile range",
    "none": "used in their own units",
}
_FUNCTIONS = {
    "log": "as its logarithm",
    "log1p": "as log(1 + x)",
    "sqrt": "as its square root",
    "asinh": "as its inverse hyperbolic sine",
}


def columns_section(view: ModelView, own_rows: Table | None) -> Section:
    model = view.model
    names = [
        f"{each.name} ({each.unit})" if each.unit and not unit_in_header(each.name) else each.name
        for each in model.inputs
    ]
    facts = [
        ("Columns used", listed(names, _MOST_NAMED_IN_BRIEF if view.is_brief else len(names))),
        *((f"About {column.name}", column.label or "") for column in model.inputs if not view.is_brief),
        ("Detection limits", _own_limits(own_rows) if own_rows else ""),
        ("Rows", f"those with {model.where}" if model.where else ""),
        ("Transforms", transforms_text(model)),
        ("Weights", _weights(model)),
        ("Scale", _scale(model)),
        ("Constant, or too rarely different to show", _constant(model)),
        *(("Left out", f"{name} ({reason})") for name, reason in model.left_out.items()),
        (f"Missing cells, {_gap_treatment(model)}", _gaps(model)),
    ]
    if not view.is_brief:
        none = "None that show through the noise" if model.has_noise else "None"
        facts += [("Missing cells", "" if any(model.imputed) else none), *view.account.column_terms.items()]
    return Section("columns", "Columns", [Facts([(subject, text) for subject, text in facts if text])])


def convergence_section(view: ModelView) -> Section:
    model, blocks = view.model, list[AnyBlock]()
    inertia = "hidden" if model.inertia is None else with_noise(model.inertia, model.inertia_noise)
    seconds = sum(model.seconds.model_dump().values())
    took = f", {seconds:.2f} s" if seconds and view.is_brief else ""
    blocks.append(Note(f"Inertia {inertia}; {_ending(view)} ({model.n_rounds} rounds in all{took})."))
    if model.inertia_noise:
        capped = "Far values count as nearer ones, so the rows' own inertia can be higher." if model.fences else ""
        blocks.append(footnote("The ± is one standard deviation of the noise.", capped))
    if model.history:
        caption = "Inertia in each round after the start." + (" Noise makes it wobble." if model.has_noise else "")
        blocks.append(line_chart(dict(enumerate(model.history, 1)), "round", caption))
    return Section("convergence", "Convergence", blocks)


def methods_section(view: ModelView) -> Section:
    return Section("methods", "Methods, for a paper", [Note(" ".join(filter(None, _methods(view))), "paper", True)])


def _methods(view: ModelView) -> Iterator[str]:
    model, account, names = view.model, view.account, [column.name for column in view.model.inputs]
    rows = ("" if account.counts_rows_exactly else "about ") + with_noun(model.n_rows, "record")
    held, version = "" if account.n_contributors else "held ", f" {model.release}" if model.release else ""
    columns = f"{with_noun(len(names), 'variable')} ({listed(names, _MOST_NAMED)})"
    if model.applied:
        yield (
            f"We assigned {rows} {held}{whence(view)} to the nearest centre of an existing k-means model, on "
            f"{columns}, using skmeans{version}. The model's transforms, scales and centres were kept as they were."
        )
    else:
        yield f"We clustered {rows} {held}{whence(view)} by k-means, on {columns}, using skmeans{version}."
    if model.where:
        yield f"Only records with {model.where} were included."
    yield from [account.procedure] if model.applied else _clustering(view)
    for analysis in analyses_in(model):
        yield from analysis.methods_text(model)


def _clustering(view: ModelView) -> Iterator[str]:
    model = view.model
    if transforms := transforms_text(model):
        yield f"We took {transforms}."
    if not all(column.levels for column in model.inputs):
        yield f"Numeric variables were {_SCALINGS[model.scaled_as]}."
    if weights := _weights(model):
        yield f"In squared distances, variables were weighted as follows: {weights}."
    yield _coding(model)
    if any(model.imputed):
        yield f"Missing values were {_gap_treatment(model)}."
    yield view.account.procedure
    yield choice_for_a_paper(model)
    yield f"Lloyd's algorithm {_ending(view)}."


def _coding(model: Model) -> str:
    has_levels, balanced = any(column.levels for column in model.inputs), model.scaled_as == "balanced"
    coding = "Each categorical variable was coded as indicators"
    if balanced and 0 < len(_categories(model)) < len(model.inputs):
        weighted = "two-valued or categorical variable had a third of the weight of a continuous one."
        return f"{coding}, and each {weighted}" if has_levels else f"Each {weighted}"
    return f"{coding}, which together had the variance of an average variable." if has_levels else ""


def _own_limits(table: Table) -> str:
    """An exact count at one site, so only for the copy that shows its rows."""
    counts = ", ".join(f"{column.name} {column.n_limits:,}" for column in table.columns if column.n_limits)
    return counts and f"Cells of your rows written with < or >, and counted as that limit: {counts}."


def _categories(model: Model) -> list[str]:
    """The columns with levels, or with just two values."""
    return [column.name for column in model.inputs if column.levels or column.name in (model.two_valued or {})]


def _scale(model: Model) -> str:
    if model.scaling == "balanced" and 0 < len(names := _categories(model)) < len(model.inputs):
        return f"balanced, so these each count as a third of a measurement: {listed(names, _MOST_NAMED)}"
    return "by each column's quartiles" if model.scaling == "robust" else ""


def _constant(model: Model) -> str:
    """Without noise, a column that reads constant is so."""
    spreads = dict(zip(model.columns, model.std, strict=True))
    names = [column.name for column in model.inputs if not any(spreads[name] for name in column.feature_names)]
    return listed(names, _MOST_NAMED) if model.has_noise else ""


def transforms_text(model: Model) -> str:
    return listed([f"{column.name} {_treatment(column)}" for column in model.inputs if column.transform], _MOST_NAMED)


def _weights(model: Model) -> str:
    weighted = [f"{column.name} × {column.weight:g}" for column in model.inputs if column.weight != 1]
    return listed(weighted, _MOST_NAMED)


def averages_remark(model: Model) -> str:
    """What an average of a transformed column is. Empty if there is none."""
    functions = {column.transform.function for column in model.inputs if column.transform}
    rising = "A transformed column's average is taken after the transform and shown in the data's units."
    remarks = [f"{rising} It is not the arithmetic mean."] if functions else []
    if "cycle" in functions:
        remarks.append("A cycle's concentration is 1 if all rows point one way, and 0 if no direction prevails.")
    return " ".join(remarks)


def _treatment(column: Input) -> str:
    transform, parts = column.transform, []
    assert transform is not None
    if transform.percentiles:
        low, high = transform.percentiles
        parts.append(f"clipped at its percentiles {low:g} and {high:g}")
    if transform.function:
        parts.append(_FUNCTIONS.get(transform.function) or f"as a cycle of {transform.period:g}")
    return " and ".join(parts)


def _ending(view: ModelView) -> str:
    """How Lloyd's algorithm ended, to follow its name."""
    model, iterations = view.model, with_noun(view.model.n_iter, "iteration")
    if not view.account.has_fixed_iterations:
        return (
            f"converged after {iterations}" if model.converged else f"stopped after {iterations}, before it converged"
        )
    if model.converged is None:
        return f"ran a fixed {iterations}"
    state = "had settled" if model.converged else "were still moving"
    return f"ran a fixed {iterations}, by the end of which the centres {state}"


def _gaps(model: Model) -> str:
    """The columns that have missing cells, with how many. Empty if there is none."""

    def share(n_cells: int) -> str:
        return f"{n_cells / model.n_rows:.1%}" if n_cells >= model.n_rows / 1000 else "under 0.1%"

    pairs = zip(model.inputs, model.imputed, strict=True)
    return ", ".join(f"{column.name} {share(n_cells)}" for column, n_cells in pairs if n_cells)


def _gap_treatment(model: Model) -> str:
    return "filled with the pooled mean" if model.fill == "mean" else "left out of distances and averages"

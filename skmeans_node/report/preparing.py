"""How a model's rows were chosen and its columns prepared, in words."""

from skmeans_node.report.figures import listed
from skmeans_node.spec.model import Input, Model

_MOST_NAMED = 40
_FUNCTIONS = {"log": "as its logarithm", "log1p": "as log(1 + x)", "sqrt": "as its square root"}


def preparation(model: Model) -> dict[str, str]:
    """By heading. It is empty if there is nothing to say."""
    facts = {
        "Rows": f"those with {model.where}" if model.where else "",
        "Transforms": transforms(model),
        "Weights": weights(model),
        "Scale": _scale(model),
        "Constant, or too rarely different to show": _constant(model),
    }
    return {heading: text for heading, text in facts.items() if text}


def categories(model: Model) -> list[str]:
    """The columns with levels, or with just two values."""
    return [column.name for column in model.inputs if column.levels or column.name in (model.two_valued or {})]


def _scale(model: Model) -> str:
    if model.scaling == "balanced" and 0 < len(names := categories(model)) < len(model.inputs):
        return f"balanced, so these each count as a third of a measurement: {listed(names, _MOST_NAMED)}"
    return "by each column's quartiles" if model.scaling == "robust" else ""


def _constant(model: Model) -> str:
    """Without noise, a column that reads constant is so."""
    spreads = dict(zip(model.columns, model.std, strict=True))
    names = [column.name for column in model.inputs if not any(spreads[name] for name in column.feature_names)]
    return listed(names, _MOST_NAMED) if model.has_noise else ""


def transforms(model: Model) -> str:
    return listed([f"{column.name} {_treatment(column)}" for column in model.inputs if column.transform], _MOST_NAMED)


def weights(model: Model) -> str:
    weighted = [f"{column.name} × {column.weight:g}" for column in model.inputs if column.weight != 1]
    return listed(weighted, _MOST_NAMED)


def averages_remark(model: Model) -> str:
    """What an average of a transformed column is. Empty if there is none."""
    functions = {column.transform.function for column in model.inputs if column.transform}
    rising = "A transformed column's average is taken after the transform and shown in the data's units"
    remarks = [f"{rising}, so it lies below the plain mean."] if functions & _FUNCTIONS.keys() else []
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

"""calculator.html: one offline page that labels a person whose values are typed in. It sends nothing anywhere."""

import base64
import hashlib
from typing import Any

import numpy as np

from skmeans_node.compute.labels import outlier_limits
from skmeans_node.content.numbers import figure
from skmeans_node.content.view import headline, private_because, value_name
from skmeans_node.features.feature import in_data_units
from skmeans_node.methods.registry import view_of
from skmeans_node.report.clusters import descriptions
from skmeans_node.report.html import TEMPLATES
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.model import SMALLEST_SHOWN, Input, Model
from skmeans_node.spec.transform import Transform

CALCULATOR_MARK = b"<footer>A calculator made by skmeans"
_ORDINARY = 3.0  # standard deviations from the mean, after any transform
_ORDINARY_IF_PLAIN = 6.0  # before it


def render_calculator(model: Model) -> str:
    view = view_of(model)
    if view.blank and not model.has_noise:
        raise SkmeansError(
            f"cluster {min(view.blank)} of this model has fewer than {SMALLEST_SHOWN} rows and no noise, so the page "
            "would hold those people's values; use a model with a lower k, or one with privacy blurred"
        )
    places = {name: at for at, name in enumerate(model.columns)}
    fields = [_field(model, column, places[column.feature_names[0]]) for column in model.inputs]
    titles = [model.cluster_title(at, "Cluster") for at in range(len(model.centers))]
    script = TEMPLATES.get_template("calculator.js").render()
    return TEMPLATES.get_template("calculator.html").render(
        title=model.title or "Which cluster?",
        made_from=f"{headline(view)} ({view.account.setting})",
        where=model.where,
        private_because=private_because(model),
        fields=fields,
        figures={
            "fields": fields,
            "titles": titles,
            "descriptions": descriptions(view),
            "centers": model.fitted_centers,
            "scale": model.scale,
            "gapValues": model.fitted_mean if model.fill == "mean" else None,
            "outlierLimits": outlier_limits(model).tolist(),
        },
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        job=model.attestation and model.attestation.job,
    )


def _field(model: Model, column: Input, at: int) -> dict[str, Any]:
    pair, transform = (model.two_valued or {}).get(column.name, []), column.transform or Transform()
    field = column.model_dump(include={"name", "levels", "unit", "label"}) | {"transform": transform.model_dump()}
    field |= {"choices": column.levels or list(map(value_name, pair)), "ordinary": None}
    if not (field["choices"] or column.period):
        mean, std = model.fitted_mean[at], model.std[at]
        low, middle, near, high = in_data_units(
            transform, mean + std * np.array([-_ORDINARY, 0, 1, _ORDINARY])
        ).tolist()
        # A transform can spread the values so that three standard deviations lie beyond all of them.
        plain_low, plain_high = _plain_range(model, column.name)
        ends = [max(low, plain_low), min(high, plain_high)]
        field |= {"ordinary": ends, "ordinaryText": [figure(end, abs(min(near, ends[1]) - middle)) for end in ends]}
    return field


def _plain_range(model: Model, name: str) -> tuple[float, float]:
    for each in model.profile.figures if model.profile else ():
        if each.column == name and (mean := each.mean[-1]) is not None and each.sd and (sd := each.sd[-1]):
            return mean - _ORDINARY_IF_PLAIN * sd, mean + _ORDINARY_IF_PLAIN * sd
    return -np.inf, np.inf

"""--apply, --refit and --against. A job carries a model whole, so that every site can check its signatures."""

import json
from functools import lru_cache
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationError

from skmeans_node import files
from skmeans_node.spec import limits
from skmeans_node.spec.model import Model, parsed_model
from skmeans_node.spec.option import EXISTING, SEALED, option
from skmeans_node.spec.wire import Message


def applicable_json(given: Any) -> str:
    """A model's JSON, from that text or its plain data, in one spelling. It raises ValueError for anything else."""
    try:
        return _applicable(given if isinstance(given, str) else json.dumps(given))
    except ValidationError as error:
        is_other = any(each["type"] == "missing" for each in error.errors())
        cause = "give the whole content of a model.json" if is_other else files.explain(error)
        raise ValueError(f"that is not a skmeans model: {cause}") from None
    except (TypeError, RecursionError, json.JSONDecodeError):
        raise ValueError("give the content of a model.json") from None


@lru_cache(maxsize=8)
def _applicable(text: str) -> str:
    if len(text := json.dumps(json.loads(text), separators=(",", ":"))) > limits.MAX_MODEL_BYTES:
        raise ValueError(f"a job takes a model of up to {limits.MAX_MODEL_BYTES:,} bytes; `predict` takes any")
    model = parsed_model(text)
    if model.description or model.applied:
        raise ValueError("that job made no model of its own")
    figures = (*model.fitted_centers, model.fitted_mean, model.std, model.scale, model.radii or ())
    if any(abs(each) > 1e3 * limits.MAX_MAGNITUDE for own in figures for each in own) or min(model.scale) < 1e-150:
        raise ValueError("the model holds a number that is out of range")
    if not _has_whole_lists(model):
        raise ValueError("the model's lists do not fit its clusters and columns")
    return text


def _has_whole_lists(model: Model) -> bool:
    """Those that only this job reads. It would fail on them after the sites had paid."""
    d, pairs = len(model.columns), [*(model.fences or {}).values(), *(model.two_valued or {}).values()]
    figures = model.profile.figures if model.profile else []
    by_cluster = (
        own for each in figures for own in (each.n, each.mean, each.noise, each.sd, each.q1, each.q3) if own is not None
    )
    return (
        d > 0
        and all(len(pair) == 2 for pair in pairs)
        and all(len(own) == d for own in model.center_noise or ())
        and all(0 <= at < d for own in model.unknown or () for at in own)
        and all(len(own) == len(model.centers) + 1 for own in by_cluster)
    )


ModelJson = Annotated[str, BeforeValidator(applicable_json)]


class ApplyOptions(Message):
    apply: ModelJson | None = option(
        None,
        "Apply a model",
        EXISTING,
        "model",
        "Labels the rows by this model's own transforms, scales and centres, and compares them with the model's rows. "
        "Every site of the job gets the whole model.",
        "MODEL",
        never_with=(SEALED,),
        is_binding=True,
    )
    refit: bool = option(
        False,
        "Also cluster afresh",
        EXISTING,
        "flag",
        "With a model to apply, also clusters the rows afresh, and gives the agreement of the two.",
        never_with=(SEALED,),
    )
    against: ModelJson | None = option(
        None,
        "Compare with a second model",
        EXISTING,
        "model",
        "With a model to apply, also labels the rows by this one, and gives the agreement of the two.",
        "MODEL",
        never_with=(SEALED,),
    )

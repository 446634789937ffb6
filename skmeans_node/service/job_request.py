"""A job as the HTTP API takes it: the fields of `JobSpec` as JSON, with `k` for its range and plain starting centres.

So a new option needs nothing here. No value is ever taken for a path, since it would be one on the node's machine.
"""

import struct
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from skmeans_node.service.errors import OptionError
from skmeans_node.service.launch.options import checked_spec
from skmeans_node.spec.job import Centers, JobSpec

_RANGE = ("k_min", "k_max")


class PlainCenters(BaseModel):
    """Centres in the data's units, each with a number for every column."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    columns: list[str]
    centers: list[list[float]]


def request_of(spec: JobSpec) -> dict[str, Any]:
    """Options that were not given stay out, so that a node of an earlier release knows all that it is sent."""
    centers = {name: _plain(value) for name, value in spec if isinstance(value, Centers)}
    options = spec.model_dump(mode="json", exclude_unset=True, exclude={*_RANGE, *centers})
    return {"k": f"{spec.k_min}..{spec.k_max}", **options, **centers}


def spec_of(request: Mapping[str, Any]) -> JobSpec:
    given = {name: value for name, value in request.items() if value is not None}
    for name in given.keys() - _option_names():
        raise OptionError(f"{name}: there is no such option", {name: "there is no such option"})
    for name in given.keys() & _centers_fields():
        given[name] = _packed(name, given[name])
    return checked_spec(given.pop("k", None), given)


def _option_names() -> set[str]:
    return {"k", *JobSpec.model_fields} - set(_RANGE)


def request_schema(reference: str) -> dict[str, Any]:
    """As JSON Schema, with what it refers to under `$defs`. `reference` is the template of such a reference."""
    schema = JobSpec.model_json_schema(ref_template=reference)
    k = {"type": ["integer", "string"], "description": 'The number of clusters, or a range such as "2..10".'}
    options = {name: each for name, each in schema["properties"].items() if name not in _RANGE}
    definitions = schema["$defs"] | {"Centers": PlainCenters.model_json_schema()}
    return schema | {
        "title": "JobRequest",
        "properties": {"k": k, **options},
        "required": ["dataset"],
        "$defs": definitions,
    }


def _centers_fields() -> set[str]:
    return {name for name, field in JobSpec.model_fields.items() if field.annotation == Centers | None}


def _plain(centers: Centers) -> dict[str, Any]:
    return {
        "columns": centers.columns,
        "centers": list(struct.iter_unpack(f"<{len(centers.columns)}d", centers.values)),
    }


def _packed(name: str, given: object) -> Centers:
    try:
        plain = PlainCenters.model_validate(given)
        row = struct.Struct(f"<{len(plain.columns)}d")
        return Centers(columns=plain.columns, values=b"".join(row.pack(*center) for center in plain.centers))
    except (ValidationError, struct.error):
        cause = 'give {"columns": [...], "centers": [[...], ...]}, with a number for each column of each centre'
        raise OptionError(f"{name}: {cause}", {name: cause}) from None

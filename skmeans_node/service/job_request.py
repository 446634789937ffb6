"""A job as the HTTP API takes it: the fields of `JobSpec` as JSON, with `k` for its range and plain starting centres.

So a new option needs nothing here. No value is ever taken for a path, since it would be one on the node's machine.
"""

from collections.abc import Mapping
from typing import Any

from skmeans_node.service.centers import PlainCenters, packed_centers
from skmeans_node.service.errors import OptionError
from skmeans_node.service.options import checked_spec
from skmeans_node.spec.job import K_FIELDS, OPTION_NAMES, Centers, JobSpec


def spec_of(request: Mapping[str, Any]) -> JobSpec:
    given = {name: value for name, value in request.items() if value is not None}
    for name in given.keys() - OPTION_NAMES:
        raise OptionError(f"{name}: there is no such option", {name: "there is no such option"})
    for name in given.keys() & _centers_fields():
        given[name] = packed_centers(name, given[name])
    return checked_spec(given.pop("k", None), given)


def request_schema(reference: str) -> dict[str, Any]:
    """As JSON Schema, with what it refers to under `$defs`. `reference` is the template of such a reference."""
    schema = JobSpec.model_json_schema(ref_template=reference)
    k = {
        "type": ["integer", "string"],
        "description": 'The number of clusters, a range such as "2..10", or a list such as "4,6,8".',
    }
    options = {name: each for name, each in schema["properties"].items() if name not in K_FIELDS}
    definitions = schema["$defs"] | {"Centers": PlainCenters.model_json_schema()}
    return schema | {
        "title": "JobRequest",
        "properties": {"k": k, **options},
        "required": ["dataset"],
        "$defs": definitions,
    }


def _centers_fields() -> set[str]:
    return {name for name, field in JobSpec.model_fields.items() if field.annotation == Centers | None}

"""Job options, as the command line, Python and the HTTP API take them, to a checked `JobSpec`.

Only `make_spec` opens files. Over HTTP no value is taken for a path, since it would be one on the node's machine.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from pydantic import ValidationError

from skmeans_node.analyses.applied.options import applicable_json
from skmeans_node.analyses.registry import ANALYSES
from skmeans_node.report.study import read_study
from skmeans_node.service.centers import PlainCenters, earlier_model, model_json, packed_centers, starting_options
from skmeans_node.service.errors import OptionError
from skmeans_node.spec.errors import OptionConflict, SkmeansError
from skmeans_node.spec.job import (
    K_FIELDS,
    JobSpec,
    implied_options,
    job_options,
    options_from,
)
from skmeans_node.spec.limits import MAX_K
from skmeans_node.spec.model import parsed_model
from skmeans_node.spec.option import Entry
from skmeans_node.spec.transform import as_assignments
from skmeans_node.spec.wire import Message
from skmeans_node.tables.names import column_key

K = int | Iterable[int] | str | None

# By pydantic's types of error, whose own texts speak to programmers.
_CAUSES = {
    **dict.fromkeys(("int_parsing", "int_type", "int_from_float", "int_parsing_size"), "give a whole number"),
    **dict.fromkeys(("float_parsing", "float_type", "finite_number"), "give a number, such as 0.5"),
    **dict.fromkeys(("bool_parsing", "bool_type"), "give true or false"),
    "greater_than": "give a number above {gt}",
    "greater_than_equal": "give {ge} or more",
    "less_than": "give a number below {lt}",
    "less_than_equal": "give {le} or less",
    "too_short": "name at least {min_length}",
    "too_long": "name at most {max_length}",
    "string_too_long": "use at most {max_length} characters",
    "string_type": "give a text",
    "string_pattern_mismatch": "it holds a character that is not allowed",
    "list_type": "give a list",
    "dict_type": "give a JSON object",
    "json_invalid": "that is not valid JSON",
    "literal_error": "choose {expected}",
    "missing": "it is needed",
    "extra_forbidden": "there is no such option",
    "value_error": "{error}",
}

JobOptions = dict[str, Any]  # by the names that `job_options` gives, and `study`


def make_spec(dataset: str | None, k: K, options: JobOptions) -> JobSpec:
    """An option that is None, or that a command was not given, takes its value from the study or else its default."""
    asked = {"dataset": dataset, "k": k, **options}
    given: dict[str, Any] = {name: value for name, value in asked.items() if not _is_unset(value)}
    saved = _still_applying(read_study(given.pop("study", None)).chosen, given)
    if "init" in given:
        given = _with_start(given)
    elif "init" in saved:
        saved = _with_start(saved)
    from_study, given = saved.keys() - given.keys(), saved | given
    if "dataset" not in given:
        raise SkmeansError("name the dataset to use, or a study that does with --study", option="dataset")
    for name in given.keys() & _named("columns"):
        try:
            given[name] = [given[name]] if isinstance(given[name], str) else list(given[name])
        except TypeError:
            raise SkmeansError(f"{name}: give a list of the columns' names", option=name) from None
    if "like" in given:
        given["like"] = earlier_model(given["like"])
    for name in given.keys() & _named("model"):
        given[name] = model_json(name, given[name])
    try:
        flags = {name: option.flag for name, option in job_options().items()}
        return _checked_spec(given.pop("k", None), given, lambda name: flags.get(name, name))
    except OptionError as error:
        if at_fault := sorted(from_study & error.fields.keys()):
            raise OptionError(f"{error} (the study sets {at_fault[0]})", error.fields) from None
        raise


def _still_applying(saved: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A study's options, less those that serve a kind of job which the command has turned away from.

    What decides the rows, the clusters or their protection is never dropped, so a conflict there is an error.
    """
    deciding = {**implied_options(given), **given}
    if "against" not in given:
        deciding.setdefault("refit", saved.get("refit"))
    dropped = {
        name for name, option in job_options().items() if option.is_ruled_out(deciding) and not option.is_binding
    }
    if not given.get("describe") and given.keys() & {"k", "init"}:
        dropped.add("describe")
    if "init" in given:
        dropped |= {"k", "starts"}
    for either in ({"cohort", "sites"}, {"refit", "against"}):
        if given.keys() & either:
            dropped |= either
    if "mode" in implied_options(given):
        dropped.add("mode")
    return {name: value for name, value in saved.items() if name not in dropped}


def _with_start(options: dict[str, Any]) -> dict[str, Any]:
    """With the centres that `init` names and, from a model, how it prepared each column for which none is named."""
    start = starting_options(options["init"])
    if isinstance(options.get("columns"), list | tuple):
        wanted = {column_key(str(name)) for name in options["columns"]}
        if unnamed := [name for name in start.get("columns", ()) if column_key(name) not in wanted]:
            raise SkmeansError(
                f"the model of --init has the column '{unnamed[0]}', which --columns leaves out", option="columns"
            )
    merged = start | options | {"init": start["init"]}
    for name in start.keys() & options.keys() & {"transform", "weight"}:
        if isinstance(named := as_assignments(options[name]), Sequence):
            columns = set(map(_column_of, named))
            merged[name] = [*(text for text in start[name] if _column_of(text) not in columns), *named]
    return merged


def _column_of(assignment: object) -> str:
    return column_key(str(assignment).rpartition("=")[0])


def _is_unset(value: object) -> bool:
    """click gives () for an option that may be repeated."""
    return value is None or (isinstance(value, tuple) and not value)


def spec_of(request: Mapping[str, Any]) -> JobSpec:
    """From the JSON of the HTTP API, which has `k` for its range and plain starting centres."""
    given = {name: value for name, value in request.items() if value is not None}
    for name in given.keys() - {"dataset", *job_options()}:
        raise OptionError(f"{name}: there is no such option", {name: "there is no such option"})
    for name in given.keys() & _named("centers"):
        given[name] = packed_centers(name, given[name])
    return _checked_spec(given.pop("k", None), given)


def request_schema(reference: str) -> dict[str, Any]:
    """That JSON as JSON Schema, with what it refers to under `$defs`. `reference` is the template of a reference."""
    models: list[type[Message]] = [JobSpec, *(each.Options for each in ANALYSES)]
    schemas = [model.model_json_schema(ref_template=reference) for model in models]
    types = {name: each for schema in schemas for name, each in schema["properties"].items()}
    types["k"] = {"type": ["integer", "string"]}
    types |= {name: {"type": ["object", "string"]} for name in _named("model")}
    options = {
        name: types[name] | {"title": each.label, "description": each.help} for name, each in job_options().items()
    }
    definitions = {name: each for schema in schemas for name, each in schema.get("$defs", {}).items()}
    return {
        "title": "JobRequest",
        "type": "object",
        "properties": {"dataset": types["dataset"], **options},
        "required": ["dataset"],
        "additionalProperties": False,
        "$defs": definitions | {"Centers": PlainCenters.model_json_schema()},
    }


def _named(kind: Entry) -> set[str]:
    return {name for name, option in job_options().items() if option.kind == kind}


def _checked_spec(k: K, given: dict[str, Any], spell: Callable[[str], str] = str) -> JobSpec:
    """From values that name no file. `spell` gives an option's name as the caller writes it."""
    implied = implied_options(given)
    if "apply" in given or given.get("refit") or "against" in given:
        implied |= _decided_by_model(given if k is None else given | {"k": k}, spell)
        k = implied.pop("k")
    if k is None and given.get("describe"):
        k = 1
    if k is None and (centers := given.get("init")):
        k = len(centers.values) // (8 * len(centers.columns))
    try:
        spec = JobSpec.model_validate(_k_fields(k) | implied | given, strict=False)
    except ValidationError as error:
        raise _option_error(error, spell) from None
    spec.model_fields_set.difference_update(implied)  # nobody chose those
    return spec


def _decided_by_model(given: Mapping[str, Any], spell: Callable[[str], str]) -> dict[str, Any]:
    def fault(name: str, cause: str) -> OptionError:
        return OptionError(f"{spell(name)}: {cause}", {name: cause})

    if "apply" not in given:
        raise fault("against" if "against" in given else "refit", "it needs a model to apply")
    for name, option in job_options().items():
        if name in given and given[name] not in (False, []) and option.is_ruled_out(given):
            if option.with_model == "refused":
                raise fault(name, "a model that is applied keeps its own clusters, columns and scales; leave this out")
            if option.with_model == "refit":
                raise fault(name, "applying a model has no iterations, so this goes only with a refit")
    try:
        return options_from(parsed_model(applicable_json(given["apply"])), is_refitted=bool(given.get("refit")))
    except ValueError as error:
        raise fault("apply", str(error)) from None


def _option_error(error: ValidationError, spell: Callable[[str], str]) -> OptionError:
    faults, told = dict[str, str](), []
    for problem in error.errors(include_input=False):
        if isinstance(raised := problem.get("ctx", {}).get("error"), OptionConflict):
            faults[raised.option] = str(raised)
            told.append(str(raised))
        elif (name := "k" if problem["loc"][0] in K_FIELDS else str(problem["loc"][0])) not in faults:
            faults[name] = plain_cause(problem)
            told.append(f"{spell(name)}: {faults[name]}")
    return OptionError("; ".join(told), faults)


def plain_cause(problem: Mapping[str, Any]) -> str:
    """For one of pydantic's errors."""
    kind, context = problem["type"], problem.get("ctx", {})
    if kind == "too_long" and context["field_type"] == "Value":  # a text that a validator has passed
        kind = "string_too_long"
    shown = {key: f"{each:,.10g}" if isinstance(each, int | float) else each for key, each in context.items()}
    return _CAUSES.get(kind, "that is not a value that it takes").format_map(shown)


def _k_fields(k: K) -> dict[str, Any]:
    if isinstance(k, range) and k.step == 1 and k:
        k = f"{k[0]}..{k[-1]}"
    text = ",".join(map(str, islice(k, MAX_K + 1))) if isinstance(k, Iterable) and not isinstance(k, str) else str(k)
    if match := re.fullmatch(r"\s*(-?\d{1,9})\s*(?:\.\.\s*(\d{1,9})\s*)?", text):
        return {"k_min": int(match[1]), "k_max": int(match[2] or match[1])}
    if re.fullmatch(r"\s*\d{1,9}\s*(,\s*\d{1,9}\s*)+", text):
        ks = sorted(set(map(int, text.split(","))))
        return {"k_min": ks[0], "k_max": ks[-1], "k_values": ks if len(ks) <= ks[-1] - ks[0] else None}
    raise OptionError(
        "give the number of clusters as k, such as -k 4, or several to choose from, such as -k 2..10 or -k 4,6,8",
        {"k": "give a number, such as 4, or several to choose from, such as 2..10 or 4,6,8"},
    )

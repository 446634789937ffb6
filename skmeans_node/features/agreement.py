"""Which columns a job uses, with which units, transforms and weights. Every site works it out from the same offers.

An offer is signed. It holds names and declared levels, never a value, nor which columns are blank.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from skmeans_node.features.columns import Layout, listed_columns, require_as_modelled
from skmeans_node.features.where import column_of
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, Refusal
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Input, Model, parsed_model
from skmeans_node.spec.transform import Transform, parse_transform, parse_weight
from skmeans_node.spec.where import parse_where
from skmeans_node.spec.wire import Message, Text
from skmeans_node.tables.column import Column, named_as, require_no_suspects
from skmeans_node.tables.names import (
    column_key,
    key_of,
    level_key,
    reading_option_text,
    stem_of,
    toml_key,
    unit_in_header,
    unit_key,
)

_LIKE_AN_ID = "it looks like an id; name it in --id to label the rows with it, or in --columns to cluster on it"
_LIKE_CODES = "it looks like a code, such as a postcode; name it in --columns to cluster on it"


class Offer(Message):
    usable: Annotated[list[Input], Field(max_length=limits.MAX_FEATURES)]
    text: list[Text] = Field(default_factory=list)
    row_numbers: list[Text] = Field(default_factory=list)
    identifiers: list[Text] = Field(default_factory=list)
    dates: list[Text] = Field(default_factory=list)
    codes: list[Text] = Field(default_factory=list)
    beside: Annotated[list[Input], Field(max_length=limits.MAX_FEATURES)] = Field(default_factory=list)
    filtered: list[Input] = Field(default_factory=list, exclude_if=lambda filtered: not filtered)  # with their units
    min_sites: int = 1  # that must have values in a column before this site lets its totals be opened
    repeated_ids: bool = False  # the steward accepts several rows for one person


def input_of(column: Column) -> Input:
    return Input(name=column.name, levels=list(column.levels), unit=column.unit, label=column.label)


def make_offer(
    columns: Sequence[Column],
    declared: bool,
    asked: Sequence[str] | None,
    min_sites: int = 1,
    *,
    repeated_ids: bool = False,
) -> Offer:
    if asked is not None:
        by_key = {column_key(column.name): column for column in columns}
        if lacking := [name for name in asked if column_key(name) not in by_key]:
            raise Refusal(f"it does not offer {listed_columns(lacking)}", rule="columns")
        columns = [by_key[key] for key in dict.fromkeys(map(column_key, asked))]
    chosen = declared or asked is not None
    usable = [column for column in columns if chosen or not (column.is_text or column.is_row_number)]
    usable = [column for column in usable if asked is not None or column.is_measurement]
    if sum(len(column.levels) or 1 for column in usable) > limits.MAX_FEATURES:
        raise Refusal(
            f"it has more than {limits.MAX_FEATURES:,} columns and levels; choose some with --columns", option="columns"
        )
    require_no_suspects(usable)
    for column in usable:
        if problem := column.job_problem:
            raise problem
    return Offer(
        usable=list(map(input_of, usable)),
        text=[column.name for column in columns if column.is_text and not chosen],
        row_numbers=[column.name for column in columns if column.is_row_number and not chosen],
        identifiers=[column.name for column in columns if column.is_identifier and asked is None],
        dates=[column.name for column in columns if column.no_quantity == "dates" and asked is None],
        codes=[column.name for column in columns if column.no_quantity == "codes" and asked is None],
        min_sites=min_sites,
        repeated_ids=repeated_ids,
    )


def columns_beside(spec: JobSpec) -> list[str]:
    """Those that only the analyses read. One that --columns names too is clustered, and so gets no test."""
    clustered = set(map(column_key, spec.columns or ()))
    return [name for name in spec.further_columns if column_key(name) not in clustered]


def offer_beside(
    columns: Sequence[Column],
    names: Sequence[str],
    offer_of: Callable[[list[Column]], Offer],
    held_out: Sequence[str] | None = None,
    filtered: Sequence[Input] = (),
) -> Offer:
    """An offer with the named columns beside it. It lacks those that are `held_out`, which by default they all are."""
    beside = make_offer(columns, True, names).usable
    keys = set(map(column_key, names if held_out is None else held_out))
    taken = {column.name for column in beside if column_key(column.name) in keys}
    offer = offer_of([column for column in columns if column.name not in taken])
    return offer.model_copy(update={"beside": beside, "filtered": list(filtered)})


def filtered_inputs(spec: JobSpec, columns: Sequence[Column]) -> list[Input]:
    """The columns of --where, as that names them. Under dp, a unit that one cell could decide is not told."""
    filtered = []
    for condition in parse_where(spec.where):
        if column := column_of(condition.column, columns):
            is_told = not (column.is_unit_from_cells and spec.is_paid_from_budget)
            filtered.append(Input(name=condition.column, unit=column.unit if is_told else None))
    return filtered


def columns_read(spec: JobSpec, columns: Sequence[Column]) -> list[Column]:
    """Those of a table whose values a job would use: to cluster, to profile or to filter."""
    columns = named_as(columns, spec.named_columns)
    filtered = filter(None, (column_of(condition.column, columns) for condition in parse_where(spec.where)))
    keys = set(map(column_key, [*spec.named_columns, *(column.name for column in filtered)]))
    return [each for each in columns if column_key(each.name) in keys or (spec.columns is None and each.is_measurement)]


def agree(offers: Sequence[Offer], sites: Sequence[str]) -> Layout:
    """The columns that all sites offer. A difference ends the job rather than quietly changing it."""
    for filtered in zip(*(offer.filtered for offer in offers), strict=False):
        _require_one_unit(filtered, sites)
    text = {column_key(name): name for offer in reversed(offers) for name in offer.text}
    left_out = dict.fromkeys(text.values(), "it holds text, and no categories are declared for it")
    numbering = {column_key(name): name for offer in reversed(offers) for name in offer.row_numbers}
    left_out |= dict.fromkeys(numbering.values(), "it numbers the rows; name it in --columns to use it")
    ids = {column_key(name): name for offer in reversed(offers) for name in offer.identifiers}
    left_out |= dict.fromkeys((numbering.get(key, name) for key, name in ids.items()), _LIKE_AN_ID)

    for offer in offers:
        left_out |= dict.fromkeys(offer.codes, _LIKE_CODES) | dict.fromkeys(offer.dates, "it holds dates")
    left_out = dict({column_key(name): (name, reason) for name, reason in left_out.items()}.values())
    unused = set(map(column_key, left_out))
    offered = [{column_key(column.name): column for column in offer.usable} for offer in offers]
    inputs = []
    for key in dict.fromkeys(key for columns in offered for key in columns):
        if key in unused:
            continue
        first = next(columns[key] for columns in offered if key in columns)
        if lacking := [site for site, columns in zip(sites, offered, strict=True) if key not in columns]:
            raise JobError(
                f"the column '{first.name}' is missing at {', '.join(lacking)}; "
                "rename it there, or name the columns to use with --columns",
                option="columns",
            )
        levels = set(map(level_key, first.levels))
        for site, columns in zip(sites, offered, strict=True):
            if set(map(level_key, columns[key].levels)) != levels:
                raise JobError(
                    f"{site} and {sites[0]} declare different categories for '{first.name}'", option="columns"
                )
        inputs.append(_with_agreed_unit([columns[key] for columns in offered], sites))
    if not inputs:
        raise JobError(
            "there is no numeric column to cluster; declare the categories of the text columns", option="columns"
        )
    text_elsewhere = [name for key, name in text.items() if any(key in columns for columns in offered)]
    min_sites, repeated_ids = max(offer.min_sites for offer in offers), any(offer.repeated_ids for offer in offers)
    beside = agree([Offer(usable=offer.beside) for offer in offers], sites).inputs if offers[0].beside else []
    clustered = {column_key(column.name) for column in inputs}
    beside = [column for column in beside if column_key(column.name) not in clustered]
    return Layout(inputs, left_out, min_sites, text_elsewhere, repeated_ids, beside)


def _require_one_unit(filtered: Sequence[Input], sites: Sequence[str]) -> None:
    """Or the same threshold would pick other rows at each site, or than the filter says."""
    name = filtered[0].name
    named = unit_in_header(name)
    stem = stem_of(name) if named else name
    unit = _with_agreed_unit([each.model_copy(update={"name": stem}) for each in filtered], sites, "where").unit
    if named and unit and unit_key(named) != unit_key(unit):
        raise JobError(f"--where names '{name}', but the sites have '{stem}' in {unit}", option="where")


def _with_agreed_unit(offered: Sequence[Input], sites: Sequence[str], option: str = "columns") -> Input:
    """The first site's, with a unit and a label from any. A site that states no unit is taken to use the others'."""
    stated = [(site, column.unit) for site, column in zip(sites, offered, strict=True) if column.unit]
    first_site, first_unit = stated[0] if stated else (None, None)
    for site, unit in stated:
        if unit_key(unit) != unit_key(first_unit or ""):
            name = offered[0].name
            raise JobError(
                f"the column '{name}' is in {first_unit} at {first_site}, but in {unit} at {site}; convert it at one "
                f"of them with multiply = {{ {toml_key(name)} = FACTOR }} "
                f"({reading_option_text('multiply', name, 'FACTOR', site)}), where the factor is 1 if the two units "
                "are the same",
                option=option,
            )
    label = next((column.label for column in offered if column.label), None)
    return offered[0].model_copy(update={"unit": first_unit, "label": label})


def prepared(layout: Layout, spec: JobSpec) -> Layout:
    """Put the job's --transform and --weight on the columns that the sites agreed, or else those of its model."""
    if model := spec.applied_model:
        return _as_modelled(layout, spec, model)
    changes: dict[str, dict[str, Any]] = {column_key(column.name): {} for column in layout.inputs}
    categorical = {column_key(column.name) for column in layout.inputs if column.levels}
    asked: list[tuple[str, str, Any]] = [("transform", *parse_transform(text)) for text in spec.transform]
    asked += [("weight", *parse_weight(text)) for text in spec.weight]
    for option, name, value in asked:
        if (own := changes.get(column_key(name))) is None:
            reasons = [reason for left, reason in layout.left_out.items() if column_key(left) == column_key(name)]
            cause = f"is left out: {reasons[0]}" if reasons else "is not among the columns that are clustered"
            raise JobError(f"--{option} names '{name}', which {cause}", option=option)
        if option == "transform" and column_key(name) in categorical:
            raise JobError(f"--transform takes numbers, and '{name}' holds categories", option="transform")
        own[option] = _combined(name, own[option], value) if option in own else value
    plain = layout.plain.inputs
    return replace(layout, inputs=[column.model_copy(update=changes[column_key(column.name)]) for column in plain])


def _as_modelled(layout: Layout, spec: JobSpec, model: Model) -> Layout:
    """A clip keeps the model's limits, so its percentiles are not looked for again."""
    agreed = {column_key(column.name): column for column in layout.summarised.inputs}
    for wanted in modelled_inputs(spec):
        own = agreed[column_key(wanted.name)]
        require_as_modelled(wanted, own.levels, own.unit)
    inputs = []
    for wanted in model.inputs:
        transform = wanted.transform and wanted.transform.model_copy(update={"percentiles": None})
        taken = {"levels": wanted.levels, "weight": wanted.weight, "transform": transform}
        inputs.append(agreed[column_key(wanted.name)].model_copy(update=taken))
    return replace(layout, inputs=inputs)


def models_of(spec: JobSpec) -> list[Model]:
    """Those that the job applies. One may call a column `age` and the other `age (years)`; the first decides."""
    models = list(map(parsed_model, spec.model_texts))
    names = {key_of(column.name): column.name for model in models[:1] for column in model.inputs}
    for at, model in enumerate(models[1:], 1):
        inputs = [each.model_copy(update={"name": names.get(key_of(each.name), each.name)}) for each in model.inputs]
        if len({each.name for each in inputs}) == len(inputs):
            models[at] = model.model_copy(update={"inputs": inputs})
    return models


def modelled_inputs(spec: JobSpec) -> list[Input]:
    return [column for model in models_of(spec) for column in model.inputs]


def _combined(name: str, first: Any, second: Any) -> Transform:
    """Percentiles are the same before and after a rising function, so the order of the two does not matter."""
    if isinstance(first, Transform) and first.period is None and second.period is None:
        for clip, other in ((first, second), (second, first)):
            if clip.function is None and other.percentiles is None:
                return Transform(function=other.function, percentiles=clip.percentiles)
    raise JobError(
        f"'{name}' takes one weight, and one transform or else clip with one of log, log1p, sqrt and asinh",
        option="transform",
    )

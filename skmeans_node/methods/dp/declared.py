"""The columns of a job and their bounds, from what the stewards declared and from nothing in the rows.

A column takes part if it has bounds or categories. Whether it looks like text, is blank or counts the rows
plays no part, since one row could tip any of those.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from skmeans_node.arrays import Floats
from skmeans_node.features.agreement import Offer, agree, make_offer, offer_beside, prepared
from skmeans_node.features.columns import Layout
from skmeans_node.features.feature import forward, takes, why_not
from skmeans_node.spec.errors import JobError, Refusal, TableError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Input
from skmeans_node.spec.policy import EVERY_COLUMN, Bounds, check_range
from skmeans_node.spec.transform import Transform
from skmeans_node.spec.wire import Message, Text
from skmeans_node.tables.cells.meanings import looks_like_code
from skmeans_node.tables.column import Column
from skmeans_node.tables.names import column_key, looks_like_id

_HOW = "set bounds in site.toml, or --bounds COLUMN=LOW:HIGH"


class Range(Message):
    name: Text
    low: float
    high: float

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_range(self.low, self.high)
        return self


class Declaration(Message):
    offer: Offer
    ranges: list[Range]
    unbounded: list[Text]
    rho: Annotated[float, Field(ge=1e-12)]  # what this site's OpenDP makes of the job's ε and δ


@dataclass(frozen=True)
class Domain:
    layout: Layout
    low: Floats  # (d,); the mark of a category goes from 0 to 1
    high: Floats
    rho: float
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # as declared, the profile columns too

    def confine(self, points: Floats) -> Floats:
        """The nearest points (n, d) that a mean of rows can be: within bounds, with shares that add up to 1."""
        confined = np.clip(points, self.low, self.high)
        for column, block in zip(self.layout.inputs, self.layout.blocks, strict=True):
            if column.levels:
                shares = points[:, block]
                surplus = (np.cumsum(-np.sort(-shares, axis=1), axis=1) - 1) / np.arange(1, len(block) + 1)
                confined[:, block] = np.clip(shares - surplus.max(axis=1, keepdims=True), 0.0, 1.0)
        return confined


def require_takes_bounds(transform: Transform, name: str, low: float) -> None:
    if not takes(transform, low):
        raise JobError(f"the bounds of '{name}' start at {low:g}: {why_not(transform, name, low)}", option="transform")


def prepared_domain(declared: Domain, spec: JobSpec) -> Domain:
    """With the job's transforms and weights. A value is cut to its bounds first, so none can make a transform fail."""
    inputs, ends = [], []
    for column, block in zip(prepared(declared.layout, spec).inputs, declared.layout.blocks, strict=True):
        low, high, transform = float(declared.low[block[0]]), float(declared.high[block[0]]), column.transform
        if column.period:
            low, high = -1.0, 1.0
        elif transform is not None:
            require_takes_bounds(transform, column.name, low)
            low, high = np.clip([low, high], transform.low, transform.high).tolist()  # a model's own limits
            if low == high:
                raise JobError(f"the bounds of '{column.name}' lie beyond the model's limits for it", option="apply")
            column = column.model_copy(update={"transform": transform.model_copy(update={"low": low, "high": high})})
            low, high = forward(transform, np.array([low, high])).tolist()
        inputs.append(column)
        ends += [(low, high)] * len(column.feature_names)
    layout = replace(declared.layout, inputs=inputs)
    lows, highs = layout.computed(np.array(ends).T)
    return replace(declared, layout=layout, low=lows, high=highs)


def declare(
    columns: Sequence[Column],
    are_listed: bool,
    bounds: Bounds,
    asked: Sequence[str] | None,
    rho: float,
    *,
    repeated_ids: bool = False,
    beside: Sequence[str] = (),
    filtered: Sequence[Input] = (),
) -> Declaration:
    by_key = {column_key(name): pair for name, pair in bounds.items()}
    present = {column_key(column.name) for column in columns}
    if unknown := [name for name in bounds if name != EVERY_COLUMN and column_key(name) not in present]:
        raise Refusal(f"it declares bounds for '{unknown[0]}', which is not one of its columns", rule="bounds")
    wanted = present if asked is None else set(map(column_key, [*asked, *beside]))
    usable, ranges, unbounded = [], [], []
    for column in (column for column in columns if column_key(column.name) in wanted):
        if column.levels:
            usable.append(column)
        elif pair := by_key.get(column_key(column.name), by_key.get(EVERY_COLUMN)):
            is_unnamed = column_key(column.name) not in by_key  # its name alone then says what it holds
            is_id, is_code = looks_like_id(column.name) and is_unnamed, looks_like_code(column.name) and is_unnamed
            usable.append(replace(column, is_identifier=is_id, no_quantity="codes" if is_code else None))
            ranges.append(Range(name=column.name, low=pair[0], high=pair[1]))
        else:
            unbounded.append(column.name)
    if named := [name for name in unbounded if column_key(name) in map(column_key, beside)]:
        raise Refusal(f"privacy dp needs declared bounds, and '{named[0]}' has none; {_HOW}", rule="bounds")
    if unbounded and (are_listed or asked is not None or not usable):
        raise Refusal(f"privacy dp needs declared bounds, and '{unbounded[0]}' has none; {_HOW}", rule="bounds")
    try:
        offer = offer_beside(
            usable, beside, lambda rest: make_offer(rest, True, asked, repeated_ids=repeated_ids), filtered=filtered
        )
        for column in usable:
            if column.is_unit_from_cells:  # it would go to the other sites, and one row can decide it
                raise TableError(f"under dp, the unit of '{column.name}' must be declared under units (--units)")
    except TableError as error:
        detail = str(error)
        if EVERY_COLUMN in bounds and asked is None:
            detail += f". Bounds for '{EVERY_COLUMN}' take in text columns too; name the columns to use with --columns"
        raise TableError(
            detail, kind=error.kind
        ) from None  # peers do not even hear which column, or what is wrong with it
    return Declaration(offer=offer, ranges=ranges, unbounded=unbounded, rho=rho)


def agree_on(declarations: Sequence[Declaration], sites: Sequence[str]) -> Domain:
    ranges = [{column_key(each.name): each for each in declared.ranges} for declared in declarations]
    for site, declared in zip(sites, declarations, strict=True):
        for name in declared.unbounded:
            if any(column_key(name) in of_site for of_site in ranges):
                raise JobError(
                    f"{site} declares no bounds for '{name}', and another site does; {_HOW}", option="columns"
                )
    layout = agree([declared.offer for declared in declarations], sites)
    unbounded = {column_key(name): name for declared in reversed(declarations) for name in declared.unbounded}
    layout = layout.without(unbounded.values(), "no bounds or categories are declared for it")

    agreed = {}
    for column in layout.summarised.inputs:
        if column.levels:
            continue
        found = [of_site.get(column_key(column.name)) for of_site in ranges]
        for site, each in zip(sites, found, strict=True):
            if each is None or found[0] is None or (each.low, each.high) != (found[0].low, found[0].high):
                raise JobError(f"{site} and {sites[0]} declare different bounds for '{column.name}'", option="columns")
            agreed[column.name] = each.low, each.high
    low, high = np.ascontiguousarray(np.array([agreed.get(name, (0.0, 1.0)) for name in layout.names]).T)
    return Domain(layout, low, high, min(declared.rho for declared in declarations), agreed)

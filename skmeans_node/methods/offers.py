"""What a site says of a dataset before any job, and where the sites' offers do not fit together.

An offer holds settings and the names of columns. It holds no value and no count, so asking for it costs nothing.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from skmeans_node.features.agreement import modelled_inputs, prepared
from skmeans_node.features.columns import Layout, require_as_modelled
from skmeans_node.features.where import condition_test
from skmeans_node.spec.errors import JobError, Refusal
from skmeans_node.spec.fields import Mode, Privacy
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Input
from skmeans_node.spec.policy import EVERY_COLUMN
from skmeans_node.spec.transform import parse_transform, parse_weight
from skmeans_node.spec.where import parse_where
from skmeans_node.spec.wire import Message, Name, Text
from skmeans_node.tables.names import first_few, key_of, level_key, unit_key

Aspect = Literal["offered", "levels", "unit", "bounds"]
Range = Annotated[list[float], Field(min_length=2, max_length=2)]


def may_filter(filters: Iterable[str], name: str) -> bool:
    return not {EVERY_COLUMN, key_of(name)}.isdisjoint(map(key_of, filters))


class OfferedColumn(Message):
    name: Text
    levels: list[Text] | None  # empty for numbers; None where only the unread table can tell
    unit: Text | None = None
    bounds: Range | None = None
    is_default: bool = True  # a job that names no columns takes it; it leaves out text and ids


class DatasetOffer(Message):
    name: Name
    dealer: bool
    is_collection: bool = False
    privacy: list[Privacy]
    modes: list[Mode]
    approval: Literal["automatic", "manual"]
    may_submit: bool  # the site that asked
    columns: list[OfferedColumn]
    is_listed: bool  # by the steward, under `columns`
    is_complete: bool  # else they are not listed and the table was not read, so it may have more
    may_have_labels: bool = False  # which can make categories of the others
    id_columns: list[Text] = Field(default_factory=list)  # which are never offered
    filters: list[Text] = Field(default_factory=list)  # the columns that --where may name; "*" is all
    other_bounds: Range | None = None  # for columns that it does not list

    @cached_property
    def by_key(self) -> dict[str, OfferedColumn]:
        return {key_of(column.name): column for column in self.columns}

    def column(self, name: str) -> OfferedColumn | None:
        """None only if the site is known not to offer it."""
        levels: list[str] | None = None if self.may_have_labels else []
        is_closed = self.is_complete or key_of(name) in map(key_of, self.id_columns)
        unlisted = None if is_closed else OfferedColumn(name=name, levels=levels, bounds=self.other_bounds)
        return self.by_key.get(key_of(name), unlisted)


Offers = Mapping[str, DatasetOffer]  # by site, of sites with data


@dataclass(frozen=True)
class Difference:
    column: str
    aspect: Aspect
    by_site: dict[str, str]

    def __str__(self) -> str:
        sites_by_value: dict[str, list[str]] = {}
        for site, value in self.by_site.items():
            sites_by_value.setdefault(value, []).append(site)
        sides = "; ".join(f"{value} at {', '.join(sites)}" for value, sites in sites_by_value.items())
        return f"{_OPENINGS[self.aspect].format(self.column)} ({sides})"


_OPENINGS = {
    "offered": "not every site offers the column '{}'",
    "levels": "the sites declare different categories for '{}'",
    "unit": "the sites have different units for '{}'",
    "bounds": "the sites declare different bounds for '{}'",
}


def default_columns(offers: Offers) -> list[str]:
    """Those that a job would take if it named none, as far as they are known."""
    columns = [column for offer in offers.values() for column in offer.columns]
    names = {key_of(column.name): column.name for column in reversed(columns)}
    left_out = {key_of(column.name) for column in columns if not column.is_default}
    return [names[key] for key in dict.fromkeys(key_of(column.name) for column in columns) if key not in left_out]


def differences(offers: Offers, names: Iterable[str], aspects: Iterable[Aspect]) -> list[Difference]:
    found = []
    for name in names:
        columns = {site: offer.column(name) for site, offer in offers.items()}
        for aspect in aspects:
            sides = {site: side for site, column in columns.items() if (side := _SIDES[aspect](column))}
            if len({meaning for meaning, _ in sides.values()}) > 1:
                found.append(Difference(name, aspect, {site: shown for site, (_, shown) in sides.items()}))
    return found


_Side = tuple[Hashable, str] | None  # what must be equal, and how it is shown; None if the site has no say


def _offered(column: OfferedColumn | None) -> _Side:
    return column is not None, "not offered" if column is None else "offered"


def _levels(column: OfferedColumn | None) -> _Side:
    if column is None or column.levels is None:
        return None
    return frozenset(map(level_key, column.levels)), " / ".join(column.levels) or "none"


def _unit(column: OfferedColumn | None) -> _Side:
    return (unit_key(column.unit), column.unit) if column is not None and column.unit else None


def _bounds(column: OfferedColumn | None) -> _Side:
    if column is None or column.levels or (column.levels is None and column.bounds is None):
        return None
    return (tuple(column.bounds), "{:.15g} to {:.15g}".format(*column.bounds)) if column.bounds else (None, "none")


_SIDES: dict[Aspect, Callable[[OfferedColumn | None], _Side]] = {
    "offered": _offered,
    "levels": _levels,
    "unit": _unit,
    "bounds": _bounds,
}


def refusals(spec: JobSpec, offers: Offers) -> Iterator[Refusal]:
    """By the rules of the stewards that an offer tells."""
    for site, offer in offers.items():
        opening = f"{site} would refuse the job:"
        if spec.mode not in offer.modes:
            yield Refusal(f"{opening} mode {spec.mode} is not allowed there", rule="modes")
        if spec.privacy not in offer.privacy:
            yield Refusal(f"{opening} privacy {spec.privacy} is not allowed there", rule="privacy")
        for condition in parse_where(spec.where):
            if not may_filter(offer.filters, condition.column):
                yield Refusal(f"{opening} --where may not name '{condition.column}' there", rule="filters")


def unoffered(spec: JobSpec, offers: Offers) -> Iterator[JobError]:
    """One for each option that names columns which no site has."""
    by_option: dict[str, list[str]] = {}
    for name in spec.named_columns:
        if not any(offer.column(name) for offer in offers.values()):
            by_option.setdefault(spec.option_naming(name), []).append(f"'{name}'")
    for option, names in by_option.items():
        cause = f"no site offers the column{'s' if names[1:] else ''} {first_few(names, 10)}"
        yield JobError(f"{cause}; `skmeans datasets` shows what they do", option=option)


def check_preparing(spec: JobSpec, offers: Offers) -> None:
    """What only an unread table can tell is taken to be in order."""
    for condition in parse_where(spec.where):
        for site, offer in offers.items():
            if (column := offer.column(condition.column)) is None:
                raise JobError(f"--where names '{condition.column}', which {site} does not offer", option="where")
            if column.levels is not None:
                condition_test(condition, Input(name=column.name, levels=column.levels))

    if spec.model_texts:
        return

    named = [name for name, _ in (*map(parse_transform, spec.transform), *map(parse_weight, spec.weight))]
    may_have_more = not (spec.columns or all(offer.is_complete for offer in offers.values()))
    clustered = set(map(key_of, spec.columns or default_columns(offers)))
    inputs = []
    for name in named:
        columns = list(filter(None, (offer.column(name) for offer in offers.values())))
        if columns and (may_have_more or key_of(name) in clustered):
            inputs.append(Input(name=name, levels=next((each.levels for each in columns if each.levels), [])))
    prepared(Layout(inputs), spec)


def check_modelled(spec: JobSpec, offers: Offers) -> None:
    """Raises unless every site offers the columns of the job's models, in their levels and units."""
    for wanted in modelled_inputs(spec):
        columns = {site: offer.column(wanted.name) for site, offer in offers.items()}
        if lacking := [site for site, column in columns.items() if column is None]:
            cause = f"the model needs the column '{wanted.name}', which is not offered at {first_few(lacking, 10)}"
            raise JobError(f"{cause}; if it has another name there, set rename in site.toml", option="apply")
        for site, column in columns.items():
            assert column is not None
            require_as_modelled(wanted, column.levels, column.unit, site)

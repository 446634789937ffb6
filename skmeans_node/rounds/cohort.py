"""The sites of one job, in ring order. They never change once the job has begun."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

from skmeans_node.crypto.roster import Card, Roster, Route


@dataclass(frozen=True)
class Cohort:
    """A site's position is its index in `sites`. The first one coordinates: the paper calls it P1."""

    sites: Sequence[Card]
    route: Route
    coordinator: ClassVar[int] = 0

    @classmethod
    def of(cls, roster: Roster, names: Sequence[str] | None = None) -> Self:
        return cls(roster.sites if names is None else [roster.card(name) for name in names], roster.route)

    @cached_property
    def names(self) -> list[str]:
        return [card.name for card in self.sites]

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    @property
    def coordinator_name(self) -> str:
        return self.names[self.coordinator]

    def successor(self, position: int) -> int:
        return (position + 1) % len(self.sites)

    def predecessor(self, position: int) -> int:
        return (position - 1) % len(self.sites)

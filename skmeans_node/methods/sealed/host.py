"""What sealed mode needs from a site, beyond what the ring does."""

from collections.abc import Sequence
from typing import Protocol

from skmeans_node.contributions.invitation import HeldShares
from skmeans_node.contributions.terms import FrozenSet
from skmeans_node.rounds.host import Host
from skmeans_node.tables.table import Table


class SealedHost(Host, Protocol):
    @property
    def table(self) -> Table | None:
        """None at a node with no data."""

    @property
    def allows_joint_labels(self) -> bool: ...

    @property
    def collection(self) -> FrozenSet | None:
        """If the dataset is one that this site holds."""

    def read_contributions(self) -> HeldShares:
        """It blocks."""

    def accept_roles(self, holders: Sequence[str], dealer: str | None, data_sites: Sequence[str]) -> None:
        """Raises unless the steward accepts them."""

    def accept_traffic(self, n_bytes: float, forecast: str) -> None:
        """Raises unless the steward accepts that much."""

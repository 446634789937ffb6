"""Who does what in a computation on shares. Every site works it out from the same signed statements."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from skmeans_node.spec.errors import JobError


@dataclass(frozen=True)
class Roles:
    """Sites are positions in the roster."""

    position: int
    n_sites: int
    data_sites: list[int]
    holders: list[int]
    dealer: int | None  # with none, the holders make their own randomness by oblivious transfer

    @classmethod
    def of(
        cls,
        position: int,
        names: Sequence[str],
        data_sites: list[int],
        asked: Sequence[str] | None,
        holding: Collection[str] = (),
    ) -> "Roles":
        """Unless the job names them: the first two data sites hold, and a node with no data or the third deals.

        `holding` are the sites that hold a collection's shares already.
        """
        first_sites = [site for site, name in enumerate(names) if name in holding]
        data_sites = first_sites + [site for site in data_sites if site not in first_sites]
        if holding and asked is not None and not set(holding) <= set(asked[:2]):
            raise JobError(
                f"{' and '.join(holding)} hold the collection's shares; name them first in --roles", option="roles"
            )
        if len(data_sites) < 2:
            raise JobError("a sealed job needs two sites with data")
        if asked is None:
            others = [site for site in range(len(names)) if site not in data_sites] + data_sites[2:]
            return cls(position, len(names), data_sites, data_sites[:2], others[0] if others else None)
        if unknown := [name for name in asked if name not in names]:
            raise JobError(f"--roles names {unknown[0]}, which is not in the roster", option="roles")
        first, second, *dealer = map(names.index, asked)
        if idle := [site for site in (first, second) if site not in data_sites]:
            raise JobError(f"{names[idle[0]]} has no data and only deals; name it third in --roles", option="roles")
        return cls(position, len(names), data_sites, [first, second], dealer[0] if dealer else None)

    @property
    def role_holders(self) -> list[int]:
        """Any two of them could together recover every row."""
        return self.holders if self.dealer is None else [*self.holders, self.dealer]

    @property
    def matcher(self) -> int:
        """Who compares blinded ids."""
        return self.holders[0] if self.dealer is None else self.dealer

    @property
    def other_holder(self) -> int:
        return self.holders[self.is_first]

    @property
    def is_first(self) -> bool:
        return self.position == self.holders[0]

    @property
    def holds(self) -> bool:
        return self.position in self.holders

    @property
    def deals(self) -> bool:
        return self.position == self.dealer

    @property
    def has_role(self) -> bool:
        return self.position in self.role_holders

"""site.toml, and the rosters and keys that go with it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from skmeans_node import files
from skmeans_node.crypto.identity import Identity
from skmeans_node.crypto.roster import Address, Roster
from skmeans_node.net.proxy import WebProxy
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ConfigError
from skmeans_node.spec.fields import Mode
from skmeans_node.spec.policy import Policy
from skmeans_node.spec.urls import split_url
from skmeans_node.spec.wire import Name, digest
from skmeans_node.tables.names import column_key
from skmeans_node.tables.source import TableSource

if TYPE_CHECKING:
    from skmeans_node.contributions.terms import CollectionTerms


RESTART_SETTINGS = ("name", "listen", "control_listen", "control_url", "control_certificate", "control_key")


class Dataset(TableSource, Policy):
    dask: str | None = None  # the address of the site's own scheduler
    is_collection: ClassVar[bool] = False

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if self.dealer:
            if self.path is not None or self.database is not None or self.dask is not None:
                raise ValueError("`dealer = true` is for a node with no data; a site with data can deal without it")
        elif self.path is None and (self.dask is not None or not (self.database or self.is_collection)):
            raise ValueError("set path, or database and query; dask needs path")
        return self

    @property
    def has_table(self) -> bool:
        return self.path is not None or self.database is not None

    @field_validator("bounds")
    @classmethod
    def _name_each_column_once(cls, by_column: dict[str, Any]) -> dict[str, Any]:
        if len(set(map(column_key, by_column))) < len(by_column):
            raise ValueError("a column is named twice")
        return by_column

    @property
    def source(self) -> TableSource:
        """It leaves out the policy, so that a change of policy does not convert the table again."""
        return TableSource(**self.model_dump(include=set(TableSource.model_fields)))


class CollectionSettings(Dataset):
    """Contributors' rows, of which this site holds one share. With a `path`, the site's own table joins them."""

    model_config = ConfigDict(defer_build=True)
    is_collection: ClassVar[bool] = True

    holders: Annotated[list[Name], Field(min_length=2, max_length=2)]
    min_contributors: int = Field(default=100, ge=2, le=limits.MAX_COLLECTION_ROWS)
    max_rows: int = Field(default=100, ge=1)  # of one contribution
    modes: list[Mode] = Field(default=["sealed"])

    @model_validator(mode="before")
    @classmethod
    def _has_own_defaults(cls, given: Any) -> Any:
        """`min_sites` guards a site's table, and `min_contributors` the contributors."""
        if isinstance(given, dict) and given.keys().isdisjoint(("path", "database")):
            return {"min_sites": 2, **given}
        return given

    @model_validator(mode="after")
    def _can_be_collected(self) -> Self:
        if self.dealer or self.dask or set(self.modes) - {"sealed"} or set(self.splits) - {"rows"}:
            raise ValueError(
                "a collection serves sealed jobs on whole rows, so leave out dealer, dask, modes and splits"
            )
        if self.holders[0] == self.holders[1]:
            raise ValueError("holders names two different sites")
        self.terms("any")
        return self

    def terms(self, name: str) -> "CollectionTerms":
        from skmeans_node.contributions.terms import declared_terms

        return declared_terms(name, self, self.bounds, self.holders, self.min_contributors, self.max_rows)

    def check_roles(self, own: str, role_holders: Sequence[str], n_data_sites: int) -> None:
        super().check_roles(own, [name for name in role_holders if name not in self.holders], n_data_sites)


def _checked_url(url: str) -> str:
    split_url(url)
    return url.rstrip("/")


def _checked_proxy(url: str) -> str:
    WebProxy.named(url)
    return url


_Url = Annotated[str, AfterValidator(_checked_url)]


class SiteConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    format: int = Field(default=1, ge=1, le=1)
    name: Name
    listen: Address | None = None
    proxy: Annotated[str, AfterValidator(_checked_proxy)] | None = Field(default=None, repr=False)
    control_listen: Address | None = None  # of the HTTP API; None: a port on loopback
    control_url: _Url | None = None  # as people reach it, if that differs
    control_certificate: str | None = None
    control_key: str | None = None
    roster: str = "roster.toml"
    threads: int | None = Field(default=None, ge=1, le=1024)
    keep_days: float | None = Field(default=None, gt=0, le=36_500)  # after which a job that has ended is deleted
    upload_listen: Address | None = None  # for contributors; it is open only while a collection is
    upload_url: _Url | None = None  # as they reach it, if that differs
    datasets: dict[Name, Dataset] = {}
    collections: dict[Name, CollectionSettings] = {}

    @property
    def offered(self) -> dict[str, Dataset]:
        """A job can name any of these."""
        return {**self.datasets, **self.collections}

    @model_validator(mode="after")
    def _holds_its_collections(self) -> Self:
        for name, collection in self.collections.items():
            if name in self.datasets:
                raise ValueError(
                    f"'{name}' is a dataset and a collection; to join a table to a collection, set its path there"
                )
            if self.name not in collection.holders:
                raise ValueError(f"the holders of '{name}' must include this site, {self.name}")
        return self

    @model_validator(mode="after")
    def _has_both_or_neither(self) -> Self:
        if (self.control_certificate is None) != (self.control_key is None):
            raise ValueError("set control_certificate and control_key together")
        return self


def read_config(folder: SiteFolder) -> SiteConfig:
    if not folder.config.exists():
        raise ConfigError(f"there is no site in {folder.path}; run `skmeans init`, or name its folder with --site")
    return files.read_settings(folder.config, SiteConfig)


@dataclass(frozen=True)
class Membership:
    """A site's place in a roster, checked against its key."""

    name: str
    roster: Roster
    identity: Identity
    key_file: Path


def read_roster(folder: SiteFolder, config: SiteConfig) -> Roster:
    path = folder.path / config.roster
    if not path.exists():
        raise ConfigError(f"there is no roster at {path}; make it from all sites' cards with `skmeans roster`")
    return files.read_settings(path, Roster)


def read_membership(folder: SiteFolder, config: SiteConfig) -> Membership:
    roster = read_roster(folder, config)
    if config.name not in roster.positions:
        raise ConfigError(f"the roster does not list {config.name}; make it again with this site's card")
    card = roster.card(config.name)
    if card.address is not None and config.listen is None:
        raise ConfigError(f"the roster gives {config.name} an address, so site.toml needs `listen`")
    for key_file in (folder.key, *([folder.next_key] if folder.next_key.exists() else [])):
        identity = Identity.load(key_file)
        if identity.certificate == card.parsed:
            return Membership(config.name, roster, identity, key_file)
    raise ConfigError(
        f"the roster's certificate for {config.name} is not this site's; "
        f"make the roster again with {folder.card(config.name)}"
    )


def read_noise_secret(folder: SiteFolder) -> bytes:
    try:
        secret = folder.noise_secret.read_bytes().strip()
    except OSError as error:
        raise ConfigError(f"cannot read {folder.noise_secret}: {error.strerror}") from None
    if len(secret) < 32:
        raise ConfigError(f"{folder.noise_secret} is damaged; restore it from a backup")
    return digest("noise", secret)


def keep_roster(folder: SiteFolder, roster: Roster) -> None:
    """Keep a copy for good, since a model verifies only against the certificates of its own time."""
    path = folder.rosters / f"{roster.fingerprint.replace(' ', '')}.toml"
    if not path.exists():
        folder.rosters.mkdir(exist_ok=True)
        folder.rosters.chmod(0o755)  # analysts verify models too
        roster.save(path)


def known_rosters(folder: SiteFolder, config: SiteConfig) -> list[Roster]:
    """Today's comes first."""
    return [read_roster(folder, config), *kept_rosters(folder)]


def kept_rosters(folder: SiteFolder) -> Iterator[Roster]:
    yield from map(Roster.load, sorted(folder.rosters.glob("*.toml")))


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

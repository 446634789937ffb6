"""The sites in ring order: those of the whole roster, and those of one job.

A site is known by the exact bytes of its certificate, and by nothing else.
"""

import datetime
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self
from urllib.parse import urlsplit

import tomli_w
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import AfterValidator, Field, model_validator

from skmeans_node import files
from skmeans_node.crypto.identity import clock_reading
from skmeans_node.crypto.overlap import exposure
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ConfigError
from skmeans_node.spec.wire import Digest, Message, Name, digest

EXPIRY_NOTICE = datetime.timedelta(weeks=8)
_SNIFFED_BYTES = 2**16

Route = Literal["ring", "star"]
Cohorts = Annotated[dict[Name, list[Name]], Field(max_length=limits.MAX_COHORTS)]  # the first site of each coordinates


def split_address(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address and not parts.username:
            parts.hostname.encode("idna")  # what the resolver will need
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise ValueError("write the address as HOST:PORT, such as node.example.org:7400")


def is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or host.startswith("127.")


def _checked_address(address: str) -> str:
    split_address(address)
    return address


Address = Annotated[str, AfterValidator(_checked_address)]


def _require_kind(path: Path, key: str, kind: str) -> None:
    """A file of another kind is called that. A damaged one of the right kind goes on, to get its exact fault."""
    try:
        with path.open("rb") as file:
            start = file.read(_SNIFFED_BYTES)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    text = start.replace(b"\0", b"").decode("ascii", "ignore")  # also of a file that an editor saved as UTF-16
    before_tables = re.split(r"(?m)^\s*\[", text, maxsplit=1)[0]
    if not re.search(rf"(?m)^\s*{key}\s*=", before_tables) and f"[[{key}]]" not in text:
        raise ConfigError(f"{path} is not {kind}")


class Card(Message):
    """A site's public entry. With no address, the site only dials out."""

    format: Literal[1] = 1
    name: Name
    address: Address | None = None
    certificate: str

    @model_validator(mode="after")
    def _check_certificate(self) -> Self:
        try:
            is_authority = self.parsed.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
        except (ValueError, x509.ExtensionNotFound):
            raise ValueError(f"the certificate of {self.name} is not one from `skmeans init`") from None
        if is_authority:
            raise ValueError(f"the certificate of {self.name} could sign others (CA:TRUE)")
        if not isinstance(self.parsed.public_key(), Ed25519PublicKey):
            raise ValueError(f"the key of {self.name} is not an Ed25519 key")
        return self

    @cached_property
    def parsed(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.certificate.encode())

    @cached_property
    def der(self) -> bytes:
        return self.parsed.public_bytes(Encoding.DER)

    @cached_property
    def digest(self) -> bytes:
        return digest(self.name, self.address or "", self.der)

    def expiry_notice(self) -> str | None:
        end = self.parsed.not_valid_after_utc
        left = end - datetime.datetime.now(datetime.UTC)
        if left > EXPIRY_NOTICE:
            return None
        when = "expired" if left.total_seconds() < 0 else "expires"
        return f"the certificate of {self.name} {when} on {end:%Y-%m-%d}; that site should run `skmeans rekey`"

    @classmethod
    def load(cls, path: Path) -> Self:
        _require_kind(path, "certificate", "a site's card; name the NAME.card files that `skmeans init` writes")
        return files.read_settings(path, cls)

    def save(self, path: Path) -> None:
        plain = self.model_dump(exclude_none=True)
        files.write(path, tomli_w.dumps(plain, multiline_strings=True), files.PUBLIC)


class Outline(Message):
    """Enough of a roster to say where another one differs."""

    route: Route
    names: Annotated[list[Name], Field(max_length=limits.MAX_SITES)]
    digests: Annotated[list[Digest], Field(max_length=limits.MAX_SITES)]
    cohorts: Cohorts = Field(default_factory=dict)
    exposed: list[Name] = Field(default_factory=list)

    def difference(self, theirs: "Outline", us: str, them: str) -> str | None:
        if theirs == self:
            return None
        own = dict(zip(self.names, self.digests, strict=False))
        other = dict(zip(theirs.names, theirs.digests, strict=False))
        causes = [f"only {us} lists {name}" for name in own if name not in other]
        causes += [f"only {them} lists {name}" for name in other if name not in own]
        causes += [
            f"the entry of {name} has another address or certificate"
            for name in own
            if other.get(name, own[name]) != own[name]
        ]
        causes += [
            f"the cohort {name} has other sites, or only one of them has it"
            for name in self.cohorts | theirs.cohorts
            if self.cohorts.get(name) != theirs.cohorts.get(name)
        ]
        if theirs.exposed != self.exposed:
            causes.append("they list other sites as exposed")
        if theirs.route != self.route:
            causes.append(f"the route is {self.route} at {us} and {theirs.route} at {them}")
        return f"the rosters of {us} and {them} differ: {'; '.join(causes[:5]) or 'in the order of the sites'}"


class _SitesInOrder:
    """A site's position is its index in `sites`."""

    if TYPE_CHECKING:  # or pydantic would make it the first of a roster's fields
        sites: Sequence[Card]

    @cached_property
    def names(self) -> list[str]:
        return [card.name for card in self.sites]

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}


class Roster(Message, _SitesInOrder):
    format: Literal[1] = 1
    route: Route = "ring"
    cohorts: Cohorts = Field(default_factory=dict)  # with none, every job takes all sites
    exposed: list[Name] = Field(default_factory=list)  # they accept that cohorts show their totals, alone or in pairs
    sites: list[Card]

    @model_validator(mode="after")
    def _check_sites(self) -> Self:
        if not 2 <= len(self.sites) <= limits.MAX_SITES:
            raise ValueError(f"a roster holds from 2 to {limits.MAX_SITES:,} sites")
        shared: dict[str, list[object]] = {
            "name": [card.name.casefold() for card in self.sites],
            "key": [card.parsed.public_key().public_bytes_raw() for card in self.sites],  # type: ignore[union-attr]
            "address": [card.address or card.name for card in self.sites],
        }
        for what, values in shared.items():
            value, count = Counter(values).most_common(1)[0]
            if count > 1:
                names = [name for name, own in zip(self.names, values, strict=True) if own == value]
                raise ValueError(f"the sites {' and '.join(names)} have the same {what}")
        return self

    @model_validator(mode="after")
    def _check_cohorts(self) -> Self:
        if sum(map(len, self.cohorts.values())) > limits.MAX_COHORT_PLACES:
            raise ValueError(f"the cohorts together may list up to {limits.MAX_COHORT_PLACES:,} sites")
        for cohort, sites in self.cohorts.items():
            where = f"the cohort {cohort}"
            if len(set(sites)) < max(2, len(sites)):
                raise ValueError(f"{where} needs at least two sites, each named once")
            self._require_listed(sites, where)
        self._require_listed(self.exposed, "`exposed`")
        for name, sites in self.groups.items():
            if self.card(sites[0]).address is None:
                of = f" of {name}" if name else ""
                raise ValueError(f"the first site{of}, {sites[0]}, coordinates and so needs an address")
        if shown := exposure(self.cohorts, self.exposed):
            raise ValueError(
                f"the cohorts give away the totals of {' and '.join(shown.sites)}, since {shown}. Choose cohorts that "
                f"differ in three sites or more. If those stewards accept it, by setting min_sites = 2, make the "
                f"roster with --exposed {','.join(dict.fromkeys([*self.exposed, *shown.sites]))}"
            )
        return self

    def _require_listed(self, sites: list[str], where: str) -> None:
        if unknown := [name for name in sites if name not in self.positions]:
            raise ValueError(f"{where} names {unknown[0]}, which has no card in the roster")

    @cached_property
    def groups(self) -> dict[str | None, list[str]]:
        """Give the sites of each cohort. A roster that names none has one, with no name."""
        return dict(self.cohorts.items()) if self.cohorts else {None: self.names}

    @cached_property
    def coordinators(self) -> list[str]:
        return sorted({sites[0] for sites in self.groups.values()}, key=self.positions.__getitem__)

    def card(self, name: str) -> Card:
        return self.sites[self.positions[name]]

    def groups_of(self, name: str) -> dict[str | None, list[str]]:
        return {cohort: sites for cohort, sites in self.groups.items() if name in sites}

    def partners_of(self, name: str) -> set[str]:
        """Give the sites of all its cohorts."""
        return {site for sites in self.groups_of(name).values() for site in sites}

    def successors(self, name: str) -> list[str]:
        rings = self.groups_of(name).values()
        return list(dict.fromkeys(sites[(sites.index(name) + 1) % len(sites)] for sites in rings))

    def dialled_by(self, name: str) -> list[str]:
        """A site dials every coordinator, and its successors. A coordinator dials only the coordinators before it."""
        if name in self.coordinators:
            return self.coordinators[: self.coordinators.index(name)]
        return [peer for peer in dict.fromkeys([*self.coordinators, *self.successors(name)]) if self.card(peer).address]

    def is_dialled_on_demand(self, name: str, peer: str) -> bool:
        if peer == name or name in self.coordinators or peer not in self.positions or not self.card(peer).address:
            return False
        return peer not in self.dialled_by(name) and name not in self.dialled_by(peer)

    def expiry_notices(self) -> list[str]:
        now = datetime.datetime.now(datetime.UTC)
        notices = [notice for card in self.sites if (notice := card.expiry_notice())]
        if early := next((card for card in self.sites if card.parsed.not_valid_before_utc > now), None):
            start = f"{early.parsed.not_valid_before_utc:%Y-%m-%d}"
            notices.append(
                f"{clock_reading()}, and the certificate of {early.name} is valid only from {start}; set the "
                f"clock, or if it is right, {early.name} must set its own and run `skmeans rekey`"
            )
        return notices

    @cached_property
    def outline(self) -> Outline:
        digests = [card.digest for card in self.sites]
        return Outline(route=self.route, names=self.names, digests=digests, cohorts=self.cohorts, exposed=self.exposed)

    @cached_property
    def fingerprint(self) -> str:
        """It has 160 bits, in groups that can be read out."""
        cohorts = [digest(name, *self.cohorts[name]) for name in sorted(self.cohorts)]
        return digest(self.route, *self.outline.digests, *cohorts, *self.exposed)[:20].hex(" ", 2)

    @classmethod
    def load(cls, path: Path) -> Self:
        _require_kind(path, "sites", "a roster; name a file that `skmeans roster` wrote")
        return files.read_settings(path, cls)

    def save(self, path: Path) -> None:
        plain = self.model_dump(exclude_none=True, exclude={"sites": {"__all__": {"format"}}})
        plain = {name: value for name, value in plain.items() if value}
        files.write(path, tomli_w.dumps(plain, multiline_strings=True), files.PUBLIC)


@dataclass(frozen=True)
class Cohort(_SitesInOrder):
    """The sites of one job, which never change once it has begun. The first coordinates: the paper calls it P1."""

    sites: Sequence[Card]
    route: Route
    coordinator: ClassVar[int] = 0

    @classmethod
    def of(cls, roster: Roster, names: Sequence[str] | None = None) -> Self:
        return cls(roster.sites if names is None else [roster.card(name) for name in names], roster.route)

    @property
    def coordinator_name(self) -> str:
        return self.names[self.coordinator]

    def successor(self, position: int) -> int:
        return (position + 1) % len(self.sites)

    def predecessor(self, position: int) -> int:
        return (position - 1) % len(self.sites)

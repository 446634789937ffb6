"""Where things are in a site's folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Role = Literal["analyst", "steward"]
ROLES: tuple[Role, ...] = ("steward", "analyst")


@dataclass(frozen=True)
class SiteFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "site.toml"

    @property
    def key(self) -> Path:
        return self.path / "site.key"

    @property
    def next_key(self) -> Path:
        """From `skmeans rekey`. It becomes the key once the roster names it."""
        return self.path / "site.next.key"

    @property
    def noise_secret(self) -> Path:
        """Apart from the key, because a new key must not bring fresh noise for old questions."""
        return self.path / "noise.secret"

    @property
    def endpoint(self) -> Path:
        return self.path / "control.json"

    @property
    def control_key(self) -> Path:
        """The HTTP API's own key and certificate."""
        return self.path / "control.pem"

    @property
    def control_port(self) -> Path:
        return self.path / ".control.port"

    @property
    def users(self) -> Path:
        return self.path / "users.toml"

    @property
    def state(self) -> Path:
        return self.path / "state"

    @property
    def database(self) -> Path:
        return self.state / "node.db"

    @property
    def checkpoint(self) -> Path:
        """Outside the state, so that it shows when the state is missing or older."""
        return self.path / "checkpoint"

    @property
    def rosters(self) -> Path:
        """Every roster that the node has used, to verify the models of that time."""
        return self.path / "rosters"

    def card(self, name: str) -> Path:
        return self.path / f"{name}.card"

    def credential(self, role: Role) -> Path:
        return self.path / f"{role}.token"

    def private(self, name: str) -> Path:
        """A folder within the state, made if need be."""
        for folder in (self.state, self.state / name):
            folder.mkdir(mode=0o700, exist_ok=True)
        return self.state / name

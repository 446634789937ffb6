"""Where things are in a site's folder."""

from pathlib import Path
from typing import Literal

Role = Literal["analyst", "steward"]
ROLES: tuple[Role, ...] = ("steward", "analyst")


class SiteFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "site.toml"
        self.key = path / "site.key"
        self.next_key = path / "site.next.key"  # from `skmeans rekey`; it becomes the key once the roster names it
        # Apart from the key, because a new key must not bring fresh noise for old questions.
        self.noise_secret = path / "noise.secret"
        self.endpoint = path / "control.json"
        self.control_key = path / "control.pem"  # the HTTP API's own key and certificate
        self.control_port = path / ".control.port"
        self.users = path / "users.toml"
        self.state = path / "state"
        self.database = self.state / "node.db"
        self.checkpoint = path / "checkpoint"  # outside the state, so that it shows when that is missing or older
        self.rosters = path / "rosters"  # all that the node has used, to verify the models of their time

    def card(self, name: str) -> Path:
        return self.path / f"{name}.card"

    def credential(self, role: Role) -> Path:
        return self.path / f"{role}.token"

    def private(self, name: str) -> Path:
        """Give a folder within the state, and make it if need be."""
        for folder in (self.state, self.state / name):
            folder.mkdir(mode=0o700, exist_ok=True)
        return self.state / name

"""The people who hold a credential of this site. Only a token's hash is kept, so the file lets nobody in.

A token is 256 random bits, which a slow hash would make no harder to guess.
"""

import hashlib
import hmac
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import tomli_w
from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field

from skmeans_node import files
from skmeans_node.log import timestamp
from skmeans_node.node.settings.folder import ROLES, SiteFolder
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.wire import Name, checked_name

UserRole = Literal["analyst", "steward", "monitor"]

_SHORTEST_TOKEN = 32
_RESERVED = (*ROLES, "policy", "keep_days")  # what the audit log calls the two token files, and the node itself


class User(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    name: Name
    role: UserRole
    labels: bool = False
    added: str = ""
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")


class _UsersFile(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    format: Literal[1] = 1
    users: list[User] = []


def token_hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def read_users(folder: SiteFolder) -> list[User]:
    return files.read_settings(folder.users, _UsersFile).users if folder.users.exists() else []


def holder_of(folder: SiteFolder, sha256: str) -> User | None:
    """The files are read every time, so a change to one takes effect at once."""
    return next((user for user in _everyone(folder) if hmac.compare_digest(user.sha256, sha256)), None)


def _everyone(folder: SiteFolder) -> Iterator[User]:
    """The token files come first, so that they still work when users.toml is damaged."""
    for role in ROLES:
        with suppress(OSError):
            token = folder.credential(role).read_text(errors="replace").strip()
            if len(token) >= _SHORTEST_TOKEN:
                yield User(name=role, role=role, labels=True, sha256=token_hash(token))
    yield from read_users(folder)


@contextmanager
def adding_user(folder: SiteFolder, name: str, role: UserRole, *, labels: bool) -> Iterator[str]:
    """Gives the new token. The person is added only if the block, which hands it over, succeeds."""
    try:
        checked_name(name)
    except ValueError as error:
        raise SkmeansError(f"{name!r} cannot name a person; {error}") from None
    if name.lower() in _RESERVED:
        raise SkmeansError(f"the audit log uses '{name}' already; choose the person's own name")
    with _changing(folder) as users:
        if name.lower() in (user.name.lower() for user in users):
            raise SkmeansError(f"{name} has a credential already; `skmeans user remove {name}` revokes it")
        token = secrets.token_hex(32)
        yield token
        users.append(User(name=name, role=role, labels=labels, added=timestamp(), sha256=token_hash(token)))


def remove_user(folder: SiteFolder, name: str) -> None:
    with _changing(folder) as users:
        if name not in (user.name for user in users):
            raise SkmeansError(f"this site has no user named '{name}'; `skmeans user list` shows them")
        users[:] = [user for user in users if user.name != name]


@contextmanager
def _changing(folder: SiteFolder) -> Iterator[list[User]]:
    with FileLock(folder.users.with_name(".users.lock")):
        users = read_users(folder)
        yield users
        files.write(folder.users, tomli_w.dumps(_UsersFile(users=users).model_dump()))


def require_owner(folder: SiteFolder) -> None:
    """The files that a change writes are private, so the node could not read another user's, even root's."""
    if folder.key.stat().st_uid != os.geteuid():
        raise SkmeansError(f"run this as the node's own user, such as with `sudo -u {folder.key.owner()}`")

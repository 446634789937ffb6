"""Making a site's folder, and a new key for it. No key or secret is ever overwritten."""

import secrets

from skmeans_node import files
from skmeans_node.crypto.identity import Identity
from skmeans_node.crypto.roster import Card, is_loopback, split_address
from skmeans_node.node.settings.config import read_config
from skmeans_node.node.settings.folder import ROLES, SiteFolder
from skmeans_node.spec.errors import ConfigError
from skmeans_node.spec.wire import checked_name

_EXAMPLE = """
# Append a table for each dataset that this site offers:
#
#   [datasets.NAME]
#   path = "FILE.csv"
#   id = "COLUMN"
#   columns = ["COLUMN", "COLUMN"]
"""


def create_site(folder: SiteFolder, name: str, address: str | None, listen: str | None = None) -> Card:
    try:
        identity = Identity.generate(checked_name(name))
    except ValueError as error:
        raise ConfigError(f"{name!r} cannot name a site; {error}") from None
    card = Card(name=name, address=address, certificate=identity.certificate_pem)
    if address is not None and listen is None:
        host, port = split_address(address)
        listen = address if is_loopback(host) else f"{'[::]' if ':' in host else '0.0.0.0'}:{port}"
    top = [f'name = "{name}"', *([f'listen = "{listen}"'] if listen else []), 'roster = "roster.toml"']

    private = {folder.key: identity.pem, folder.noise_secret: _token()}
    private |= {folder.credential(role): _token() for role in ROLES}
    if existing := [path for path in (*private, folder.config) if path.exists()]:
        raise ConfigError(f"{existing[0]} exists, and a site is never overwritten; choose another folder")
    folder.path.mkdir(parents=True, exist_ok=True)
    for path, content in private.items():
        files.create(path, content)
    card.save(folder.card(name))
    files.create(folder.config, ("\n".join(top) + "\n" + _EXAMPLE).encode(), files.PUBLIC)
    return card


def create_next_key(folder: SiteFolder) -> Card:
    """The old key stays in use until the roster holds the new card."""
    name = read_config(folder).name
    old = Card.load(folder.card(name))
    if not folder.next_key.exists():
        files.create(folder.next_key, Identity.generate(name).pem)
    card = Card(name=name, address=old.address, certificate=Identity.load(folder.next_key).certificate_pem)
    card.save(folder.card(name))
    return card


def _token() -> bytes:
    return f"{secrets.token_hex(32)}\n".encode()

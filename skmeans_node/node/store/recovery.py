"""Guarding against the loss of a site's stored state: noticing it, starting over after it, and making backups.

A site that has run never starts as new unless its steward says so.
"""

import tarfile
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from skmeans_node import files
from skmeans_node.log import log
from skmeans_node.node.settings.config import read_config
from skmeans_node.node.settings.folder import ROLES, SiteFolder
from skmeans_node.node.store import WAY_BACK, LostState, Store, accounts
from skmeans_node.node.store.database import Database
from skmeans_node.spec.errors import ConfigError, SkmeansError


def open_state(folder: SiteFolder, *, durable: bool = True) -> Store:
    labels = folder.private("labels")
    has_run = folder.checkpoint.exists() or any(labels.glob("*.arrow"))
    lost = LostState(f"{folder.database} is missing or empty, and this site has run before. {WAY_BACK}")
    if has_run and not folder.database.exists():
        raise lost
    store = Store(folder.database, labels, durable=durable)
    if has_run and accounts.last_entry(store) is None:
        store.close()
        raise lost
    return store


def start_over(folder: SiteFolder) -> Store:
    """Replace state that is damaged or missing. The checkpoints then bring back what was spent."""
    try:
        with closing(open_state(folder)) as store:
            store.db.check_rows()
    except LostState:
        pass
    else:
        raise ConfigError(f"{folder.database} is sound, so it is left alone; start the node without --start-over")
    aside = Path(tempfile.mkdtemp(prefix="damaged-", dir=folder.state))
    for path in (*folder.state.glob(f"{folder.database.name}*"), folder.private("labels")):
        path.rename(aside / path.name)
    log("stored state set aside", level="warning", folder=str(aside))
    return Store(folder.database, folder.private("labels"))


def back_up(folder: SiteFolder, out: Path) -> int:
    """Archive the site's keys, settings and state, whether or not its node is running. Returns the number of files.

    The archive holds no table. It lacks the checkpoint too, so that unpacking it over the folder cannot hide a restore.
    """
    config = read_config(folder)
    if out.exists():
        raise SkmeansError(f"{out} exists, and a backup is never overwritten; name another file")
    if folder.checkpoint.exists() and not folder.database.exists():
        raise SkmeansError(f"{folder.database} is missing, so this would be no backup; restore it from an earlier one")
    roster = (folder.path / config.roster).resolve()
    is_inside = roster.is_relative_to(folder.path.resolve())
    paths = [
        *(folder.config, folder.key, folder.next_key, folder.noise_secret, folder.card(config.name)),
        *(folder.users, folder.control_key, folder.control_port, *map(folder.credential, ROLES)),
        *folder.rosters.glob("*.toml"),
    ]
    with files.replacing(out) as file, tarfile.open(fileobj=file, mode="w", dereference=True) as archive:
        if folder.database.exists():
            _add_state(archive, folder)
        # The labels come after the database, so that none which it names is missed.
        named = {path: path.relative_to(folder.path) for path in (*paths, *folder.state.glob("labels/*.arrow"))}
        named[roster] = roster.relative_to(folder.path.resolve()) if is_inside else Path(roster.name)
        for path, name in named.items():
            with suppress(FileNotFoundError):  # the site has none, or its job was deleted meanwhile
                archive.add(path, name)
        return sum(member.isfile() for member in archive.getmembers())


def _add_state(archive: tarfile.TarFile, folder: SiteFolder) -> None:
    for private in (folder.state, folder.private("labels")):
        archive.add(private, private.relative_to(folder.path), recursive=False)
    with tempfile.TemporaryDirectory(dir=folder.private("scratch")) as scratch:
        copy = Path(scratch, folder.database.name)
        with closing(Database(folder.database, read_only=True)) as db:
            db.copy_to(copy)
        archive.add(copy, folder.database.relative_to(folder.path))

"""Opening a site's stored state. A site that has run never starts as new unless its steward says so."""

import tempfile
from contextlib import closing
from pathlib import Path

from skmeans_node.log import log
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.node.store import WAY_BACK, LostState, Store, entries
from skmeans_node.spec.errors import ConfigError


def open_state(folder: SiteFolder, *, durable: bool = True) -> Store:
    labels = folder.private("labels")
    has_run = folder.checkpoint.exists() or any(labels.glob("*.arrow"))
    lost = LostState(f"{folder.database} is missing or empty, and this site has run before. {WAY_BACK}")
    if has_run and not folder.database.exists():
        raise lost
    store = Store(folder.database, labels, durable=durable)
    if has_run and entries.last(store) is None:
        store.close()
        raise lost
    return store


def start_over(folder: SiteFolder) -> Store:
    """In place of state that is damaged or missing. The checkpoints then bring back what was spent."""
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

"""The rosters that a site has used. A model verifies only against the certificates of its own time."""

from skmeans_node.crypto.roster import Roster
from skmeans_node.node.settings.config import SiteConfig, read_roster
from skmeans_node.node.settings.folder import SiteFolder


def keep_roster(folder: SiteFolder, roster: Roster) -> None:
    path = folder.rosters / f"{roster.fingerprint.replace(' ', '')}.toml"
    if not path.exists():
        folder.rosters.mkdir(exist_ok=True)
        folder.rosters.chmod(0o755)  # analysts verify models too
        roster.save(path)


def known_rosters(folder: SiteFolder, config: SiteConfig) -> list[Roster]:
    """Today's comes first."""
    return [read_roster(folder, config), *map(Roster.load, sorted(folder.rosters.glob("*.toml")))]

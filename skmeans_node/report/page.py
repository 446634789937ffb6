"""What every section of a report may draw on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from skmeans_node.methods.disclosure import Disclosure
from skmeans_node.report.profile import Profile
from skmeans_node.spec.model import Model
from skmeans_node.tables.table import Table

Context = dict[str, object]


@dataclass(frozen=True)
class Page:
    """Take the clusters' averages from `profile`, which has a dash for what rests on too few rows."""

    model: Model
    account: Disclosure
    profile: Profile
    private_because: str | None  # why this copy must stay at the site
    doubts: Sequence[str]  # about units
    file_names: Mapping[str, str]  # by site, under `local`
    own_rows: Table | None

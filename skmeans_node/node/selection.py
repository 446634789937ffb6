"""The rows of a site that take part in a job, and the secret that their noise is drawn from.

The noise belongs to the set of rows and not to the words of the filter. So another spelling gives no second draw to
average, and a set that differs by one row shares no draw with this one.
"""

from dataclasses import dataclass

from skmeans_node.features.where import RowFilter
from skmeans_node.node.rows import Rows
from skmeans_node.spec.wire import digest

_SPARE_ROWS = 5  # at most; were the fewest rows a known number, a site's dropping out would give its count


@dataclass(frozen=True)
class ChosenRows:
    rows: Rows
    noise_secret: bytes
    warning: str | None = None  # for this site alone


def select(rows: Rows, where: str | None, secret: bytes, fewest_rows: int) -> ChosenRows:
    """It blocks. A site that has too few such rows goes on with none, since to refuse would tell the others so."""
    if where is None:
        return ChosenRows(rows, secret)
    row_filter = RowFilter(where, rows.columns)
    kept = rows.selected(row_filter)
    if kept.n_rows == rows.n_rows:
        return ChosenRows(rows, secret)
    warning = None if kept.n_rows else "none of its rows meets --where"
    spare = digest("fewest rows", secret, kept.digest)[0] % (_SPARE_ROWS + 1)
    if fewest_rows and 0 < kept.n_rows < fewest_rows + spare:
        warning = f"only {kept.n_rows} of its rows meet --where, too few to hide; they got labels, but are in no total"
        kept = rows.selected(row_filter.closed())
    return ChosenRows(kept, digest("selected rows", secret, kept.digest), warning)

"""The rows of a site that take part in a job, and the secret that their noise is drawn from.

Every filter gets noise of its own, even if it picks the same rows as another. Were the noise that of the set of rows,
`hiv == yes` and `hiv == yes and born != 1961` would give the same totals just when that one person is not among them.
"""

from collections.abc import Collection
from dataclasses import astuple, dataclass

from skmeans_node.features.where import RowFilter
from skmeans_node.node.rows import Rows
from skmeans_node.privacy.withholding import FEWEST_VALUES
from skmeans_node.spec.where import parse_where
from skmeans_node.spec.wire import digest

_SPARE_ROWS = 5  # at most; were the fewest rows a known number, a site's dropping out would give its count


@dataclass(frozen=True)
class ChosenRows:
    rows: Rows
    noise_secret: bytes
    warning: str | None = None  # for this site alone
    filtered_out: Collection[int] = ()  # the places of the columns in which enough values are left out to count


def select(rows: Rows, where: str | None, secret: bytes, fewest_rows: int) -> ChosenRows:
    """It blocks. A site that has too few such rows goes on with none, since to refuse would tell the others so."""
    if where is None:
        return ChosenRows(rows, secret)
    row_filter = RowFilter(where, rows.columns)
    kept = rows.selected(row_filter)
    conditions = (part for condition in parse_where(where) for part in astuple(condition))
    secret = digest("selected rows", secret, rows.digest, *conditions)
    warning = None if kept.n_rows else "none of its rows meets --where"
    spare = digest("fewest rows", secret)[0] % (_SPARE_ROWS + 1)
    if fewest_rows and 0 < kept.n_rows < fewest_rows + spare:
        warning = f"only {kept.n_rows} of its rows meet --where, too few to hide; they got labels, but are in no total"
        kept = rows.selected(row_filter.closed())
    if rows.n_rows - kept.n_rows < fewest_rows + spare * bool(fewest_rows):
        return ChosenRows(kept, secret, warning)  # the noise hides so few rows, wherever they are
    fewest_values = FEWEST_VALUES if fewest_rows else 1
    filtered_out = [
        at
        for at, (whole, part) in enumerate(zip(rows.columns, kept.columns, strict=True))
        if (rows.n_rows - whole.n_missing) - (kept.n_rows - part.n_missing) >= fewest_values
    ]
    return ChosenRows(kept, secret, warning, filtered_out)

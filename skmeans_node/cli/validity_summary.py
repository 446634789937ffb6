"""Whether a job's clusters are real, and how the sites that the reader holds fit them, on the terminal."""

from collections.abc import Mapping

from rich.console import Console

from skmeans_node.cli import terminal
from skmeans_node.report.figures import score
from skmeans_node.report.site_fit import SiteFit
from skmeans_node.report.validity import findings, stability_line
from skmeans_node.spec.model import Model

_MOST_CLUSTERS = 10
_MOST_SITES = 20


def print_validity(console: Console, model: Model) -> None:
    lines = [f"{heading}: {text}" for heading, text in findings(model).items()]
    if lines:
        console.print(*filter(None, [*lines, stability_line(model)]), "", sep="\n")


def print_site_fits(console: Console, model: Model, fits: Mapping[str, SiteFit]) -> None:
    """Of many sites, those that fit worst."""
    shown = [(site, fit) for site, fit in fits.items() if fit.n_rows]
    if not shown:
        return
    title = "How each site's rows fit" if shown[1:] else "How this site's rows fit"
    if shown[_MOST_SITES:]:
        shown = sorted(shown, key=lambda each: -(each[1].relative_distance or 0.0))[:_MOST_SITES]
        title = f"The {_MOST_SITES} sites whose rows fit worst"
    clusters = range(len(model.centers) * (len(model.centers) <= _MOST_CLUSTERS))
    table = terminal.table("", "rows", *(f"in {at}" for at in clusters), "distance", "outliers", numbers_from=1)
    for site, fit in shown:
        shares, distance = (f"{fit.shares[at]:.0%}" for at in clusters), score(fit.relative_distance, 2)
        cells = site, f"{fit.n_rows:,}", *shares, distance, f"{fit.n_outliers / fit.n_rows:.1%}"
        table.add_row(*cells, style="yellow" if fit.is_loose else "")
    console.print(f"\n{title} (no other site sees this; a distance of 1 is that of the pooled rows):")
    terminal.show(console, table)

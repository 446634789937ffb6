"""What a job on the ring would reveal, for a steward who has yet to decide."""

from collections.abc import Sequence

from skmeans_node.methods.ring.account import counts_opened
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.transform import parse_transform

_PROTECTION = {
    "blurred": (
        "Each site adds noise to its sums, as large as two of its rows or more, so that comparing rounds or jobs does "
        "not give a row away. This is a safeguard, not a formal guarantee: it does not stand up to someone who "
        "already knows almost every row."
    ),
    "exact": (
        "None: no noise is added. When a single row changes cluster between two rounds, any site can work that row "
        "out from the totals, though not whose it is. A tiny cluster's centre shows its rows, and all results need a "
        "disclosure check before they leave a site."
    ),
}
_CHECKS = (
    "To check the clusters: their silhouette, one figure for how far they follow the sites, histograms along a few "
    "lines between them, and how many of each column's values are round numbers."
)
_RESAMPLES = " Last, the clusters' counts and sums in {} resamples, whose rows each site draws in secret."


def preview(spec: JobSpec, sites: Sequence[str]) -> dict[str, str]:
    return preview_of_totals(spec, sites, _PROTECTION[spec.privacy])


def _later_rounds(spec: JobSpec) -> str:
    if spec.describe:
        return "Then each column's histogram and quartiles, and the correlations, again over all sites."
    beside = f" The same goes for {', '.join(spec.profile)}." if spec.profile else ""
    correlations = " Also the columns' correlations." if spec.privacy != "dp" and spec.k_max > 1 else ""
    return (
        f"Then, in up to {spec.fitting_rounds} rounds, every cluster's count, sum and sum of squares, again over all "
        f"sites. Last, each column's histogram and quartiles by cluster.{beside}{correlations}"
    )


def _of_preparing(spec: JobSpec) -> dict[str, str]:
    told = {}
    if spec.where:
        told["Through the filter"] = (
            f"All of those figures cover only the rows with {spec.where}. Set beside another job's, they also tell of "
            "the rows that only one of the two takes, so look at the filters of earlier jobs."
        )
    if spec.scale == "robust" or any(parse_transform(text)[1].percentiles for text in spec.transform):
        told["To prepare the columns"] = "Their quartiles, or the percentiles to clip at, over all sites together."
    return told


def _checks(spec: JobSpec) -> str:
    return f" {_CHECKS}" * (spec.k_max > 1) + _RESAMPLES.format(spec.stability) * bool(spec.stability)


def preview_of_totals(spec: JobSpec, sites: Sequence[str], protection: str) -> dict[str, str]:
    return {
        "To every site": (
            "The names of the columns, and each column's count, mean and spread over all sites together. "
            + ("" if spec.privacy == "dp" else f"{counts_opened(spec.where)} ")
            + _later_rounds(spec)
            + _checks(spec)
        ),
        **_of_preparing(spec),
        "Of this site's own sums": (
            "With only two sites, the other can subtract its own sums and so see this site's."
            if len(sites) == 2
            else "No other site sees them. It would take all the others together to work them out."
        ),
        "What protects single rows": protection,
        "Only to this site": ("Nothing." if spec.describe else "Which cluster each of its own rows is in.")
        + " No id or label leaves it.",
    }

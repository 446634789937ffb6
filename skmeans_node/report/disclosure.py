"""What a job revealed, and to whom, in words for people who read no protocol."""

import math

from skmeans_node.report.profile import LONE_EXTREMES, promise, site_names
from skmeans_node.report.sealed_disclosure import sealed_disclosures
from skmeans_node.spec.model import Guarantee, Model

_LEVELS = {
    "blurred": (
        "Each site added noise to its sums, as large as two of its rows or, for a large cluster, about its sampling "
        "error, so that comparing rounds or jobs does not give a row away. This is a safeguard, not a formal "
        "guarantee: it does not hide every outlier, nor stand up to someone who already knows almost every row. "
        f"{LONE_EXTREMES}"
    ),
    "exact": (
        "No noise was added, and every site's steward allowed that. When a single row changed cluster between "
        "two rounds, any site could work that row out from the totals, though not whose it was."
    ),
    "dp": "Each site limited what any one row could add to those, and added the full noise to them by itself.",
}


def _guarantee(guarantee: Guarantee) -> str:
    return (
        f"{promise(guarantee)} Whatever anyone knows already, and whatever the other sites do, all that this job "
        f"released would have been nearly as likely with any one row left out: within a factor of "
        f"{math.exp(guarantee.epsilon):,.3g}, give or take a chance of {guarantee.delta:g}. It covers this job alone, "
        "and one row: further jobs, or several rows of one person, add to it. It does not cover how long the job took."
    )


def disclosures(model: Model) -> list[tuple[str, str]]:
    """Pairs of who, and what they learned."""
    if model.sealed is not None:
        return sealed_disclosures(model, model.sealed)
    by_subtraction = (
        "With two sites, each could subtract its own sums and so see the other's."
        if len(model.sites) == 2
        else "No site saw another site's own sums. It would take all the other sites together to work them out."
    )
    later_rounds = "each later round" if model.guarantee else f"each of {model.n_rounds - 1} rounds"
    guaranteed = [("The guarantee", _guarantee(model.guarantee))] if model.guarantee else []
    return [
        *guaranteed,
        (
            f"Every site ({site_names(model)})",
            "The names of the columns, and each column's count, mean and spread over all sites together. Then, in "
            f"{later_rounds}, the centres and every cluster's count, sum and sum of squares, "
            f"again over all sites together. {_LEVELS[model.privacy]}",
        ),
        (
            f"The coordinator ({model.sites[0]})",
            f"The same as every site. {by_subtraction}",
        ),
        ("Each site alone", "Which cluster each of its own rows is in. No row, id or label left a site."),
        ("Anyone on the network", "That the sites talked, when and how much. The content was encrypted."),
        ("A reader of this page", "Only the figures on it, which describe clusters and never a single row."),
    ]

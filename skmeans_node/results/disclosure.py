"""What a job revealed, and to whom, in words for people who read no protocol."""

from skmeans_node.protocol.model import Model
from skmeans_node.results.profile import site_names

_LEVELS = {
    "blurred": (
        "Each site added noise to its sums, about as large as two of its rows, so that comparing one round with "
        "the next does not give a row away. This is a safeguard, not a formal guarantee: it does not hide every "
        "outlier, nor stand up to someone who already knows almost every row."
    ),
    "exact": (
        "No noise was added, and every site's steward allowed that. When a single row changed cluster between "
        "two rounds, any site could work that row out from the totals, though not whose it was."
    ),
}


def disclosures(model: Model) -> list[tuple[str, str]]:
    """Pairs of who, and what they learned."""
    by_subtraction = (
        "With two sites, each could subtract its own sums and so see the other's."
        if len(model.sites) == 2
        else "No site saw another site's own sums. It would take all the other sites together to work them out."
    )
    return [
        (
            f"Every site ({site_names(model)})",
            "The names of the columns, and each column's count, mean and spread over all sites together. Then, in "
            f"each of {model.n_rounds - 1} rounds, the centres and every cluster's count, sum and sum of squares, "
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

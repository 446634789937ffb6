"""What a sealed job revealed, and to whom."""

from skmeans_node.report.profile import LONE_EXTREMES, site_names
from skmeans_node.spec.model import Model, Sealing


def sealed_disclosures(model: Model, sealed: Sealing) -> list[tuple[str, str]]:
    is_blurred = model.privacy == "blurred"
    noise = (
        "Means, spreads and centres carry noise about as large as two rows, and very small clusters are withheld. "
        f"This is a safeguard, not a formal guarantee. {LONE_EXTREMES}"
        if is_blurred
        else "No noise was added, and every steward allowed that, so comparing two such jobs can give a row away."
    )
    result = "the final centres" if model.sizes is None else "the final centres and their sizes"
    return [
        (
            f"Every site ({site_names(model)})",
            "The names of each site's columns and its number of rows; each column's count, mean and spread over all "
            f"sites together; and {result}. No distance, no earlier centre, and not when the centres settled. {noise}",
        ),
        (
            f"The share-holders ({' and '.join(sealed.holders)})",
            "Nothing more: each saw only random-looking numbers. But any two of the holders and the dealer could "
            "together recover every row. Each steward accepted these three.",
        ),
        (f"The dealer ({sealed.dealer})", _dealer(sealed)),
        ("Each site alone", _own(sealed)),
        ("Anyone on the network", "That the sites talked, when and how much. The content was encrypted."),
        (
            "A reader of this page",
            "Only the figures on it" + (", which describe clusters and never a single row." if is_blurred else "."),
        ),
    ]


def _dealer(sealed: Sealing) -> str:
    supplied = "It supplied random numbers, and saw nothing that the holders exchanged."
    if sealed.split == "rows":
        return f"Nothing more. {supplied}"
    own = ", and which other sites hold each of its own ids" if sealed.dealer in sealed.data_sites else ""
    return f"How many ids each group of sites has in common{own}. It compared the ids in blinded form. {supplied}"


def _own(sealed: Sealing) -> str:
    if sealed.split == "rows":
        return "Which cluster each of its own rows is in."
    overlap = "Which of its own ids all sites hold" if sealed.split == "columns" else "How many ids there are in all"
    labels = (
        "With every steward's consent, also the cluster of each of its rows, which says something of the other "
        "sites' columns."
        if sealed.labels
        else "No labels were made."
    )
    sizes = " Counting them gives the clusters' sizes." * (sealed.labels and sealed.split == "columns")
    return f"{overlap}, but no id that it does not hold. {labels}{sizes}"

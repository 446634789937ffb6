"""What a sealed job revealed, and to whom, for people who read no protocol."""

from skmeans_node.methods.account import Account, site_names
from skmeans_node.spec.model import Model, Sealing

_BLURRED = (
    "Means, spreads and centres carry noise about as large as two rows, and very small clusters are withheld. "
    "This is a safeguard, not a formal guarantee."
)
_EXACT = "No noise was added, and every steward allowed that, so comparing two such jobs can give a row away."


def account(model: Model) -> Account:
    sealed, is_blurred = model.sealed, model.privacy == "blurred"
    assert sealed is not None
    holders = " and ".join(sealed.holders)
    result = "the final centres" if model.sizes is None else "the final centres and their sizes"
    no_data = "" if sealed.dealer in sealed.data_sites else ", which has no data,"
    return Account(
        setting=f"sealed, privacy {model.privacy}",
        procedure=(
            f"The table was split among the sites by {sealed.split}. It was clustered on additive secret shares "
            f"that two of them held, and only the columns' means and spreads and {result} were opened"
            f"{', with a little noise' if is_blurred else ''}."
        ),
        revealed={
            f"Every site ({site_names(model)})": (
                "The names of each site's columns and its number of rows; each column's count, mean and spread over "
                f"all sites together; and {result}. No distance, no earlier centre, and not when the centres "
                f"settled. {_BLURRED if is_blurred else _EXACT}"
            ),
            f"The share-holders ({holders})": (
                "Nothing more: each saw only random-looking numbers. But any two of the holders and the dealer could "
                "together recover every row. Each steward accepted these three."
            ),
            f"The dealer ({sealed.dealer})": _dealer(sealed),
            "Each site alone": _own(sealed),
        },
        has_noise=is_blurred,
        counts_rows_exactly=True,
        remarks=[f"Split by {sealed.split}. {holders} held the shares; {sealed.dealer}{no_data} dealt."],
        size_noise="Counts include a little noise." if is_blurred else "",
        has_whole_rows=sealed.split == "rows",
    )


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

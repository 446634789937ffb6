"""What a sealed job revealed, and to whom, for people who read no protocol."""

from skmeans_node.methods.disclosure import Disclosure, site_names
from skmeans_node.spec.model import Model, Sealing

_BLURRED = (
    "Means, spreads and centres carry noise about as large as two rows, and very small clusters are withheld. "
    "This is a safeguard, not a formal guarantee."
)
_MATCHED = {
    "rows": "",
    "columns": " Records were matched by blinded ids, and only those that every site held were used.",
    "cells": " Records were matched by blinded ids, and those that any site held were used.",
}
_EXACT = "No noise was added, and every steward allowed that, so comparing two such jobs can give a row away."


def account(model: Model) -> Disclosure:
    sealed, is_blurred = model.sealed, model.privacy == "blurred"
    assert sealed is not None
    holders, result = " and ".join(sealed.holders), _result(model)
    tails = ", and how many rows lie far out in it," * (is_blurred and model.converged is not None)
    return Disclosure(
        setting=f"sealed, privacy {model.privacy}",
        procedure=(
            f"{_origin(sealed)} It was clustered on additive secret shares "
            f"that two sites held{', with oblivious transfer in place of a third party' * (sealed.dealer is None)}, "
            f"and only the following were opened{', with a little noise' * is_blurred}: the columns' pooled "
            f"statistics, {result}.{' Isolated extreme values could be capped.' * is_blurred}"
        ),
        revealed={
            f"Every site ({site_names(model)})": (
                f"The names of each site's columns and its number of rows; each column's count, mean and spread{tails} "
                f"over all sites together, and whether it holds just two values; and {result}. No distance, no "
                f"earlier centre, and not when the centres settled. {_BLURRED if is_blurred else _EXACT}"
            ),
            **_role_holders(sealed),
            **_of_contributors(sealed),
            "Each site alone": _own(sealed),
        },
        counts_rows_exactly=True,
        remarks=[
            f"Split by {sealed.split}. " * (not sealed.contributors) + f"{holders} held the shares; {_source(sealed)}."
        ],
        size_noise="Counts include a little noise." if is_blurred else "",
        has_fixed_iterations=True,
        has_whole_rows=sealed.split == "rows",
        n_contributors=sealed.contributors.count if sealed.contributors else 0,
    )


def _origin(sealed: Sealing) -> str:
    if sealed.contributors is None:
        return f"The table was split among the sites by {sealed.split}.{_MATCHED[sealed.split]}"
    share = f"{sealed.contributors.rows:,} of the table's rows" if sealed.data_sites else "The table's rows"
    return f"{share} were sent as shares by contributors, and checked against public bounds."


def _of_contributors(sealed: Sealing) -> dict[str, str]:
    if sealed.contributors is None:
        return {}
    return {
        "About the contributors": "Every site learned how many there are, and each column's count, mean and spread "
        "over their rows alone. The holders also know which invitations were used, when and for how many rows, and "
        "which of those rows failed the check. A holder that invented contributors would hide the real ones less."
    }


def _result(model: Model) -> str:
    parts = ["the final centres", *["their sizes"] * (model.sizes is not None)]
    if model.scores:
        parts.append("the inertia of each k" if len(model.scores) > 1 else "the inertia")
    if model.profile is not None:
        parts.append("a profile of each cluster's columns")
    if model.converged is not None:
        parts.append("whether the centres had settled")
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


def _source(sealed: Sealing) -> str:
    if sealed.dealer is None:
        return "there was no dealer, so they used oblivious transfer"
    return f"{sealed.dealer}{'' if sealed.dealer in sealed.data_sites else ', which has no data,'} dealt"


def _role_holders(sealed: Sealing) -> dict[str, str]:
    holders = f"The share-holders ({' and '.join(sealed.holders)})"
    if sealed.dealer is None:
        first = sealed.holders[0]
        matched = f" {first} compared the ids in blinded form, and learned {_overlaps(sealed, first)}."
        return {
            holders: "Each saw only random-looking numbers, and no dealer took part. The two could together recover "
            f"every row. Each steward accepted them.{matched * (sealed.split != 'rows')}"
        }
    supplied = "It supplied random numbers, and saw nothing that the holders exchanged."
    matched = f"It compared the ids in blinded form, and learned {_overlaps(sealed, sealed.dealer)}."
    return {
        holders: "Nothing more: each saw only random-looking numbers. But any two of the holders and the dealer could "
        "together recover every row. Each steward accepted these three.",
        f"The dealer ({sealed.dealer})": f"{'Nothing more.' if sealed.split == 'rows' else matched} {supplied}",
    }


def _overlaps(sealed: Sealing, matcher: str) -> str:
    own = ", and which other sites hold each of its own ids" if matcher in sealed.data_sites else ""
    return f"how many ids each group of sites has in common{own}"


def _own(sealed: Sealing) -> str:
    if not sealed.data_sites:
        return "Nothing. A contributor labels its own rows with the published model."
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

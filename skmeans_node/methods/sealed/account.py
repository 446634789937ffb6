"""What a sealed job reveals, and to whom, for people who read no protocol."""

from collections.abc import Sequence

from skmeans_node.content.numbers import in_words
from skmeans_node.content.view import Disclosure
from skmeans_node.methods.disclosure import every_site, revealed_by_preparing
from skmeans_node.spec.fields import Split
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Model, Sealing

_PROTECTION = {
    "blurred": (
        "Means, spreads and centres carry noise about as large as two rows, and very small clusters are withheld. "
        "This is a safeguard, not a formal guarantee."
    ),
    "exact": "None: no noise is added, which every steward must allow, so comparing two such jobs can give a row away.",
}
_MATCHED = {
    "rows": "",
    "columns": " Records were matched by blinded ids, and only those that every site held were used.",
    "cells": " Records were matched by blinded ids, and those that any site held were used.",
}


def sealed_reveals(
    spec: JobSpec, sites: Sequence[str], of_analyses: Sequence[str], model: Model | None
) -> dict[str, str]:
    """Before the job there is no model, and the roles are not settled."""
    sealed = model.sealed if model else None
    is_recent = model is None or model.converged is not None  # the first release opened less
    tails = ", and how many rows lie far out in it," if spec.privacy == "blurred" and is_recent else ""
    result = _result(spec.opens_sizes, len(spec.ks) if spec.inertia or spec.ks[1:] else 0, False, is_recent)
    opened = (
        f"The names of each site's columns and its number of rows; each column's count, mean and spread{tails} over "
        f"all sites together, and whether it holds just two values; and {result}."
    )
    hidden = "No distance, no earlier centre, and not when the centres settled."
    told = {every_site(sites): " ".join([opened, *of_analyses, hidden])} | revealed_by_preparing(spec)
    # Before the job, a third site may yet turn out to have no data.
    if spec.split == "rows" and (len(sealed.data_sites) == 2 if sealed else len(sites) <= 3):
        told["A site's own sums"] = (
            "If only two sites have data, each can subtract its own sums and so see the other's."
        )
    told |= _role_holders(spec, sealed)
    if spec.split != "rows":
        told["From matching the ids"] = _matching(spec.split, sealed)
    if sealed is not None and sealed.contributors is not None:
        told["About the contributors"] = (
            "Every site learns how many there are, and each column's count, mean and spread over their rows alone. The "
            "holders also know which invitations were used, when and for how many rows, and which of those rows failed "
            "the check. A holder that invented contributors would hide the real ones less."
        )
    return told | {"What protects single rows": _PROTECTION[spec.privacy], "Each site alone": _own(spec.split, sealed)}


def sealed_disclosure(model: Model) -> Disclosure:
    sealed = model.sealed
    assert sealed is not None
    transfer = ", with oblivious transfer in place of a third party" if sealed.dealer is None else ""
    noise, capping = (
        (", with a little noise", " Isolated extreme values could be capped.") if model.has_noise else ("", "")
    )
    result = _result(model.sizes is not None, len(model.scores), model.profile is not None, model.converged is not None)
    split = "" if sealed.contributors else f"Split by {sealed.split}. "
    return Disclosure(
        setting=f"sealed, privacy {model.privacy}",
        procedure=(
            f"{_origin(sealed)} It was clustered on additive secret shares that two sites held{transfer}, and only the "
            f"following were opened{noise}: the columns' pooled statistics, {result}.{capping}"
        ),
        counts_rows_exactly=True,
        remarks=[f"{split}{' and '.join(sealed.holders)} held the shares; {_source(sealed)}."],
        size_noise="Counts include a little noise." if model.has_noise else "",
        has_fixed_iterations=True,
        has_whole_rows=sealed.split == "rows",
        n_contributors=sealed.contributors.count if sealed.contributors else 0,
    )


def _origin(sealed: Sealing) -> str:
    if sealed.contributors is None:
        return f"The table was split among the sites by {sealed.split}.{_MATCHED[sealed.split]}"
    share = f"{sealed.contributors.rows:,} of the table's rows" if sealed.data_sites else "The table's rows"
    return f"{share} were sent as shares by contributors, and checked against public bounds."


def _result(has_sizes: bool, n_inertias: int, has_profile: bool, tells_settling: bool) -> str:
    parts = {
        "the final centres": True,
        "their sizes": has_sizes,
        "the inertia of each k" if n_inertias > 1 else "the inertia": n_inertias > 0,
        "a profile of each cluster's columns": has_profile,
        "whether the centres had settled": tells_settling,
    }
    return in_words([part for part, is_opened in parts.items() if is_opened])


def _source(sealed: Sealing) -> str:
    if sealed.dealer is None:
        return "there was no dealer, so they used oblivious transfer"
    return f"{sealed.dealer}{'' if sealed.dealer in sealed.data_sites else ', which has no data,'} dealt"


def _role_holders(spec: JobSpec, sealed: Sealing | None) -> dict[str, str]:
    roles = [*sealed.holders, *filter(None, [sealed.dealer])] if sealed else spec.roles
    sees = "Each sees only random-looking numbers"
    if roles is None:
        who = "These are the first sites, if every steward accepts them."
        return {"The sites with a role": f"{who} {sees}, but any two of them together could recover every row."}
    holders = f"The share-holders ({roles[0]} and {roles[1]})"
    if len(roles) == 2:
        return {
            holders: f"{sees}, and no dealer takes part. The two could together recover every row. "
            "Every steward must accept them."
        }
    return {
        holders: f"{sees}. But any two of the holders and the dealer could together recover every row. "
        "Every steward must accept these three.",
        f"The dealer ({roles[2]})": "It supplies random numbers, and sees nothing that the holders exchange.",
    }


def _matching(split: Split, sealed: Sealing | None) -> str:
    matcher = (sealed.dealer or sealed.holders[0]) if sealed else "The dealer, or with none the first holder,"
    own = ", and which other sites hold each of its own ids" if sealed is None or matcher in sealed.data_sites else ""
    overlap = "which of its own ids all sites hold" if split == "columns" else "how many ids there are in all"
    return (
        f"{matcher} compares the ids in blinded form, and learns how many ids each group of sites has in common{own}. "
        f"Each site learns {overlap}, but no id that it does not hold. The means and spreads of a column that only "
        "one site holds are that site's own."
    )


def _own(split: Split, sealed: Sealing | None) -> str:
    if sealed is not None and not sealed.data_sites:
        return "Nothing. A contributor labels its own rows with the published model."
    if split == "rows":
        return "Which cluster each of its own rows is in."
    if sealed is not None and not sealed.labels:
        return "No labels were made."
    sizes = " Counting them gives the clusters' sizes." if split == "columns" else ""
    return (
        "With every steward's consent, the cluster of each of its rows, which says something of the other sites' "
        f"columns.{sizes}"
    )

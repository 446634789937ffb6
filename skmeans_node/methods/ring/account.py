"""What a job on the ring revealed, and to whom, for people who read no protocol."""

from dataclasses import replace

from skmeans_node.methods.disclosure import Disclosure, site_names
from skmeans_node.spec.model import Model

PI_SUM = (
    "The sites exchanged only masked totals, which were added by the secure sum of sk-means (Gheid and Challal, 2016), "
    "so no row left its site."
)
_BLURRED = (
    "Each site added noise to its sums, as large as two of its rows or, for a large cluster, about its sampling "
    "error, so that comparing rounds or jobs does not give a row away. The sites also counted, with noise, the rows "
    "far out in each column, so that a value beyond nearly all of them could be capped. This is a safeguard, not a "
    "formal guarantee: it does not stand up to someone who already knows almost every row."
)
_EXACT = (
    "No noise was added, and every site's steward allowed that. When a single row changed cluster between "
    "two rounds, any site could work that row out from the totals, though not whose it was."
)


def account(model: Model) -> Disclosure:
    exact = Disclosure(
        setting=f"privacy {model.privacy}",
        procedure=f"{PI_SUM} No noise was added.",
        revealed=revealed_by_totals(model, _EXACT),
        counts_rows_exactly=True,
    )
    if model.privacy == "exact":
        return exact
    return replace(
        exact,
        procedure=(
            f"{PI_SUM} Each site added a little noise to its totals, isolated extreme values could be capped, and very "
            "small clusters were not allowed. These are safeguards, not a formal guarantee of privacy."
        ),
        revealed=revealed_by_totals(model, _BLURRED),
        counts_rows_exactly=False,
        size_noise="Counts include a little noise.",
    )


def _studied(model: Model) -> str:
    """What was opened after the clusters were found."""
    figures, parts = model.profile.figures if model.profile else [], []
    if any(each.q1 for each in figures):
        parts.append("the columns' histograms and quartiles by cluster")
    if not all(each.is_clustered for each in figures):
        parts.append("the clusters' totals in the profile columns")
    if model.profile and model.profile.correlations:
        parts.append("the sums behind the columns' correlations")
    if model.validity:
        parts.append("the totals that check the clusters")
    if model.validity and model.validity.resamples:
        parts.append(f"the clusters' totals in {model.validity.resamples} resamples")
    return f" Last: {'; '.join(parts)}." if parts else ""


def counts_opened(where: str | None) -> str:
    """Under dp, nothing is counted by site."""
    sites = "fill each column, take part with rows, and leave rows out" if where else "fill each column"
    return f"Also how many sites {sites}, and which columns hold just two values."


def revealed_by_totals(model: Model, protection: str) -> dict[str, str]:
    counted = "" if model.privacy == "dp" else f" {counts_opened(model.where)}"
    by_subtraction = (
        "With two sites, each could subtract its own sums and so see the other's."
        if len(model.sites) == 2
        else "No site saw another site's own sums. It would take all the other sites together to work them out."
    )
    return {
        f"Every site ({site_names(model)})": (
            f"The names of the columns, and each column's count, mean and spread over all sites together.{counted} "
            "Then, in each later round, the centres and every cluster's count, sum and sum of squares, again over all "
            f"sites together.{_studied(model)} {protection}"
        ),
        f"The coordinator ({model.sites[0]})": f"The same as every site. {by_subtraction}",
        "Each site alone": "Which cluster each of its own rows is in. No row, id or label left a site.",
    }

"""What a job on the ring revealed, and to whom, for people who read no protocol."""

from dataclasses import replace

from skmeans_node.methods.account import Account, site_names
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


def account(model: Model) -> Account:
    exact = Account(
        setting=f"privacy {model.privacy}",
        procedure=f"{PI_SUM} No noise was added.",
        revealed=revealed_by_totals(model, _EXACT),
        has_noise=False,
        counts_rows_exactly=True,
    )
    if model.privacy == "exact":
        return exact
    return replace(
        exact,
        procedure=(
            f"{PI_SUM} Each site added a little noise to its totals, isolated extreme values were capped, and very "
            "small clusters were not allowed. These are safeguards, not a formal guarantee of privacy."
        ),
        revealed=revealed_by_totals(model, _BLURRED),
        has_noise=True,
        counts_rows_exactly=False,
        size_noise="Counts include a little noise.",
        choice_rule="is the smallest whose Calinski-Harabasz score is within the noise of the best",
    )


def _profiled(model: Model) -> str:
    if model.profile is None:
        return ""
    beside = (
        "" if all(each.is_clustered for each in model.profile.figures) else ", the same totals of the profile columns"
    )
    correlations = ", and the columns' correlations" if model.profile.correlations else ""
    return f" Last, each column's histogram and quartiles by cluster{beside}{correlations}."


def revealed_by_totals(model: Model, protection: str) -> dict[str, str]:
    by_subtraction = (
        "With two sites, each could subtract its own sums and so see the other's."
        if len(model.sites) == 2
        else "No site saw another site's own sums. It would take all the other sites together to work them out."
    )
    return {
        f"Every site ({site_names(model)})": (
            "The names of the columns, how many sites fill each, and each column's count, mean and spread over all "
            "sites together. Then, in "
            "each later round, the centres and every cluster's count, sum and sum of squares, again over all sites "
            f"together.{_profiled(model)} {protection}"
        ),
        f"The coordinator ({model.sites[0]})": f"The same as every site. {by_subtraction}",
        "Each site alone": "Which cluster each of its own rows is in. No row, id or label left a site.",
    }

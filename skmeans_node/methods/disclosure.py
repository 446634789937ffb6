"""What a job reveals, and to whom. A steward reads these words before the job, and its report repeats them."""

from collections.abc import Sequence

from skmeans_node.content.numbers import listed
from skmeans_node.spec.job import JobSpec

PI_SUM = (
    "The sites exchanged only masked totals, which were added by the secure sum of sk-means (Gheid and Challal, 2016), "
    "so no row left its site."
)


def every_site(sites: Sequence[str]) -> str:
    return f"Every site ({listed(list(sites), 12)})"


def revealed_by_totals(
    spec: JobSpec, sites: Sequence[str], of_analyses: Sequence[str], protection: str
) -> dict[str, str]:
    pooled = ["The names of the columns, and each column's count, mean and spread."]
    if not spec.is_paid_from_budget:
        counted = "fill each column, take part with rows, and leave rows out" if spec.where else "fill each column"
        pooled.append(f"Also how many sites {counted}, and which columns hold just two values.")
    if spec.finds_clusters:
        pooled.append("Then, in each round, the centres and every cluster's count, sum and sum of squares.")
    told = {every_site(sites): " ".join([*pooled, *of_analyses, "All figures are over all sites together."])}
    if spec.where:
        told["Through the filter"] = (
            f"All of those figures cover only the rows with {spec.where}. Set beside another job's, they also tell of "
            "the rows that only one of the two takes, so look at the filters of earlier jobs."
        )
    own = "Nothing more." if spec.describe else "Which cluster each of its own rows is in."
    return (
        told
        | revealed_by_preparing(spec)
        | {
            "A site's own sums": (
                "With two sites, each can subtract its own sums and so see the other's."
                if len(sites) == 2
                else f"No other site sees them, not even the coordinator ({sites[0]}). It would take all the "
                "others together to work them out."
            ),
            "What protects single rows": protection,
            "Each site alone": f"{own} No row, id or label leaves a site.",
        }
    )


def revealed_by_preparing(spec: JobSpec) -> dict[str, str]:
    has_clips = spec.clips and not spec.model_texts  # a model brings its own limits
    if not (spec.finds_clusters and (spec.scale == "robust" or has_clips)):
        return {}
    return {"To prepare the columns": "Their quartiles, or the percentiles to clip at, over all sites together."}

"""Sizes that a job must keep to, checked by every site as soon as it knows them."""

from skmeans_node.privacy.withholding import ROWS_PER_CLUSTER
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError
from skmeans_node.spec.job import JobSpec


def check_size(spec: JobSpec, n_features: int) -> None:
    n_values = spec.n_starts * sum(spec.ks) * n_features
    if n_values > limits.MAX_ROUND_VALUES:
        raise JobError(
            f"starts × clusters × columns comes to {n_values:,}, and the limit is {limits.MAX_ROUND_VALUES:,}; "
            "lower --starts or k, or choose fewer columns"
        )
    # A round of resamples holds their sums, and the last one their tables against the clusters.
    n_values = (spec.stability or 0) * sum(k * (max(k, 2 * n_features) + 2) for k in spec.ks)
    if n_values > 2 * limits.MAX_ROUND_VALUES:
        raise JobError("the resamples are too many for one round; lower --stability or k, or choose fewer columns")


def check_k(spec: JobSpec, n_rows: float, fewest_rows: float) -> None:
    if fewest_rows > 1 and spec.k_max > (largest := round(n_rows) // ROWS_PER_CLUSTER):
        raise JobError(
            f"k may be at most a tenth of the rows, which is {largest} here, so that no cluster shows single rows; "
            "lower k"
        )
    if spec.k_max > n_rows:
        raise JobError(f"k={spec.k_max} is more than the {n_rows:.0f} rows of all sites together; lower k")

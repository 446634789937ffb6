"""Generated tables of the kind that users have, and measures on them. The benchmarks use these too."""

import math

import numpy as np
from sklearn.cluster import KMeans, kmeans_plusplus

from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.privacy.withholding import fewest_rows

FOUR_GROUPS = np.array([[0.0, 0.0], [10.0, 0.0], [0.0, 10.0], [0.0, 14.0]])


def with_rare_flag(seed, n_flagged=36):
    rng = np.random.default_rng(seed)
    rows = FOUR_GROUPS[rng.integers(4, size=6_000)] + rng.normal(0, 0.5, (6_000, 2))
    return np.column_stack([rows, rng.permutation(np.arange(6_000) < n_flagged)])


def heavy_tailed(kind, n_rows, seed, d=4):
    """Spending records: columns that rise and fall together."""
    rng = np.random.default_rng([seed, n_rows])
    if kind == "log-normal":
        return np.exp(0.7 * rng.normal(size=(n_rows, 1)) + rng.normal(size=(n_rows, d)) + 7)
    return 100 * (1 + rng.pareto(2.5, (n_rows, d)))


def mixed_table(seed):
    """The sites' rows and k. Groups show in measurements, counts, flags, categories and amounts with zeros."""
    rng = np.random.default_rng(seed)
    n_rows, k, n_sites = (
        round(math.exp(rng.uniform(math.log(400), math.log(6_000)))),
        rng.integers(2, 7),
        rng.integers(3, 7),
    )
    groups = rng.choice(k, n_rows, p=rng.dirichlet(np.full(k, 4.0)))

    def by_group(low, high):
        return rng.uniform(low, high, k)[groups]

    def category():
        level = (by_group(0, 3) + rng.normal(0, 0.8, n_rows)).clip(0, 2.9).astype(int)
        return level[:, None] == np.arange(3)

    kinds = [
        lambda: by_group(-3, 3) + rng.normal(size=n_rows),
        lambda: rng.poisson(by_group(0.3, 8)),
        lambda: rng.random(n_rows) < by_group(0.05, 0.9),
        lambda: rng.random(n_rows) < rng.uniform(0.005, 0.04),
        category,
        lambda: np.exp(by_group(4, 6) + rng.normal(0, 0.7, n_rows)) * (rng.random(n_rows) < rng.uniform(0.1, 0.6)),
        lambda: np.exp(by_group(0, 1.5) + rng.normal(0, rng.uniform(0.4, 1), n_rows)),
    ]
    chosen = [0, 0, *rng.integers(len(kinds), size=rng.integers(2, 8))]
    parts = [kinds[kind]().astype(float).reshape(n_rows, -1) for kind in chosen]
    for part in parts[1:]:
        part[rng.random(n_rows) < rng.choice([0, 0, 0.05, 0.25])] = np.nan
    ends = np.cumsum(20 + rng.multinomial(n_rows - 20 * n_sites, rng.dirichlet(np.full(n_sites, 1.5))))
    sites = np.split(np.hstack(parts), ends[:-1])
    if n_sites > 3 and rng.random() < 0.3:
        sites[-1][:, 1] = np.nan
    return sites, int(k)


def squared_distances(rows, centers):
    """(n, k) over each row's present cells, with the pooled rows scaled as `balanced` does."""
    scale = np.nanstd(rows, axis=0)
    scale[scale == 0] = 1
    scale[[len(np.unique(column[~np.isnan(column)])) == 2 for column in rows.T]] *= math.sqrt(3)
    return np.stack([np.nansum(np.square((rows - center) / scale), axis=1) for center in centers], axis=1)


def true_inertia(rows, centers):
    return float(squared_distances(rows, centers).min(axis=1).sum())


def true_sizes(rows, centers):
    return np.bincount(squared_distances(rows, centers).argmin(axis=1), minlength=len(centers))


def cost_against_exact(seed):
    """The default's inertia over that of `exact` on a mixed table; NaN if `exact` has too small a cluster."""
    sites, k = mixed_table(seed)
    rows, exact = np.concatenate(sites), simulate(sites, k, privacy="exact")
    if min(exact.model.sizes) < fewest_rows(len(sites)):
        return math.nan
    return true_inertia(rows, simulate(sites, k, noise_seed=seed).centers) / true_inertia(rows, exact.centers)


def best_by_restarts(rows, k, n_sites, n_starts=200):
    """The least inertia among scikit-learn's runs that leave no cluster too small to publish. It may be infinite."""
    points = rows / rows.std(axis=0)
    runs = (
        KMeans(k, init=["k-means++", "random"][seed % 2], n_init=1, random_state=seed).fit(points)
        for seed in range(n_starts)
    )
    return min(
        (run.inertia_ for run in runs if np.bincount(run.labels_).min() >= fewest_rows(n_sites)), default=math.inf
    )


def best_publishable(rows, k, n_sites, n_starts=40):
    """The least inertia that a search with all the rows at hand finds among clusterings with no small cluster.

    Each start runs Lloyd, but draws a small cluster's centre towards its neighbour and then holds it there.
    """
    points, fewest, best = rows / rows.std(axis=0), math.floor(fewest_rows(n_sites)) + 1, math.inf
    norms, rng = np.square(points).sum(), np.random.default_rng(0)
    for start in range(n_starts):
        centers = kmeans_plusplus(points, k, random_state=start)[0] if start % 2 else rng.permutation(points)[:k]
        held = np.zeros(k, bool)
        for _ in range(150):
            scores = np.square(centers).sum(axis=1) - 2 * points @ centers.T
            labels, old = scores.argmin(axis=1), centers.copy()
            counts = np.bincount(labels, minlength=k)
            if not (small := counts < fewest).any():
                best = min(best, norms + scores[np.arange(len(points)), labels].sum())
            held |= small
            means = np.column_stack([np.bincount(labels, column, k) for column in points.T]) / counts.clip(1)[:, None]
            centers[~held] = means[~held]
            for cluster in np.flatnonzero(small):
                ways = old[~small] - old[cluster]
                centers[cluster] += 0.04 * ways[np.square(ways).sum(axis=1).argmin()]
            if np.abs(centers - old).max() < 1e-3:
                break
    return best

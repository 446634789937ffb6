"""Made-up tables whose groups are known. The benchmarks use these too."""

from itertools import pairwise

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from skmeans_node.tables.load import table_from_frame
from skmeans_node.tables.source import TableSource


def as_sites(rows, shares=(1, 1, 1)):
    """A data frame, cut into sites of these relative sizes. Its text columns are declared as categories."""
    levels = {name: sorted(rows[name].dropna().unique()) for name in rows if rows[name].dtype.kind not in "fi"}
    source = TableSource(path="memory", categories=levels, missing={"*": []})
    ends = np.rint(np.cumsum([0, *shares]) / sum(shares) * len(rows)).astype(int)
    return [table_from_frame(rows[a:b].reset_index(drop=True), source) for a, b in pairwise(ends)]


def clear_groups(seed):
    """3 to 8 groups beside 0 to 8 idle columns, and their number. None if k-means at that k would miss them."""
    rng = np.random.default_rng(seed)
    k, d, n_idle, n = rng.integers(3, 9), rng.integers(2, 9), rng.integers(0, 9), rng.choice([600, 1_500])
    group = rng.choice(k, n, p=rng.dirichlet(np.full(k, rng.choice([4, 50]))))
    telling = rng.normal(0, rng.choice([2.5, 4, 6]), (k, d))[group] + rng.normal(size=(n, d))
    rows = np.hstack([telling, rng.normal(size=(n, n_idle))])
    found = KMeans(k, n_init=10, random_state=0).fit_predict(rows / rows.std(axis=0))
    return (rows, int(k)) if adjusted_rand_score(group, found) > 0.9 else None


def cloud(seed):
    """Rows with no groups: normal, uniform, log-normal, or normal with one common factor."""
    rng = np.random.default_rng(seed)
    shape = rng.choice([300, 1_500]), rng.choice([1, 2, 3, 5, 10, 20])
    normal = rng.normal(size=shape)
    return [normal, rng.random(shape), np.exp(normal), normal + rng.normal(size=(shape[0], 1))][seed % 4]


def beside_idle_flags(seed, n=900):
    """Three groups in two measurements, and five flags that carry nothing."""
    rng = np.random.default_rng(seed)
    group, means = rng.integers(3, size=n), np.array([[0, 0], [3.7, 0], [1.85, 3.2]])
    rows = pd.DataFrame(means[group] + rng.normal(size=(n, 2)), columns=["a", "b"])
    shares = (0.5, 0.4, 0.3, 0.2, 0.1)
    return rows.assign(**{f"flag{at}": 1.0 * (rng.random(n) < share) for at, share in enumerate(shares)}), group


def in_flags_alone(seed, n=900):
    """Three groups that each tend to have two of six flags."""
    rng = np.random.default_rng(seed)
    group = rng.integers(3, size=n)
    shares = np.where(np.arange(6) // 2 == group[:, None], 0.92, 0.08)
    return pd.DataFrame(1.0 * (rng.random((n, 6)) < shares), columns=[f"flag{at}" for at in range(6)]), group

"""A made-up cohort of patients, and its profile as pandas reads it."""

import io
from itertools import pairwise

import numpy as np
import pandas as pd

from skmeans_node.analyses.profile.csv_file import write_profile_csv
from skmeans_node.methods.registry import view_of
from skmeans_node.tables.load import table_from_frame
from skmeans_node.tables.source import TableSource

LEVELS = {"sex": ["female", "male"], "ward": ["heart", "lung", "other"]}
CLUSTERED = ["age", "albumin", "crp", "sex"]
PROFILED = ["death", "stay", "ward"]
GROUP_SHARES = [0.55, 0.33, 0.12]
AGES, ALBUMINS, DEATHS = np.array([[35.0, 60.0, 85.0], [45.0, 25.0, 42.0], [0.1, 0.3, 0.5]])
WARDS = np.array([[0.2, 0.3, 0.5], [0.4, 0.3, 0.3], [0.6, 0.25, 0.15]])


def patients(n, seed=0):
    """Three groups that age and albumin set far apart, with gaps and skewed columns. `group` is the truth."""
    rng = np.random.default_rng(seed)
    group = rng.choice(3, n, p=GROUP_SHARES)
    rows = {
        "age": np.rint(AGES[group] + rng.normal(0, 3, n)),
        "albumin": ALBUMINS[group] + rng.normal(0, 1.5, n),
        "crp": np.where(rng.random(n) < 0.15, np.nan, rng.lognormal(1 + group / 2, 0.4)),
        "sex": np.where(rng.random(n) < 0.4, "female", "male"),
        "death": (rng.random(n) < DEATHS[group]) * 1.0,
        "stay": np.where(rng.random(n) < 0.25, np.nan, rng.gamma(2 + group, 2)),
        "ward": np.array(LEVELS["ward"])[(rng.random((n, 1)) > WARDS.cumsum(axis=1)[group, :2]).sum(axis=1)],
    }
    return pd.DataFrame(rows | {"group": group})


def sites_of(rows, levels=LEVELS):
    """Three of unequal size."""
    rows = rows.drop(columns="group", errors="ignore")
    source = TableSource(path="memory", categories={name: own for name, own in levels.items() if name in rows})
    ends = [0, len(rows) // 10, len(rows) // 2, len(rows)]
    return [table_from_frame(rows[start:end].reset_index(drop=True), source) for start, end in pairwise(ends)]


def read_profile(file):
    lines = pd.read_csv(file, dtype={"cluster": str, "level": str})
    return lines.fillna({"level": ""}).set_index(["column", "level", "cluster"]).sort_index()


def profile_of(model):
    file = io.BytesIO()
    write_profile_csv(view_of(model), file)
    return read_profile(io.BytesIO(file.getvalue()))


def groups_of(rows, labels):
    """By the name that profile.csv gives each."""
    return {str(cluster): rows[labels == cluster] for cluster in np.unique(labels[labels >= 0])} | {
        "all": rows[labels >= 0]
    }


def assert_quartiles(found, values, slack):
    for name, share in {"q1": 0.25, "median": 0.5, "q3": 0.75}.items():
        low, high = values.quantile([share - slack, share + slack])
        assert low <= found[name] <= high, (values.name, name, low, found[name], high)

"""Private jobs on small tables. The noise is fresh, so every margin in these tests is many deviations wide."""

import numpy as np

from skmeans_node.node.views import status
from skmeans_node.service.launch.loopback import EVERY_CONSENT

CENTERS = np.array([[-10.0, -10.0], [10.0, -10.0], [0.0, 10.0]])
SETTINGS = EVERY_CONSENT | {"bounds": {"*": [-20, 20]}}
DP = {"privacy": "dp", "epsilon": 1.0}


def clustered(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    return CENTERS[rng.integers(3, size=n_rows)] + rng.normal(size=(n_rows, 2))


SITES = [clustered(6_000, seed) for seed in range(3)]


def furthest_miss(centers):
    """How far a true centre is from the nearest one found."""
    return np.linalg.norm(CENTERS[:, None] - np.array(centers), axis=2).min(axis=1).max()


def budget(simulation, name="p2"):
    return simulation.do(lambda: status(simulation.nodes[name], []))["datasets"][0]["budget"]


def query(simulation, name, sql):
    return simulation.nodes[name].site.store.db.execute(sql).fetchall()

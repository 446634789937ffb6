"""Private jobs on small tables."""

from fractions import Fraction

import numpy as np

from skmeans_node.compute.clipped import ClippedRows
from skmeans_node.compute.local import LocalPartition
from skmeans_node.features.columns import Layout
from skmeans_node.features.feature import Feature
from skmeans_node.methods.dp.questions import BoundedRows
from skmeans_node.methods.dp.step import ClippedStep
from skmeans_node.node.views import status
from skmeans_node.privacy.dp import PARTS, released
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.service.local.sites import EVERY_CONSENT
from skmeans_node.spec.model import Input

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


def one_site(rows, low, high, mean=0, gaps=0):
    """A site's rows, all numeric and with the same bounds. The first `gaps` columns are known to have some."""
    d = rows.shape[1]
    layout, features = Layout([Input(name=f"c{at}") for at in range(d)]), [Feature(at) for at in range(d)]
    clipped = ClippedRows(rows, features, np.full(d, float(low)), np.full(d, float(high)))
    site = BoundedRows(layout, [], LocalPartition(rows, features), clipped)
    counts = [90] * gaps + [100] * (d - gaps)
    site.prepare(PooledScale.of(layout, np.array([100.0, *counts, *[mean] * d, *[1] * d]), "none", fill="none"))
    return site


def step_at(site, step, probes):
    return ClippedStep.about(site.frame, step, probes, PARTS)


def answer(site, question, rho):
    """What the site adds to the sum."""
    return question.opened(released(question.measure(site), Fraction(rho)))

"""Transforms, weights and robust scales in sealed jobs."""

import numpy as np
import pytest

from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.methods.sealed.noise import Noise
from skmeans_node.tables.table import Table
from tests.methods.sealed.helpers import as_init, cut, labels_by_id, names_of
from tests.predicting import predicted_clusters
from tests.support import dealt

pytestmark = pytest.mark.slow
PREPARED = {"transform": ["c1=log", "c2=cycle:24", "c3=clip:5,95"], "weight": ["c4=4"], "scale": "robust"}


def two_groups(n_rows=200):
    """Amounts round 10 and 1,000, hours round midnight and noon, a heavy tail, and a measurement with gaps."""
    rng, group = np.random.default_rng(0), np.arange(n_rows) % 2
    amounts = 10 * 100.0**group * np.exp(rng.normal(0, 0.3, n_rows))
    hours = (12 * group + rng.normal(0, 1, n_rows)) % 24
    rows = np.column_stack([amounts, hours, rng.standard_t(4, n_rows), group + rng.normal(0, 0.3, n_rows)])
    rows[5::9, 3] = np.nan
    return rows


@pytest.mark.parametrize("split", ["rows", "columns", "cells"])
def test_exact_equals_the_ring_and_predict_gives_the_labels(split):
    rows = two_groups()
    options = PREPARED | {"init": as_init(rows[:2]), "privacy": "exact", "max_iter": 3}
    ring = simulate(dealt(rows, 3), **options).model
    ending = simulate(cut(rows, split, 2, np.random.default_rng(0)), mode="sealed", split=split, **options)
    sealed = ending.model
    assert (sealed.inputs, sealed.scale, sealed.mean) == (ring.inputs, ring.scale, ring.mean)
    np.testing.assert_allclose(sealed.transformed_centers, ring.transformed_centers, atol=1e-5)
    np.testing.assert_allclose(sealed.centers, ring.centers, rtol=1e-4, atol=1e-4)
    predicted = predicted_clusters(sealed, Table.from_array(rows, names_of(rows)))
    labels = labels_by_id(ending, "p2")
    assert len(labels) > 50 and all(
        label == predicted[int(name[4:])] for name, label in labels.items() if "row" in name
    )


def test_the_default_shows_centres_in_the_units_of_the_data():
    tables = cut(two_groups(600), "columns", 2, np.random.default_rng(0))
    night, day = simulate(tables, 2, split="columns", starts=2, max_iter=2, **PREPARED).model.centers
    assert (night[0], day[0]) == pytest.approx((10, 1_000), rel=0.1)
    assert min(night[1], 24 - night[1]) < 0.5 and abs(day[1] - 12) < 0.5


def test_another_clip_keeps_the_lasting_noise_and_other_data_do_not(monkeypatch):
    keys, rms, rows = [], Noise.rms, two_groups()

    def note_key(noise, errors):
        keys.extend([] if noise.engine._deals else noise.lasting_keys[2:3])
        return rms(noise, errors)

    monkeypatch.setattr(Noise, "rms", note_key)
    with Simulation([*dealt(rows, 3), None]) as simulation:

        def of_holders(clip):
            keys.clear()
            simulation.run(2, mode="sealed", transform=f"c3=clip:{clip}", starts=1, max_iter=1)
            return set(keys)

        first, other_clip = of_holders("5,95"), of_holders("10,90")
        rows[:, 2] += 1e-3
        simulation.machines["p3"].table = Table.from_array(dealt(rows, 3)[2], names_of(rows))
        other_data = of_holders("5,95")
    assert len(first) == 2 and first == other_clip and first.isdisjoint(other_data)

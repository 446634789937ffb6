"""What one site lets out: bounded by one row's worth, noised to match, and no more telling than stated."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from skmeans_node.compute.clipped import ClippedRows
from skmeans_node.compute.kernels.grids import COUNT_WEIGHT, UNIT, presence_weight
from skmeans_node.compute.partition import Grid
from skmeans_node.features.feature import Feature
from skmeans_node.methods.dp.step import Probe
from skmeans_node.privacy import accounting
from skmeans_node.privacy.dp import PARTS, DpLevel, released
from skmeans_node.rounds.terms import Votes
from skmeans_node.spec.errors import ProtocolError
from tests.methods.dp.auditor import TARGETS, audit
from tests.methods.dp.helpers import answer, one_site, step_at

pytestmark = pytest.mark.fresh_noise

FEATURES = [Feature(0), Feature(2, 1), Feature(2, 0), Feature(1)]
LOW, HIGH = np.array([-5.0, 0, 0, 0]), np.array([5.0, 1, 1, 1e9])
ANY = st.floats() | st.floats(-6, 6)
CELL = st.floats(-1e100, 1e100) | st.floats(-6, 6) | st.just(math.nan)


@settings(deadline=None, max_examples=200)
@given(
    row=st.tuples(CELL, CELL, st.sampled_from([0.0, 1.0, math.nan])),
    at=st.integers(0, 20),
    frame=arrays(float, (2, 4), elements=ANY),
    centers=arrays(float, (3, 4), elements=ANY),
    radii=arrays(float, 3, elements=ANY),
    asked=arrays(bool, 4),
    fill=st.booleans(),
)
def test_one_row_moves_a_vector_no_further_than_its_stated_bound_whatever_is_asked(
    row, at, frame, centers, radii, asked, fill
):
    grid = Grid(*frame, *frame, reach=1, fill=fill)
    others = np.random.default_rng(0).integers(0, 2, (20, 3)).astype(float)
    tables = [ClippedRows(rows, FEATURES, LOW, HIGH) for rows in (others, np.insert(others, at, row, axis=0))]
    for ask in (
        lambda rows: rows.marginals(*frame, asked),
        lambda rows: rows.pulls(grid, centers, radii, np.flatnonzero(asked)),
        lambda rows: rows.octaves(*frame, asked),
        lambda rows: rows.spreads(grid, centers, radii),
    ):
        (without, bound), (with_it, same_bound) = map(ask, tables)
        assert sum(int(term) ** 2 for term in with_it - without) <= bound == same_bound
        assert not np.isnan(row).all() or np.array_equal(with_it, without)


@pytest.mark.parametrize("fill", [False, True])
def test_pulls_are_the_offsets_of_the_clipped_rows_cut_to_the_radius(fill):
    rng = np.random.default_rng(0)
    rows, centers, radii = rng.normal(0, 4, (500, 2)), rng.normal(size=(3, 2)), np.array([0.5, 2.0, 9.0])
    rows[::7, 0] = np.nan
    mean, scale, low, high = np.array([1.0, -1.0]), np.array([2.0, 3.0]), np.full(2, -5.0), np.full(2, 5.0)
    grid, gapped = Grid(mean, scale, mean, scale, reach=1, fill=fill), np.array([0])
    found = ClippedRows(rows, [Feature(0), Feature(1)], low, high).pulls(grid, centers, radii, gapped)[0].reshape(3, 5)

    points = (np.clip(rows, low, high) - mean) / scale
    offsets = np.nan_to_num((np.nan_to_num(points) if fill else points)[:, None] - centers)
    labels = np.linalg.norm(offsets, axis=2).argmin(axis=1)
    for cluster in range(3):
        own = offsets[labels == cluster, cluster]
        pulls = own / np.maximum(np.linalg.norm(own, axis=1, keepdims=True), radii[cluster])
        assert found[cluster, 0] == len(own) * COUNT_WEIGHT
        assert found[cluster, 4] == (len(own) - 2 * np.isnan(rows[labels == cluster]).sum()) * presence_weight(1)
        assert found[cluster, 1:4] / UNIT == pytest.approx([len(own) - np.square(pulls).sum(), *pulls.sum(0)], abs=2e-3)


@pytest.mark.parametrize("n_models", [1, 4])
def test_a_site_alone_adds_all_the_noise_that_a_share_pays_for(n_models):
    site, probe = one_site(np.empty((0, 1)), 0, 1), Probe(np.zeros((2_000 // n_models, 1)), np.ones(2_000 // n_models))
    noise = answer(site, step_at(site, "lloyd", [probe] * n_models), rho=0.002)
    assert noise.std() == pytest.approx(math.hypot(UNIT, COUNT_WEIGHT) / math.sqrt(2 * 0.002 / n_models), rel=0.06)


def test_noise_is_fresh_and_the_shares_of_a_job_cannot_pass_the_whole():
    site = one_site(np.zeros((5, 1)), 0, 1)
    whole = step_at(site, "lloyd", [Probe(np.zeros((1, 1)), np.ones(1))] * 2)
    assert not np.array_equal(*np.split(answer(site, whole, rho=0.02), 2))
    level = DpLevel(None, n_sites=3, rho=0.02)
    level.admit(whole)
    with pytest.raises(ProtocolError, match="more than the job's privacy budget"):
        level.admit(whole.model_copy(update={"parts": 1}))


def test_totals_with_no_stated_bound_are_not_released():
    with pytest.raises(ProtocolError, match="how far one row can move"):
        released([Votes(np.ones(2, bool))], Fraction(1))


@pytest.mark.parametrize(("epsilon", "delta"), [(0.01, 1e-15), (1.0, 1e-6), (1_000.0, 1e-3)])
def test_a_price_is_the_most_that_epsilon_and_delta_allow(epsilon, delta):
    rho = accounting.rho_of(epsilon, delta)
    assert 0.999 * epsilon < accounting.epsilon_of(rho, delta) <= epsilon * (1 + 1e-12)
    assert len(accounting.noised(np.zeros(2, np.int64), 10_000 * UNIT**2, Fraction(rho) / PARTS)) == 2


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_the_audit_finds_no_more_loss_than_stated(target):
    assert audit(target, epsilon=20.0, delta=1e-6, trials=150).epsilon <= 20


def test_the_audit_finds_the_loss_when_the_noise_is_cut():
    assert audit(TARGETS["far outside the bounds"], epsilon=20.0, delta=1e-6, trials=150, cut=2).epsilon > 20


def test_the_audit_finds_the_loss_when_a_row_pulls_further_than_stated(monkeypatch):
    pulls = ClippedRows.pulls
    monkeypatch.setattr(ClippedRows, "pulls", lambda *given: (6 * pulls(*given)[0], pulls(*given)[1]))
    monkeypatch.setattr(ClippedRows, "spreads", lambda *given: ClippedRows.pulls(*given, np.zeros(0, int)))
    assert audit(TARGETS["on a centre"], epsilon=20.0, delta=1e-6, trials=400).epsilon > 20

"""The `blurred` rule, line by line. Most tests ask one site directly, with many secrets, and measure its noise."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from sklearn.datasets import load_digits

from skmeans_node.crypto import words
from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.methods.ring import descent as stopping
from skmeans_node.methods.ring.step import LloydStep
from skmeans_node.privacy import blurred, draws, lasting
from skmeans_node.privacy.withholding import fewest_rows
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.rounds.scale import PooledScale
from tests.datasets import as_arrow
from tests.privacy.one_site import OneSite, frame_of, noise_in, own_scale
from tests.support import blobs, dealt

SECRETS = range(300)
ROWS = np.random.default_rng(0).normal([10, -5], [1, 3], (200, 2))
CENTERS = np.array([[9.0, -5.0], [11.0, -5.0], [500.0, 500.0]])  # the last holds no row


@pytest.fixture
def fresh_only(monkeypatch):
    for name in ("SET_NOISE", "ROW_NOISE", "OUTLIER_NOISE"):
        monkeypatch.setattr(lasting, name, 0.0)
    monkeypatch.setattr(lasting, "VERSION_ROWS", (0.0, 0.0))
    monkeypatch.setattr(blurred, "TABLE_COUNT_NOISE", 0.0)


def test_a_draw_is_close_to_a_standard_normal():
    z = draws.Draws(bytes(32)).normals(bytes(32), 400_000)
    assert (z.mean(), z.std()) == pytest.approx((0, 1), abs=0.005)
    assert [(z > limit).mean() for limit in (1, 2, 3)] == pytest.approx([0.1587, 0.02275, 0.00135], rel=0.12)


def test_the_noise_has_the_same_bits_however_a_processor_orders_a_matrix_product():
    """The same question must get the same answer at a site that has moved to another machine."""
    site = OneSite(blobs(6_000, d=5))
    site.ask(np.zeros((1, 5)), frame_of(blobs(6_000, d=5)))
    loads, counts = site.level._prepared.lasting._row_loads, np.random.default_rng(0).integers(10**6, size=(7, 251))
    in_order = sum(counts[:, stripe, None] * loads[:, None, stripe] for stripe in range(251))
    assert np.array_equal(counts.astype(float) @ loads, in_order)
    assert np.array_equal(counts[:, ::-1].astype(float) @ loads[:, ::-1], in_order)


def test_the_draw_does_not_depend_on_the_last_bits_of_the_lasting_noise(monkeypatch):
    before = noise_in(ROWS, CENTERS)[0]
    monkeypatch.setattr(lasting, "SET_NOISE", lasting.SET_NOISE * (1 + 1e-15))
    assert np.array_equal(noise_in(ROWS, CENTERS)[0], before)


def test_a_column_with_under_five_values_counts_as_missing():
    for n_values, counted in ((4, False), (5, True)):
        rows = ROWS.copy()
        rows[:n_values, 1], rows[n_values:, 1] = 1_000 + np.arange(n_values), np.nan
        site, frame = OneSite(rows), frame_of(ROWS)
        assert (site.counts[1] > 0) == counted
        assert (abs(site.ask(frame.grid.mean[None], frame).sums[0, 1] * frame.grid.step[1]) > 1) == counted


def test_the_first_sum_perturbs_the_count_the_mean_and_the_variance():
    sites, n = [OneSite(ROWS, secret) for secret in SECRETS], len(ROWS)
    assert np.std([site.counts[0] - n for site in sites]) == pytest.approx(1.5, rel=0.15)
    assert np.std([site.opened[0] - n for site in sites]) == pytest.approx(1.5, rel=0.15)
    shifts = np.array([site.means - ROWS.mean(axis=0) for site in sites])
    assert shifts.std(axis=0) == pytest.approx(8 * ROWS.std(axis=0) / n, rel=0.15)
    factors = np.log([site.variances / ROWS.var(axis=0) for site in sites])
    assert factors.std(axis=0) == pytest.approx(8 / n, rel=0.15)
    assert abs(np.corrcoef(*shifts.T)[0, 1]) < 0.2


def test_the_first_sum_keeps_a_constant_column_constant_and_a_count_positive():
    rows = np.column_stack([ROWS[:5, 0], np.full(5, 1.7e9 + 0.1)])
    site = OneSite(rows)
    assert (site.means[1], site.variances[1]) == (1.7e9 + 0.1, 0.0)
    assert min(OneSite(rows, secret).level.noised_count(site.rows, 1) for secret in range(30)) == 2**32


def test_every_cluster_gets_noise_of_two_rows_even_an_empty_one(fresh_only):
    frame, w = frame_of(ROWS), own_scale(ROWS, CENTERS)
    counts, sums, squares, variances = map(
        np.array, zip(*(noise_in(ROWS, CENTERS, s, frame) for s in SECRETS), strict=True)
    )
    assert counts.std(axis=0) == pytest.approx(1, rel=0.15)
    assert sums.std(axis=0) / w == pytest.approx(2, rel=0.15)
    assert squares.std(axis=0) / w**2 == pytest.approx(2, rel=0.15)
    assert np.median(variances, axis=0) == pytest.approx(4.49 * w**2, rel=0.03)
    assert np.log(variances).std(axis=0) == pytest.approx(0.1, rel=0.15)


def test_centres_on_the_values_themselves_do_not_talk_the_noise_down():
    rows = np.repeat([[0.0], [4.0]], 50, axis=0)
    assert noise_in(rows, np.array([[0.0], [4.0]]))[3] > 0.7 * (2 * 2.0) ** 2  # w is half the gap


def test_a_coarse_grid_does_not_round_the_noise_away():
    rows = np.full((50, 1), 7.0)
    frame = frame_of(np.array([[-1e20], [1e20]] * 25))
    assert np.std([OneSite(rows, secret).ask(np.zeros((1, 1)), frame).sums for secret in range(50)]) > 1.5


def test_the_low_bits_of_a_sum_tell_nothing():
    site = OneSite(ROWS)
    site.ask(np.random.default_rng(0).normal([10, -5], 1, (100, 2)), frame_of(ROWS))
    assert np.mean([bin(value & 0xFFFF).count("1") for value in words.to_integers(site.vector[300:])]) == pytest.approx(
        8, abs=0.5
    )


def test_the_same_question_gets_the_same_answer_and_no_two_share_a_draw(fresh_only):
    frame = frame_of(ROWS)
    first = noise_in(ROWS, CENTERS, frame=frame)[0]
    assert (noise_in(ROWS, CENTERS, frame=frame)[0] == first).all()
    one_row_changed = np.vstack([ROWS[:-1], ROWS[-1] + 1e-9])
    others = {
        "secret": noise_in(ROWS, CENTERS, 1, frame),
        "data": noise_in(one_row_changed, CENTERS, frame=frame),
        "phase": noise_in(ROWS, CENTERS, frame=frame, phase="init"),
        "a centre that holds no row": noise_in(ROWS, CENTERS + np.array([[0], [0], [1]]), frame=frame),
        "scale": noise_in(
            ROWS,
            CENTERS,
            frame=PooledScale.of(
                frame.layout, OneSite(ROWS, privacy="exact").opened * [1, 1, 1, 1, 1, 1.001, 1.001], "standard"
            ),
        ),
    }
    for what, (counts, *_) in others.items():
        assert (np.abs(counts - first) > 1e-6).all(), what
    site = OneSite(ROWS)
    site.rows.versions = site.rows.versions[::-1]
    assert (np.abs(site.ask(CENTERS, frame).counts % 1 - first % 1) > 1e-6).all(), "columns"


def test_in_the_first_sum_a_column_keeps_its_draw_whatever_else_is_asked():
    both, alone = OneSite(ROWS), OneSite(ROWS, names=["c2"])
    assert (both.counts[1], both.means[1], both.variances[1]) == (alone.counts[0], alone.means[0], alone.variances[0])
    versions = [[OneSite(rows, s).means[0] - rows[:, 0].mean() for s in SECRETS] for rows in (ROWS, ROWS[1:])]
    assert abs(np.corrcoef(versions)[0, 1]) < 0.2


def far_few(n_far):
    return dealt(np.random.default_rng(0).permutation(np.vstack([ROWS, ROWS + 9, np.add(ROWS[:n_far], [-12, 30])])), 3)


def test_a_small_cluster_is_never_moved_or_published():
    start = np.array([[10.0, -5], [19, 4], [-1, 24]])
    ending = simulate(far_few(1), init=as_arrow(start))
    assert len(ending.model.centers) == 2
    assert "only 2 of the 3 clusters can be published" in ending.model.notes[0]
    thirds = [line["centers"][2] for line in ending.transcript if len(line["centers"]) == 3]
    assert len(thirds) > 1
    assert thirds == [[-1, 24]] * len(thirds)
    assert len(simulate(far_few(20), init=as_arrow(start)).model.centers) == 3
    assert (fewest_rows(2), fewest_rows(100)) == (5, 30)


def test_without_init_a_small_cluster_is_replaced_by_splitting_another():
    model = simulate(far_few(1), 6).model
    assert len(model.centers) == 6
    assert min(model.sizes) >= 5


def test_k_is_at_most_a_tenth_of_the_rows():
    sites = dealt(ROWS[:155], 3)
    assert "at most a tenth of the rows, which is 15" in simulate(sites, 16).failure.message
    assert simulate(sites, 15).failure is None
    assert simulate(sites, 16, privacy="exact").failure is None


def test_it_stops_once_the_centres_move_by_noise_alone_twice_running(monkeypatch):
    sites = dealt(blobs(300), 3)
    model = simulate(sites, 3, tol=0).model
    assert model.converged
    assert model.n_iter < 15
    verdicts = iter([True, False, True, False, True, True])
    monkeypatch.setattr(stopping, "is_noise", lambda *_: next(verdicts))
    assert simulate(sites, 3, tol=0, starts=1).model.n_iter == 6


def test_the_stop_allows_two_and_a_half_times_the_expected_noise_in_each_column():
    totals, every = OneSite(ROWS).ask(CENTERS[:2], frame_of(ROWS)), np.ones(2, bool)
    assert stopping.is_noise(totals.doubts * 2.49**0.5, totals, every)
    assert not stopping.is_noise(totals.doubts * 2.51**0.5, totals, every)
    one_is_loud = replace(totals, noise=totals.noise * [1e6, 1])
    assert not stopping.is_noise(totals.doubts * [0, 3], one_is_loud, every)


def test_an_error_that_reads_zero_does_not_end_the_splitting(monkeypatch):
    ask = Rounds.ask

    async def unlucky(self, step: LloydStep):
        totals = await ask(self, step)
        if self.count <= 7:
            vars(totals[0]).update(variances=np.zeros_like(totals[0].centers))
        return totals

    monkeypatch.setattr(Rounds, "ask", unlucky)
    transcript = simulate(dealt(blobs(600), 3), 3).transcript
    assert [len(line["counts"]) for line in transcript if line["phase"] == "init"][-1] >= 15


def mean_noise(rows, center_sets, secret):
    """Of the sums, over many questions."""
    frame, true, site = frame_of(ROWS), OneSite(rows, privacy="exact"), OneSite(rows, secret)
    return np.mean([(site.ask(c, frame).sums - true.ask(c, frame).sums) * frame.grid.step for c in center_sets], axis=0)


@pytest.mark.parametrize(("kept", "setting", "size"), [("SET_NOISE", 0.7, 0.7), ("VERSION_ROWS", (2.0, 8.0), 8)])
def test_some_noise_outlasts_averaging_and_is_new_for_a_new_version(fresh_only, monkeypatch, kept, setting, size):
    monkeypatch.setattr(lasting, kept, setting)
    monkeypatch.setattr(blurred, "ROWS_OF_NOISE", 0)  # as if averaged away
    center = ROWS.mean(axis=0)[None]
    first, again, changed = (
        np.array([mean_noise(rows, [at], secret) for secret in range(100)]) / ROWS.std(axis=0)
        for rows, at in ((ROWS, center), (ROWS, center + 1e-3), (ROWS[1:], center))
    )
    assert first.std() == pytest.approx(size, rel=0.15)
    assert again == pytest.approx(first, abs=0.01)
    assert abs(np.corrcoef(first.ravel(), changed.ravel())[0, 1]) < 0.25


def noise_of_the_row_that_moves(rows, rank, secret):
    """Two centres whose boundary passes over the row of this rank in the first column, and no other."""
    ordered = np.sort(rows[:, 0])
    frame, true, site = frame_of(rows), OneSite(rows, privacy="exact"), OneSite(rows, secret)
    sides = [
        np.array([[edge - 1, 0.0], [edge + 1, 0.0]]) for edge in (ordered[1:] + ordered[:-1])[rank - 1 : rank + 1] / 2
    ]
    before, after = ((site.ask(c, frame).sums - true.ask(c, frame).sums) * frame.grid.step for c in sides)
    return (after - before)[:, 1]


@pytest.mark.parametrize(("n_rows", "size"), [(100, 0), (1_100, 1), (6_000, 1.5)])
def test_a_row_takes_its_noise_along_as_far_as_accuracy_allows(fresh_only, monkeypatch, n_rows, size):
    """So however many pairs of sets differ by that row, their mean is the row with its noise."""
    monkeypatch.setattr(lasting, "ROW_NOISE", 1.5)
    monkeypatch.setattr(blurred, "ROWS_OF_NOISE", 0)
    rows = np.random.default_rng(0).uniform(-1, 1, (n_rows, 2))
    gained, lost = np.array([noise_of_the_row_that_moves(rows, n_rows // 2, secret) for secret in range(100)]).T
    assert gained.std() / rows[:, 1].std() == pytest.approx(size, rel=0.2, abs=0.01)
    assert lost == pytest.approx(-gained, abs=0.2)


def test_rows_of_a_wide_cluster_carry_more_noise(fresh_only, monkeypatch):
    monkeypatch.setattr(lasting, "ROW_NOISE", 1.5)
    monkeypatch.setattr(blurred, "ROWS_OF_NOISE", 0)
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.vstack([rng.uniform(-1, 1, (5_900, 2)), rng.uniform([95, -9], [105, 9], (100, 2))]))
    centers, frame = np.array([[0.0, 0], [100, 0]]), frame_of(rows)
    noise = np.array([noise_in(rows, centers, secret, frame)[1][1, 1] for secret in range(100)])
    assert noise.std() == pytest.approx(1.5 * rows[rows[:, 0] > 50, 1].std() * 100**0.5, rel=0.25)


def test_a_large_cluster_with_no_spread_in_a_column_is_not_taken_for_tampering():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300_000, 3)) * [1, 0, 0]
    rows[rng.random(len(rows)) < 0.5] += [50, 1, 1]
    assert simulate(np.array_split(rows, 3), 2, starts=1).failure is None


def test_an_outlier_carries_noise_of_its_own_size_unless_it_has_a_centre_nearby(fresh_only, monkeypatch):
    monkeypatch.setattr(lasting, "OUTLIER_NOISE", 0.5)
    monkeypatch.setattr(blurred, "ROWS_OF_NOISE", 0)
    rows = np.vstack([ROWS, [[40, -5]]])
    alone, with_centre = (
        np.array([mean_noise(rows, [np.array([[10.0, -5.0], [far, -5.0]])], secret) for secret in range(100)])
        for far in (12.0, 40.0)
    )
    assert alone[:, 0].std() < 0.5
    assert alone[:, 1, 0].std() > 0.25 * 30
    assert with_centre[:, 1].std() < 0.01


def test_a_version_with_one_row_less_draws_every_count_anew():
    """Or a column whose count stayed the same, to the last bit, would show that the row has a gap there."""
    rows = ROWS.copy()
    rows[:20, 1] = np.nan
    assert OneSite(rows).counts[1] != OneSite(rows[1:]).counts[1]


def single_row_moves(transcript):
    """As a site would, knowing only the transcript: where a count changes by about one, the sums' change."""
    for before, after in pairwise(line for line in transcript if "models" in line):
        if before["phase"] == after["phase"] and before["models"] == after["models"]:
            counts, sums = (np.subtract(after[term], before[term]) for term in ("counts", "sums"))
            for at in np.flatnonzero(np.rint(np.abs(counts)) == 1):
                center = np.array(after["centers"][at])
                yield center, center + np.sign(counts[at]) * (sums[at] - counts[at] * center)


@pytest.mark.parametrize("privacy", ["exact", "blurred"])
def test_differencing_the_transcript_rebuilds_digits_only_under_exact(privacy):
    rows = load_digits().data
    moves = list(single_row_moves(simulate(dealt(rows, 3), 10, privacy=privacy, scale="none").transcript))
    assert len(moves) > 20
    # Scored against whichever row is nearest to the estimate, which favours the attacker.
    nearest = [rows[np.linalg.norm(rows - estimate, axis=1).argmin()] for _, estimate in moves]
    misses = np.array(
        [[np.linalg.norm(guess - row) for guess in move] for move, row in zip(moves, nearest, strict=True)]
    )
    by_center, by_estimate = misses.T
    if privacy == "exact":
        assert (by_estimate < 1e-6).sum() >= 10
    else:
        assert (by_estimate > by_center).all()

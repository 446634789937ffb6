"""The `blurred` rule, line by line. Most tests ask one site directly, with many secrets, and measure its noise."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.datasets import load_digits

from skmeans_node.compute.local import LocalPartition
from skmeans_node.crypto import words
from skmeans_node.features.columns import Layout
from skmeans_node.lab.simulator.simulation import Simulation, as_table, simulate
from skmeans_node.methods.ring.rounds import Rounds
from skmeans_node.methods.ring.totals import Totals
from skmeans_node.privacy import blur, lasting_noise
from skmeans_node.privacy.answers import Answers
from skmeans_node.privacy.frame import Frame, read_moments
from skmeans_node.spec.model import Input
from skmeans_node.spec.wire import digest
from tests.datasets import as_arrow
from tests.support import blobs, dealt

SECRETS = range(300)
ROWS = np.random.default_rng(0).normal([10, -5], [1, 3], (200, 2))
CENTERS = np.array([[9.0, -5.0], [11.0, -5.0], [500.0, 500.0]])  # the last holds no row


class OneSite:
    def __init__(self, rows, secret=0, privacy="blurred", fences=True, names=None):
        table = as_table(rows)
        host = SimpleNamespace(
            columns=table.columns,
            noise_secret=digest(secret),
            fences_extremes=fences,
            open=lambda features: LocalPartition(table.values, features),
        )
        self.layout = Layout([Input(name=name) for name in names or [column.name for column in table.columns]])
        self.answers = Answers(host, self.layout, privacy)
        self.opened = read_moments(self.answers.moments())
        self.counts, self.means, self.variances = self.opened[1:].reshape(3, -1)

    def ask(self, centers, frame, phase="lloyd"):
        self.answers.prepare(frame)
        self.vector = self.answers.tallies(phase, {0: centers})
        return Totals.split(frame, {0: centers}, words.to_floats(self.vector))[0]


def frame_of(rows):
    site = OneSite(rows, privacy="exact")
    return Frame.of(site.layout, site.opened, "standard")


def noise_in(rows, centers, secret=0, frame=None, **options):
    """What was added to the counts, the sums and the squares, in the data's units, and the variance sent."""
    frame = frame or frame_of(rows)
    true, seen = (
        OneSite(rows, privacy="exact").ask(centers, frame),
        OneSite(rows, secret).ask(centers, frame, **options),
    )
    step = frame.grid.step
    return (
        seen.counts - true.counts,
        (seen.sums - true.sums) * step,
        (seen.squares - true.squares) * step**2,
        seen.noise * step**2,
    )


def own_scale(rows, centers):
    scale = rows.std(axis=0)
    nearest = centers[np.square((rows[:, None] - centers) / scale).sum(axis=2).argmin(axis=1)]
    return np.sqrt(np.square(rows - nearest).mean(axis=0))


@pytest.fixture
def fresh_only(monkeypatch):
    for name in ("SET_NOISE", "ROW_NOISE", "VERSION_NOISE", "OUTLIER_NOISE"):
        monkeypatch.setattr(lasting_noise, name, 0.0)


def test_a_lone_extreme_counts_as_ordinary_but_is_labelled_truly_and_its_steward_is_told():
    sites = dealt(ROWS.copy(), 2) + dealt(ROWS.copy(), 2)[:1]
    sites[1][0, 0] = 1e6
    ending = simulate(sites, 2)
    assert ending.model.mean[0] == pytest.approx(10, abs=0.3)
    assert max(abs(np.array(line["sums"])).max() for line in ending.transcript) < 1e4
    assert ending.site_labels["p2"]["distance"][0].as_py() > 1e5
    assert [len(record.warnings) for record in ending.records.values()] == [0, 1, 0]
    assert "1 lone extreme" in ending.records["p2"].warnings[0]
    with Simulation(sites, settings={"fence_extremes": False}) as unfenced:
        assert unfenced.run(1).model.std[0] > 1e4


def test_the_fence_stands_ten_widths_out_and_spares_a_rare_flag():
    def n_fenced(column):
        return OneSite(np.array(column, float)[:, None]).answers._moments.n_fenced[0]

    ordinary = [0] * 20 + [1] * 20
    assert (n_fenced([*ordinary, 11, -10]), n_fenced([*ordinary, 11.1, -10.1])) == (0, 2)
    assert (n_fenced([*ordinary, *[99] * 9]), n_fenced([*ordinary, *[99] * 10])) == (9, 0)  # ten are not lone
    assert (n_fenced([0] * 6 + [1] * 4 + [99] * 2), n_fenced([0] * 6 + [1] * 3 + [99] * 3)) == (2, 0)  # nor n/4
    assert n_fenced([0] * 50 + [1]) == 0


def test_a_column_with_under_five_values_counts_as_missing():
    for n_values, counted in ((4, False), (5, True)):
        rows = ROWS.copy()
        rows[:n_values, 1], rows[n_values:, 1] = 1_000 + np.arange(n_values), np.nan
        site, frame = OneSite(rows), frame_of(ROWS)
        assert (site.counts[1] > 0) == counted
        assert (abs(site.ask(frame.grid.mean[None], frame).sums[0, 1] * frame.grid.step[1]) > 1) == counted


def test_the_first_sum_perturbs_the_count_the_mean_and_the_variance():
    sites, n = [OneSite(ROWS, secret) for secret in SECRETS], len(ROWS)
    assert np.std([site.counts[0] - n for site in sites]) == pytest.approx(1, rel=0.15)
    assert np.std([site.opened[0] - n for site in sites]) == pytest.approx(1, rel=0.15)
    shifts = np.array([site.means - ROWS.mean(axis=0) for site in sites])
    assert shifts.std(axis=0) == pytest.approx(2 * ROWS.std(axis=0) / n, rel=0.15)
    factors = np.log([site.variances / ROWS.var(axis=0) for site in sites])
    assert factors.std(axis=0) == pytest.approx(2 / n, rel=0.15)
    assert abs(np.corrcoef(*shifts.T)[0, 1]) < 0.2


def test_the_first_sum_keeps_a_constant_column_constant_and_a_count_positive():
    rows = np.column_stack([ROWS[:5, 0], np.full(5, 1.7e9 + 0.1)])
    site = OneSite(rows)
    assert (site.means[1], site.variances[1]) == (1.7e9 + 0.1, 0.0)
    assert min(blur.Blur(digest(s), [], site.answers.partition.spread(1))._count(1) for s in SECRETS) == 2**32


def test_every_cluster_gets_noise_of_two_rows_even_an_empty_one(fresh_only):
    frame, w = frame_of(ROWS), own_scale(ROWS, CENTERS)
    counts, sums, squares, variances = map(
        np.array, zip(*(noise_in(ROWS, CENTERS, s, frame) for s in SECRETS), strict=True)
    )
    assert counts.std(axis=0) == pytest.approx(1, rel=0.15)
    assert sums.std(axis=0) / w == pytest.approx(2, rel=0.15)
    assert squares.std(axis=0) / w**2 == pytest.approx(2, rel=0.15)
    assert np.median(variances, axis=0) == pytest.approx(4 * w**2, rel=0.03)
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
    renamed = Frame(Layout([Input(name="x"), Input(name="y")]), frame.n_rows, frame.counts, frame.variance, frame.grid)
    others = {
        "secret": noise_in(ROWS, CENTERS, 1, frame),
        "data": noise_in(one_row_changed, CENTERS, frame=frame),
        "phase": noise_in(ROWS, CENTERS, frame=frame, phase="init"),
        "a centre that holds no row": noise_in(ROWS, CENTERS + np.array([[0], [0], [1]]), frame=frame),
        "scale": noise_in(
            ROWS,
            CENTERS,
            frame=Frame.of(
                frame.layout, OneSite(ROWS, privacy="exact").opened * [1, 1, 1, 1, 1, 1.001, 1.001], "standard"
            ),
        ),
    }
    for what, (counts, *_) in others.items():
        assert (np.abs(counts - first) > 1e-6).all(), what
    site = OneSite(ROWS)
    site.answers._blur._keys = renamed.layout.keys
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
    thirds = [line["centers"][2] for line in ending.transcript[1:] if len(line["centers"]) == 3]
    assert len(thirds) > 1
    assert thirds == [[-1, 24]] * len(thirds)
    assert len(simulate(far_few(20), init=as_arrow(start)).model.centers) == 3
    assert (blur.smallest_cluster(2), blur.smallest_cluster(100)) == (5, 30)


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
    monkeypatch.setattr(blur, "is_noise", lambda *_: next(verdicts))
    assert simulate(sites, 3, tol=0, starts=1).model.n_iter == 6


def test_the_stop_allows_two_and_a_half_times_the_expected_noise():
    counts, variance = np.array([100.0, 25.0]), np.array([4.0])
    expected_shifts = (np.sqrt(variance) / counts)[:, None]
    assert blur.is_noise(expected_shifts * 2.49**0.5, counts, variance)
    assert not blur.is_noise(expected_shifts * 2.51**0.5, counts, variance)


def test_an_error_that_reads_zero_does_not_end_the_splitting(monkeypatch):
    ask = Rounds.ask

    async def unlucky(self, phase, models):
        totals = await ask(self, phase, models)
        if self.count <= 3:
            vars(totals[0]).update(errors=np.zeros(len(models[0])))
        return totals

    monkeypatch.setattr(Rounds, "ask", unlucky)
    transcript = simulate(dealt(blobs(600), 3), 3).transcript
    cells = [len(line["counts"]) for line in transcript if line["phase"] == "init"]
    assert cells[:3] == [1, 1, 1]
    assert cells[-1] >= 15


def mean_noise(rows, center_sets, secret):
    """Of the sums, over many questions."""
    frame, true, site = frame_of(ROWS), OneSite(rows, privacy="exact"), OneSite(rows, secret)
    return np.mean([(site.ask(c, frame).sums - true.ask(c, frame).sums) * frame.grid.step for c in center_sets], axis=0)


@pytest.mark.parametrize(("kept", "size"), [("SET_NOISE", 0.7), ("VERSION_NOISE", 1.4)])
def test_some_noise_outlasts_averaging_and_is_new_for_a_new_version(monkeypatch, kept, size):
    for name in {"SET_NOISE", "VERSION_NOISE"} - {kept}:
        monkeypatch.setattr(lasting_noise, name, 0.0)
    monkeypatch.setattr(blur, "ROWS_OF_NOISE", 0)  # as if averaged away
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
    monkeypatch.setattr(lasting_noise, "ROW_NOISE", 1.5)
    monkeypatch.setattr(blur, "ROWS_OF_NOISE", 0)
    rows = np.random.default_rng(0).uniform(-1, 1, (n_rows, 2))
    gained, lost = np.array([noise_of_the_row_that_moves(rows, n_rows // 2, secret) for secret in range(100)]).T
    assert gained.std() / rows[:, 1].std() == pytest.approx(size, rel=0.2, abs=0.01)
    assert lost == pytest.approx(-gained, abs=0.2)


def test_rows_of_a_wide_cluster_carry_more_noise(fresh_only, monkeypatch):
    monkeypatch.setattr(lasting_noise, "ROW_NOISE", 1.5)
    monkeypatch.setattr(blur, "ROWS_OF_NOISE", 0)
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


def test_an_outlier_carries_noise_of_its_own_size(monkeypatch):
    monkeypatch.setattr(blur, "ROWS_OF_NOISE", 0)
    rows = np.vstack([ROWS, [[40, -5]]])
    centers = np.array([[10.0, -5.0], [40.0, -5.0]])
    noise = np.array([mean_noise(rows, [centers], secret) for secret in range(100)])
    ordinary, outlier = noise[:, :, 0].std(axis=0)
    assert ordinary < 2
    assert outlier > 0.25 * 30


def single_row_moves(transcript):
    """As a site would, knowing only the transcript: where a count changes by about one, the sums' change."""
    for before, after in pairwise(transcript[1:]):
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

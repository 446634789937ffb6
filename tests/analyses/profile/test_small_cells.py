"""A cell of under five rows gets a dash, and the figures for all rows still cover it."""

import numpy as np
import pandas as pd
import pytest

from skmeans_node.analyses.profile.cells import noised_cells
from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.report.html import render_report
from tests.analyses.profile.helpers import profile_of, sites_of
from tests.report.pages import section_of, text_of

GROUP = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [300, 200, 100]))
PLACES = np.array([[0, 0], [40, 5], [15, 40]])[GROUP] + np.random.default_rng(1).normal(size=(600, 2))
RANK = pd.Series(GROUP).groupby(GROUP).cumcount().to_numpy()


def with_rare(kind, count):
    """In the second cluster, only `count` rows are marked."""
    is_marked = np.array([100, count, 40])[GROUP] > RANK
    values = {
        "level": np.where(is_marked, "yes", np.where(70 + 80 * (GROUP == 0) > RANK, "no", "maybe")),
        "flag": is_marked * 1.0,
        "number": np.where(is_marked, (1.013 + RANK % 7) * np.where(GROUP == 1, count, 1.0), np.nan),
    }
    return sites_of(pd.DataFrame({"x": PLACES[:, 0], "y": PLACES[:, 1], "rare": values[kind]}), LEVELS[kind])


LEVELS = {"level": {"rare": ["yes", "no", "maybe"]}, "flag": {}, "number": {}}


@pytest.mark.parametrize("kind", list(LEVELS))
@pytest.mark.parametrize("options", [{"profile": ["rare"]}, {"weight": {"rare": 0.001}}])
def test_an_exact_cell_of_under_five_rows_gets_a_dash(kind, options):
    model = simulate(with_rare(kind, 3), 3, privacy="exact", starts=1, **options).model
    lines = profile_of(model).loc["rare", "yes" * (kind == "level")]
    assert lines.loc["1", ["mean", "sd", "share", "low", "high"]].isna().all()
    assert lines.loc["1"].note == "it rests on too few rows"
    assert lines.loc["all"].n == (600 if kind == "flag" else 143)
    assert "–" in text_of(section_of(render_report(model), "comparison")).partition("A column that made")[0]


def test_under_noise_subtraction_gives_only_the_stand_in():
    sizes = np.array([200, 100])
    for count in (1, 3, 4):
        counts = np.array([[150, 50], [100 - count, count]])
        cells = noised_cells(counts / sizes[:, None], sizes, counts.sum(axis=0) / 300)
        assert cells.shown.tolist() == [[True, True], [False, False], [True, True]]
        assert cells.counts.tolist() == [[150, 50], [98, 2], [248, 52]]


def test_noise_about_zero_does_not_inflate_a_rare_level():
    sizes, noise = np.full(40, 500), np.random.default_rng(0).normal(0, 6, 40)
    rare = (np.where(np.arange(40), 0, 200) + noise) / sizes
    cells = noised_cells(np.column_stack([rare, 1 - rare]), sizes, np.array([0.01, 0.99]))
    assert cells.counts[-1, 0] == pytest.approx(200, abs=10)
    assert (cells.counts[:-1].sum(axis=1) == sizes).all()

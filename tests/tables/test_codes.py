"""Values that stand for "missing" without being declared, and real values that resemble them."""

import numpy as np
import pytest

from skmeans_node.tables.load import table_from_frame
from skmeans_node.tables.source import TableSource

RNG = np.random.default_rng(0)
AGES, CHOL = RNG.integers(18, 91, 300), RNG.integers(100, 604, 300)
SCORES, FLAGS = RNG.integers(1, 6, 300), RNG.integers(0, 2, 300)
GAS = np.round(RNG.lognormal(5, 0.9, 300))


def column(real, extra, **settings):
    cells = np.concatenate([real, np.array(extra, real.dtype if real.dtype == np.float32 else float)])
    return table_from_frame({"x": cells}, TableSource(**settings)).columns[0]


@pytest.mark.parametrize(
    ("real", "extra", "named"),
    [
        (AGES, [999] * 2, "999"),
        (AGES, [-1] * 2, "-1"),
        (AGES, [998, 999, 999], "998, 999"),
        (AGES, [-9999, -9999, 999, 999], "-9999, 999"),
        (AGES, [5000] * 3, "5000"),
        (AGES.astype(np.float32), [999.9] * 2, "999.9"),
        (CHOL, [999] * 2, "999"),
        (CHOL, [-9, -9, -8, -7], "-9, -8, -7"),
        (GAS, [-200] * 3_000, "-200"),
        (GAS * 100, [-9] * 2, "-9"),
        (SCORES, [9] * 5, "9"),
        (SCORES, [88, 88, 99], "88, 99"),
        (FLAGS, [-9] * 2, "-9"),
        (RNG.normal(5, 10, 300), [-99] * 2, "-99"),
        (RNG.normal(5, 10, 300), [-200] * 9, "-200"),
    ],
)
@pytest.mark.parametrize("multiply", [{}, {"x": 38.67}])
def test_a_code_stops_the_job_and_is_shown_only_at_its_site(real, extra, named, multiply):
    problem = column(real, extra, multiply=multiply).job_problem
    assert f"missing = {{ x = [{named}] }}" in str(problem)
    assert not any(character.isdigit() for character in problem.public)
    for missing in ({"x": list(set(extra))}, {"x": []}, {"*": []}):
        settled = column(real, extra, missing=missing)
        assert settled.job_problem is None and not list(settled.cautions())


@pytest.mark.parametrize(
    ("real", "extra"),
    [
        (AGES, [99] * 3),
        (CHOL, [0] * 50),
        (CHOL + 400, [99] * 2),
        (FLAGS * 0, [987_654] * 5),
        (FLAGS * 0, [9.99] * 50),
        (FLAGS, [-1] * 100),
        (FLAGS * 2 - 1, []),
        (SCORES * 50 - 100, []),
        (AGES - 18, [-1] * 4),
        (10.0**SCORES, []),
        (2.0 ** RNG.integers(0, 12, 300), []),
        (np.minimum(np.round(RNG.lognormal(5, 1, 3_000)), 999), []),
        (AGES, [630] * 2),
    ],
)
def test_real_values_go_through(real, extra):
    assert column(real, extra).job_problem is None


def test_counts_and_heavy_tails_go_through():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        n = int(rng.choice([12, 40, 300, 3_000]))
        draws = [rng.pareto(1.2, n) * 10, rng.lognormal(1, 1.5, n), rng.poisson(2, n), rng.normal(8, 4, n)]
        table = table_from_frame(dict(zip("abcd", np.round(draws), strict=True)), TableSource())
        assert [c.job_problem for c in table.columns] == [None] * 4


def test_a_code_for_all_columns_settles_nothing_and_a_second_code_is_pointed_out():
    assert column(AGES, [999] * 2, missing={"*": [-9]}).job_problem is not None
    listed = column(AGES, [999, 999, -9], missing={"x": [-9]})
    assert listed.job_problem is None and "999 is repeated" in next(listed.cautions())

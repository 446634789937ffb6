"""Values that stand for "missing" without being declared, and real values that resemble them."""

import numpy as np
import pandas as pd
import pytest

from skmeans_node.tables.load import load_table, table_from_frame
from skmeans_node.tables.source import TableSource
from tests.support import SHARED_DATA, needs_shared_data

RNG = np.random.default_rng(0)
AGES, CHOL = RNG.integers(18, 91, 300), RNG.integers(100, 604, 300)
SCORES, FLAGS = RNG.integers(1, 6, 300), RNG.integers(0, 2, 300)
GAS = np.round(RNG.lognormal(5, 0.9, 300))


def column(real, extra, /, **settings):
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
        (np.arange(300) % 7 + 1, [9] * 6, "9"),
        (np.arange(300) % 7, [8] * 6, "8"),
        (SCORES, [88, 88, 99], "88, 99"),
        (FLAGS, [-9] * 2, "-9"),
        (CHOL, [0] * 50, "0"),
        (np.round(np.random.default_rng(1).normal(245, 52, 300)), [0, 0, -9, -9, 999, 999], "-9, 0, 999"),
        (np.round(np.random.default_rng(1).normal(27, 5, 300), 1), [0] * 15 + [2.6], "0"),
        (SCORES + 4, [-1] * 5 + [-3] * 3, "-3, -1"),
        (SCORES + 4, [-1] * 5 + [0] * 9, "-1, 0"),
        (SCORES - 1, [-1] * 9 + [-3] * 9, "-3, -1"),
        (SCORES, [-1] * 9, "-1"),
        (SCORES, [7, 7, 8, 9], "7, 8, 9"),
        (np.minimum(SCORES[:40], 4), [7, 7, 8, 8, 9, 9], "7, 8, 9"),
        (np.arange(36) % 5 + 1, [7, 8, 9, 9], "7, 8, 9"),
        (np.minimum(SCORES, 4), [6, 7, 8, 9] * 3, "6, 7, 8, 9"),
        (np.round(np.random.default_rng(1).normal(230, 40, 300)), [0] * 400, "0"),
        (AGES, [-1, -2, -3, -4, -5, -7, -8] * 3, "-8, -7, -5, -4, -3, -2, -1"),
        (FLAGS + 1, [7, 9, 9], "7, 9"),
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
        (np.round(RNG.lognormal(6, 1, 300)), [0] * 50),
        (CHOL, [0] * 400),
        (RNG.integers(1, 8, 300), [9] * 2),
        (SCORES, [7] * 9),
        (SCORES - 3, [-3] * 9),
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


def test_zero_heavy_costs_small_counts_temperatures_and_rare_top_values_go_through():
    stopped = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        n, has_any = (size := int(rng.choice([40, 120, 300, 3_000]))), rng.random(size) > rng.uniform(0.1, 0.9)
        draws = {
            "a": has_any * np.round(rng.lognormal(6, rng.uniform(0.8, 2), n), 2),
            "b": has_any * np.round(rng.gamma(2, 300, n)),
            "annual_cost": has_any * np.round(rng.normal(900, 150, n)),
            "c": rng.poisson(rng.uniform(0.1, 6), n),
            "d": has_any * rng.negative_binomial(2, 0.4, n),
            "e": np.round(rng.normal(rng.uniform(0, 15), rng.uniform(2, 8), n)),
            "f": np.round(rng.normal(8, 6, n), 1),
            "g": rng.choice(5, n, p=[0.3, 0.3, 0.25, 0.14, 0.01]) + 1,
            "h": np.where(rng.random(n) < 0.01, 10, rng.integers(0, 9, n)),
            "i": np.minimum(rng.geometric(0.45, n), 9),
            "j": np.minimum(rng.poisson(4, n), 9),
        }
        stopped += [(seed, c.name) for c in table_from_frame(draws, TableSource()).columns if c.job_problem]
    assert stopped == []


def test_a_code_for_all_columns_settles_nothing_and_a_second_code_is_asked_about():
    assert column(AGES, [999] * 2, missing={"*": [-9]}).job_problem is not None
    assert "missing = { x = [-9, 999] }" in str(column(AGES, [999, 999, -9], missing={"x": [-9]}).job_problem)
    assert "missing = { x = [8, 9, 7] }" in str(column(SCORES, [7] * 9, missing={"x": [8, 9]}).job_problem)
    beside = column(AGES, [999, 999], missing={"*": [-9]}).job_problem
    assert "  x = [999]\n" in str(beside) and "missing = {" not in str(beside)  # a whole line would drop the other
    for settings in ({"real": {"x": [999]}}, {"real": {"*": [">900"]}}, {"missing": {"x": [-9], "*": []}}):
        assert column(AGES, [999, 999, -9], **{"missing": {"x": [-9]}} | settings).job_problem is None


@pytest.mark.parametrize(
    ("entry", "left"),
    [
        (">120", [-1, 0, 120]),
        (">= 120", [-1, 0]),
        ("<0", [0, 120, 120.5, 300]),
        ("<=0", [120, 120.5, 300]),
        ("0..120.5", [-1, 300]),
    ],
)
@pytest.mark.parametrize("spell", [float, str])
def test_missing_takes_ranges_of_the_values_as_they_are_written(entry, left, spell):
    source = TableSource(missing={"x": [entry]}, multiply={"x": 2})
    table = table_from_frame({"x": list(map(spell, [-1, 0, 120, 120.5, 300]))}, source)
    assert (table.values[~np.isnan(table.values)] / 2).tolist() == left
    assert table.columns[0].n_missing == 5 - len(left)


def test_a_range_takes_codes_out_of_a_category():
    source = TableSource(missing={"x": [">2"]}, categories={"x": ["1", "2"]})
    (read,) = table_from_frame({"x": [1, 2, 7, 9]}, source).columns
    assert (read.problem, read.n_missing) == (None, 2)


def ages(name, extra, real=AGES, /, **settings):
    return table_from_frame({name: np.append(real, extra)}, TableSource(**settings)).columns[0]


@pytest.mark.parametrize(
    "name", ["age", "Age (years)", "patientAge", "AgeAtAdmission", "age_dx", "mother_age", "ageyrs"]
)
def test_impossible_ages_are_asked_about(name):
    shifted = 300 + RNG.random(40) * 10
    assert '= [">120"] }' in str(ages(name, shifted).job_problem)
    assert '= ["<0", ">120"] }' in str(ages(name, [-4, 630]).job_problem)
    assert '= [">120"] }' in str(ages(name, [115, 122, *shifted, 300, 300]).job_problem)
    assert "= [999] }" in str(ages(name, [999, 999]).job_problem)
    for setting in ("missing", "real"):
        assert ages(name, shifted, **{setting: {name: [">120"]}}).job_problem is None
    assert ages(name, [630]).suspect(for_labels=True) is None


@pytest.mark.parametrize(
    ("name", "real"),
    [
        *((name, np.append(AGES, 300 + RNG.random(20))) for name in ("dose", "account_age", "age (months)", "stage")),
        ("age", AGES * 365),
        ("age", RNG.integers(0, 216, 300)),
        ("age", RNG.normal(size=300)),
    ],
)
def test_a_far_group_in_another_column_or_an_age_in_another_unit_is_not(name, real):
    assert ages(name, [], real).job_problem is None


@needs_shared_data
@pytest.mark.slow
def test_of_the_public_data_only_the_cholesterol_zeros_are_asked_about():
    asked = set()
    for folder in ("beijing", "benchmarks", "heart", "penguins", "survival", "wine"):
        for path in (path for path in (SHARED_DATA / folder).iterdir() if path.suffix in (".gz", ".csv", ".data")):
            table = load_table(TableSource(path=str(path), header=folder != "heart"), path.parent)
            asked |= {(path.name, each.name) for each in table.columns if each.suspect(for_labels=False)}
            assert not any(each.no_quantity for each in table.columns), path
    assert asked == {("processed.va.data", "c5")}


@needs_shared_data
@pytest.mark.parametrize("n_sites", [3, 4])
def test_zeros_at_the_end_of_a_thin_tail_go_through_at_every_site(n_sites):
    rows = pd.read_csv(SHARED_DATA / "benchmarks/pendigits.csv.gz")
    for at, block in enumerate(np.array_split(rows.index, n_sites)):
        for part in (rows[at::n_sites], rows.loc[block]):
            assert not [each.name for each in table_from_frame(part, TableSource()).columns if each.job_problem]


@pytest.mark.parametrize(
    ("name", "is_asked"),
    [
        *((name, True) for name in ("platelet_count", "sbp_visit", "discharge_weight", "bilirubin")),
        *((name, False) for name in ("totalcost", "salaries", "rent", "n_sessions", "pain score")),
        *((name, False) for name in ("copay", "out_of_pocket", "bill", "refund_eur", "apgar")),
    ],
)
def test_a_name_can_say_that_zeros_are_real(name, is_asked):
    assert (ages(name, [0] * 40, np.random.default_rng(0).normal(250, 40, 300)).job_problem is not None) == is_asked


@pytest.mark.parametrize("entry", ["300-320", "≥120", "120+", "300..", "300...320", "300 to 320"])
def test_a_mistyped_range_is_refused_unless_cells_are_written_so(entry):
    assert "write a range as" in str(column(AGES, [305.5], missing={"x": [entry]}).job_problem)
    (worded,) = table_from_frame({"x": ["1", "305.5", entry]}, TableSource(missing={"x": [entry]})).columns
    assert (worded.job_problem, worded.n_missing) == (None, 1)

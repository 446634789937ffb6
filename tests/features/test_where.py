from dataclasses import replace

import numpy as np
import pytest

from skmeans_node.compute import local
from skmeans_node.features.where import RowFilter
from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.node.rows import LocalRows, select
from skmeans_node.service.local.sites import EVERY_CONSENT
from skmeans_node.service.options import make_spec
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.limits import MIN_ROWS
from skmeans_node.spec.where import Condition, parse_where
from skmeans_node.tables import table
from skmeans_node.tables.table import Table

NAMES = ["age", "x", "y"]


def people(n_rows=450, seed=0):
    rng = np.random.default_rng(seed)
    groups = 6 * (np.arange(n_rows) % 2)[:, None]
    return np.column_stack([rng.integers(5, 90, n_rows), groups + rng.normal(size=(n_rows, 2))])


def sites(rows, n_sites=3):
    return [Table.from_array(part, NAMES) for part in np.array_split(rows, n_sites)]


def test_a_filter_is_cut_into_conditions():
    assert parse_where("age>=18 AND blood type = 'A and B' and `a<b` != -1e3 and name == O'Neil") == [
        Condition("age", ">=", "18"),
        Condition("blood type", "==", "A and B"),
        Condition("a<b", "!=", "-1e3"),
        Condition("name", "==", "O'Neil"),
    ]


@pytest.mark.parametrize(
    "text",
    ["", "age", "age > 1 or age < 0", "1 < age < 5", "age > 1 and", "age => 1", 'sex == "f', "print('x')", "a ! b"],
)
def test_anything_else_is_refused_before_the_job(text):
    with pytest.raises(SkmeansError, match=r"where: .*joined by `and`"):
        make_spec("data", 2, {"where": text})


def test_conditions_on_numbers_and_levels_and_missing_cells():
    rows = Table.from_array([[17, 0, 0], [18, 1, 1], [np.nan, 1, 2], [40, np.nan, np.nan]], ["age", "sex", "stage"])
    age, sex, stage = rows.columns
    columns = [age, replace(sex, levels=("Male", "Female")), replace(stage, levels=("1", "10", "2"))]

    def kept(where):
        row_filter = RowFilter(where, columns)
        return np.flatnonzero(row_filter.keeps(rows.values, row_filter.features)).tolist()

    assert kept("AGE >= 18 and sex == female") == [1]
    assert (kept("age != 17"), kept("sex != male"), kept("stage >= 2")) == ([1, 3], [1, 2], [1, 2])
    for where, message in {
        "sex == f": "no level 'f'; it has Male, Female",
        "sex > male": "compare them with == or !=",
        "age == 1; DROP TABLE t": "that column holds numbers",
        "height > 1": "does not offer that column",
    }.items():
        with pytest.raises(SkmeansError, match=message):
            kept(where)


def test_a_filtered_job_is_the_job_on_those_rows_and_the_others_keep_their_lines():
    rows = people()
    adults = rows[:, 0] >= 18
    filtered = simulate(sites(rows), 3, privacy="exact", where="age >= 18")
    direct = simulate(sites(rows[adults]), 3, privacy="exact")
    assert (filtered.model.centers, filtered.model.n_rows) == (direct.model.centers, adults.sum())
    assert filtered.model.where == "age >= 18"
    assert (filtered.labels[adults] == direct.labels).all()
    assert (filtered.labels[~adults] == -1).all()


def test_a_table_of_many_chunks_keeps_each_label_with_its_row(monkeypatch):
    rows, options = people(), {"privacy": "exact", "where": "age >= 30", "transform": {"age": "log"}}
    whole = simulate(sites(rows), 3, **options)
    monkeypatch.setattr(table, "_SLICE_CELLS", 60)
    monkeypatch.setattr(local, "LABEL_CHUNK_ROWS", 17)
    chunked = simulate(sites(rows), 3, **options)
    assert (chunked.model.centers, chunked.site_labels) == (whole.model.centers, whole.site_labels)


def test_a_steward_must_list_each_column():
    listed = EVERY_CONSENT | {"filters": ["Age"]}
    unlisted = {name: value for name, value in EVERY_CONSENT.items() if name != "filters"}
    with Simulation(sites(people()), settings=[listed, unlisted, listed]) as simulation:
        failure = simulation.run(2, where="age > 18").failure
        assert (failure.site, "(rule: filters)" in failure.message) == ("p2", True)
    with Simulation(sites(people()), settings=listed) as simulation:
        assert "may not name 'x'" in simulation.run(2, where="age > 18 and x > 0").failure.message
        assert simulation.run(2, where="age > 18").failure is None


def test_sealed_mode_refuses_a_filter():
    with pytest.raises(SkmeansError, match="tells each site's number of rows"):
        make_spec("data", 2, {"where": "age > 1", "mode": "sealed"})


def test_equal_totals_never_show_that_two_filters_pick_the_same_rows():
    """Else a filter that leaves out one person would tell whether that person meets the rest of it."""
    with Simulation(sites(people())) as simulation:
        filters = (None, "age > 0", "age >= 18", "age >= 18 and age != 200", "age>=18")
        endings = [simulation.run(2, where=text) for text in filters]
    moments = [next(line for line in ending.transcript if line["phase"] == "moments") for ending in endings]
    for one, other in (moments[:2], moments[2:4]):
        assert one["rows"] != other["rows"]
        assert (np.array(one["sums"]) != other["sums"]).all()
    assert endings[2].rounds == endings[4].rounds


def test_a_site_with_too_few_such_rows_looks_like_one_with_none_and_still_labels_them():
    rows = people(600)
    rows[:150, 0] = 10
    few = rows.copy()
    few[:9, 0] = 50
    with_none, with_few = (simulate(sites(each, 4), 2, where="age >= 18") for each in (rows, few))
    assert select(LocalRows(sites(few, 4)[0]), "age >= 18", bytes(32), MIN_ROWS).rows.n_rows == 0
    assert with_few.rounds[0] == with_none.rounds[0]  # how many sites fill each column
    assert (with_few.labels[:9] >= 0).all()
    assert (with_few.labels[9:150] == -1).all()
    assert "only 9 of its rows meet --where" in with_few.records["p1"].warnings[0].text
    assert not with_few.records["p2"].warnings


def test_a_filter_that_leaves_too_few_sites_opens_no_total_and_names_no_site():
    rows = people()
    rows[150:300, 0] = 10
    failure = simulate(sites(rows), 2, where="age >= 18").failure
    assert failure is None  # with every consent, two sites are enough
    with Simulation(sites(rows), settings=EVERY_CONSENT | {"min_sites": 3}) as simulation:
        ending = simulation.run(2, where="age >= 18")
        store = simulation.nodes["p1"].site.store
        assert store.round(ending.records["p1"].job.id, 1) is None
    assert "--where may leave too few rows" in ending.failure.message
    assert "p2" not in ending.failure.message

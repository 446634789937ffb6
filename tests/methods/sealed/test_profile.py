"""Profiles of sealed jobs, against pandas on the joint table."""

import numpy as np
import pytest

from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.service.local.sites import EVERY_CONSENT
from skmeans_node.tables.load import table_from_frame
from skmeans_node.tables.source import TableSource
from tests.analyses.profile.helpers import (
    AGES,
    ALBUMINS,
    CLUSTERED,
    LEVELS,
    PROFILED,
    groups_of,
    patients,
    profile_of,
    sites_of,
)
from tests.analyses.profile.test_profile import assert_equals_pandas
from tests.methods.sealed.helpers import labels_by_id

pytestmark = pytest.mark.slow
ROWS = patients(1_500)
START = {"age": AGES, "albumin": ALBUMINS, "crp": [4.0] * 3, "sex=female": [0.5] * 3, "sex=male": [0.5] * 3}
ASKED = {
    "mode": "sealed",
    "profile": PROFILED,
    "weight": {"sex": 0.1, "crp": 0.1},
    "transform": {"crp": "log"},
    "init": START,
    "max_iter": 1,
}


def by_column(*parts, rows=ROWS):
    """Each site has the rows in an order of its own, and five that no other has."""
    tables = []
    for site, names in enumerate(parts):
        own = rows[names].assign(id=[f"row {at}" for at in range(len(rows))])
        own = own.iloc[np.append(np.random.default_rng(site).permutation(len(own)), range(5))].reset_index(drop=True)
        own.loc[len(rows) :, "id"] = [f"only at {site}: {at}" for at in range(5)]
        levels = {name: LEVELS[name] for name in names if name in LEVELS}
        tables.append(table_from_frame(own, TableSource(path="memory", id="id", categories=levels)))
    return tables


def labels_of(ending):
    labels = labels_by_id(ending, "p1")
    return np.array([labels[f"row {at}"] for at in range(len(ROWS))])


def test_split_by_rows_it_equals_pandas():
    ending = simulate([*sites_of(ROWS), None], privacy="exact", **ASKED)
    assert_equals_pandas(ending.model, ROWS, ending.labels)


def test_split_by_columns_it_equals_pandas_and_a_site_may_bring_outcomes_alone():
    tables = by_column(["age", "sex", "ward"], ["albumin", "crp"], ["death", "stay"])
    ending = simulate(tables, split="columns", privacy="exact", **ASKED)
    assert sorted(column.name for column in ending.model.inputs) == CLUSTERED
    assert_equals_pandas(ending.model, ROWS, labels_of(ending))


@pytest.mark.parametrize("split", ["rows", "columns", "cells"])
def test_the_default_is_near_the_truth_and_its_counts_agree_with_the_sizes(split):
    tables = [*by_column(["age", "sex", "ward", "stay"], ["albumin", "crp", "death"]), None]
    ending = simulate(sites_of(ROWS) if split == "rows" else tables, split=split, **ASKED)
    model, lines = ending.model, profile_of(ending.model)
    for cluster, own in groups_of(ROWS, ending.labels if split == "rows" else labels_of(ending)).items():
        for name in ("age", "crp", "death", "stay"):
            line = lines.loc[name, "", cluster]
            assert abs(line["mean"] - own[name].mean()) < 0.15 * own[name].std() and line["mean"] != own[name].mean()
            assert abs(line.n - own[name].count()) < 20
    if split != "cells":  # where each site's own five rows are gaps in the other's columns
        assert [lines.loc["death", "", cluster].n for cluster in ("0", "1", "2", "all")] == [*model.sizes, len(ROWS)]


def test_no_profile_is_opened_unless_it_is_asked_for():
    model = simulate(sites_of(ROWS), **ASKED | {"profile": None, "columns": CLUSTERED}).model
    assert (model.profile, model.sizes) == (None, None)


def test_it_is_refused_where_a_steward_allows_no_labels():
    with Simulation(by_column(CLUSTERED, PROFILED), settings=EVERY_CONSENT | {"allow_joint_labels": False}) as sites:
        failure = sites.run(split="columns", **ASKED).failure
    assert "--profile needs each site to learn its rows' labels" in failure.message
    assert "allow_joint_labels" in failure.message


def test_an_outcome_that_two_sites_hold_is_not_counted_twice():
    failure = simulate([*by_column([*CLUSTERED, "death"], PROFILED), None], split="columns", **ASKED).failure
    assert "a cell of the column 'death' is claimed by two sites" in failure.message

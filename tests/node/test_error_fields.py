"""A failure reaches every site with its rule and its option as fields, so that no code has to read its words."""

import numpy as np
import pandas as pd
import pytest

from skmeans_node import api
from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.node.peers.messages import Failure, failure_from
from skmeans_node.node.store.migrations import stored_warning
from skmeans_node.service.errors import OptionError
from skmeans_node.service.local.sites import EVERY_CONSENT
from skmeans_node.service.options import spec_of
from skmeans_node.spec.errors import ConfigError, TableError
from skmeans_node.tables.load import table_from_frame
from skmeans_node.tables.source import TableSource
from tests.support import blobs, dealt, service_of, write_csv

SITES = dealt(blobs(300, d=3), 3)
SITES[0][:, 2] = SITES[1][:, 2] = np.nan


@pytest.mark.parametrize(
    ("policy", "options", "rule", "option"),
    [
        ({"max_rounds": 100}, {}, "max_rounds", "max_iter"),
        ({"min_sites": 4}, {}, "min_sites", "cohort"),
        ({}, {"profile": ["c3"]}, "min_sites", "profile"),
        ({}, {"columns": ["c1", "c3"]}, None, "columns"),
        ({}, {"where": "x > 1"}, "columns", "where"),
        ({}, {"columns": ["c1"], "weight": ["c2=2"]}, None, "weight"),
        ({}, {"columns": ["y"]}, "columns", "columns"),
    ],
)
def test_a_refusal_names_its_rule_and_its_option_at_every_site(policy, options, rule, option):
    with Simulation(SITES, settings=[EVERY_CONSENT, EVERY_CONSENT | policy, EVERY_CONSENT]) as simulation:
        job_id = simulation.run(2, at="p3", **options).records["p3"].job.id
        for jobs in simulation.nodes.values():
            view = service_of(jobs).job(job_id)
            assert (view["rule"], view["option"]) == (rule, option), view["message"]


def test_under_dp_text_in_a_filters_column_sounds_like_any_bad_cell():
    def failure(cells):
        numbers = pd.DataFrame(blobs(100), columns=["a", "w"])
        tables = [table_from_frame(each, TableSource()) for each in (numbers, numbers.assign(w=cells), numbers)]
        with Simulation(tables, settings=EVERY_CONSENT | {"bounds": {"*": [-30, 30]}}) as simulation:
            return simulation.run(2, columns=["a"], where="w > 0", privacy="dp", epsilon=10).failure

    silent = Failure(state="failed", site="p2", message="p2: its table cannot be read")
    assert failure("word") == failure(["1"] * 99 + ["word"]) == silent


@pytest.mark.parametrize("kind", [TableError, ConfigError])
def test_an_error_that_hides_its_cause_hides_its_fields_too(kind):
    hidden, _ = failure_from(kind("the cause", rule="bounds", option="where"), "p2")
    told, _ = failure_from(kind("the cause", public="a part of it", rule="bounds", option="where"), "p2")
    assert (hidden.rule, hidden.option, told.rule, told.option) == (None, None, "bounds", "where")


def test_a_stewards_own_words_name_no_option():
    with Simulation(SITES, settings=EVERY_CONSENT | {"approval": "manual"}) as simulation:
        job_id = simulation.submit(2)
        simulation.do(then_wait=10)
        simulation.do(lambda: service_of(simulation.nodes["p2"]).deny(job_id, "--seed and that column", "ines"))
        failure = simulation.finish(job_id).failure
        assert (failure.rule, failure.option) == ("approval", None)


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"privacy": "dp"}, "epsilon"),
        ({"sites": ["a", "b"]}, "privacy"),
        ({"stability": 1}, "stability"),
        ({"stability": 5, "mode": "sealed"}, "stability"),
        ({"describe": True}, "describe"),
        ({"k": "5..3"}, "k"),
        ({"seed": "x"}, "seed"),
    ],
)
def test_a_mistake_in_the_options_names_its_field(options, field):
    with pytest.raises(OptionError) as raised:
        spec_of({"dataset": "data", "k": 2} | options)
    assert list(raised.value.fields) == [field] == [raised.value.option]


@pytest.mark.slow
def test_python_is_advised_in_its_own_terms(tmp_path):
    paths = [write_csv(tmp_path / f"{at}.csv", rows[:, :2]) for at, rows in enumerate(SITES)]
    with pytest.raises(api.SkmeansError, match=r'^`privacy="dp"` needs `epsilon`, such as `epsilon=1`$'):
        api.local(paths, 2, privacy="dp")
    with pytest.raises(api.SkmeansError, match=r"^`max_iter`: give 1 or more"):
        api.local(paths, 2, max_iter=0)
    with pytest.raises(api.SkmeansError, match="'a --mode sealed b'"):
        api.local(paths, 2, columns=["a --mode sealed b"])
    with pytest.raises(api.JobFailed, match=r"`weight` names 'c2'") as raised:
        api.local(paths, 2, columns=["c1"], weight={"c2": 2})
    assert (raised.value.option, raised.value.rule) == ("weight", None)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (
            "'c2' lies far from the other sites' values: check that all sites use the same unit, and that no code "
            "stands for a missing value",
            "units",
        ),
        ("in 'crp', 3 cells are a detection limit, written with < or >, and counted as that limit", "limits"),
        ("none of its rows meets --where", "other"),
    ],
)
def test_a_warning_that_an_earlier_release_stored_gets_its_kind(text, kind):
    assert stored_warning(text) == (text, kind)

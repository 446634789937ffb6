"""Who may apply which model, what it costs, and what is refused before anything is charged."""

import json

import numpy as np
import pytest

from skmeans_node.lab.leaktest.applied import signed_model
from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.node.store.accounts import jobs_used
from skmeans_node.service.local.sites import EVERY_CONSENT
from skmeans_node.service.options import make_spec, spec_of
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import FILTER_COST, FINE_COST, JobSpec
from skmeans_node.tables.load import table_from_frame
from skmeans_node.tables.source import TableSource
from tests.applied_studies import customers, in_thousands, run
from tests.groups import as_sites

ROWS = customers(900, 0)
ASKED = {"columns": ["age", "income", "fraud", "region"]}


@pytest.fixture(scope="module")
def foreign():
    return signed_model(run(ROWS, 3, **ASKED))


def used(simulation):
    return [jobs_used(node.site.store, "data") for node in simulation.nodes.values()]


def moved(model, step):
    return model.model_copy(update={"centers": (np.array(model.centers) + step).tolist()})


def test_only_a_model_that_known_sites_signed_needs_no_consent(foreign):
    with Simulation(as_sites(ROWS), settings={}) as simulation:
        own = signed_model(simulation.run(3, **ASKED))
        named = own.with_names({0: "young"})
        assert simulation.run(apply=named.to_json()).model.names == ["young", None, None]
        assert used(simulation) == [2, 2, 2]
        unsigned = own.model_copy(update={"attestation": None})
        for options in (
            {"apply": foreign},
            {"apply": moved(own, 0.1)},
            {"apply": unsigned},
            {"apply": own, "against": foreign},
        ):
            failure = simulation.run(**{name: each.to_json() for name, each in options.items()}).failure
            assert (failure.rule, failure.option) == ("allow_init", "apply")
        assert used(simulation) == [2, 2, 2]


def test_a_repeat_is_free_and_a_model_that_cannot_be_verified_costs_more(foreign):
    with Simulation(as_sites(ROWS), settings={"allow_init": True, "max_jobs": 15}) as simulation:
        first, again = (simulation.run(apply=foreign.to_json()).model for _ in range(2))
        assert first.applied == again.applied and used(simulation) == [1 + FILTER_COST] * 3
        simulation.run(apply=foreign.to_json(), profile=["left"])
        assert used(simulation) == [2 * (1 + FILTER_COST + FINE_COST)] * 3
        assert simulation.run(apply=moved(foreign, 0.1).to_json()).failure.rule == "max_jobs"


def test_equal_totals_do_not_show_that_no_row_lies_between_two_made_up_boundaries(foreign):
    with Simulation(as_sites(ROWS)) as simulation:
        one, other = (simulation.run(apply=moved(foreign, step).to_json(), profile=["left"]) for step in (0, 1e-9))
    assert np.array_equal(one.labels, other.labels)
    for phase, key in (("applied", "sizes"), ("names", "names"), ("below", "bins")):
        first, second = (next(line[key] for line in each.transcript if line["phase"] == phase) for each in (one, other))
        assert set(np.ravel(first)) & set(np.ravel(second)) <= {None}, phase


def test_a_withheld_cluster_is_in_no_later_total(foreign):
    rows = ROWS.assign(age=ROWS.age.where(ROWS.index != 5, 119.0))
    centers = [foreign.mean, [180.0, *foreign.mean[1:]]]
    unmeasured = dict.fromkeys(["sizes", "radii", "unknown", "center_noise", "profile"])
    model = foreign.model_copy(update=unmeasured | {"centers": centers})
    endings = [run(rows, apply=model.to_json(), noise_seed=seed) for seed in range(40)]
    assert (endings[0].labels == 1).sum() == 1
    counts = [line["values"][1] for each in endings for line in each.transcript if line["phase"] == "profile"]
    assert abs(np.mean(counts)) < 0.5


def with_source(rows, **settings):
    levels = {"region": sorted(rows.region.dropna().unique())} if "region" in rows else {}
    source = TableSource(path="memory", missing={"*": []}, **{"categories": levels} | settings)
    return [table_from_frame(rows[at::3].reset_index(drop=True), source) for at in range(3)]


@pytest.mark.parametrize("level", [{}, {"privacy": "dp", "epsilon": 3}])
@pytest.mark.parametrize(
    ("tables", "named"),
    [
        (with_source(ROWS.drop(columns="income")), "'income'"),
        (with_source(ROWS.replace({"region": {"west": "south"}})), "the level 'south', which the model does not know"),
        (with_source(ROWS, units={"income": "kEUR"}), "'income' is in kEUR, but the model's is in EUR"),
        (with_source(ROWS.assign(region=1.0), categories={}), "'region' has no declared categories"),
    ],
)
def test_what_does_not_fit_the_model_is_named_before_any_charge(foreign, tables, named, level):
    inputs = [each.model_copy(update={"unit": "EUR"}) if each.name == "income" else each for each in foreign.inputs]
    with Simulation(tables, settings=EVERY_CONSENT | {"bounds": {"*": [0, 1e6]}}) as simulation:
        ending = simulation.run(apply=foreign.model_copy(update={"inputs": inputs}).to_json(), **level)
        assert named in ending.failure.message and used(simulation) == [0, 0, 0]
        assert all(
            node.site.store.count_rounds(ending.records["p1"].job.id)[1] == 0 for node in simulation.nodes.values()
        )


@pytest.mark.parametrize(
    ("column", "rows"), [("income", in_thousands(ROWS)), ("fraud", ROWS.assign(fraud=ROWS.fraud + 1))]
)
def test_a_unit_that_nobody_declared_holds_the_job_before_any_charge(foreign, column, rows):
    with Simulation([*as_sites(ROWS)[:2], as_sites(rows)[2]], settings={"allow_init": True}) as simulation:
        job_id = simulation.submit(apply=foreign.to_json())
        simulation.do(then_wait=20)
        record = simulation.nodes["p3"].record(job_id)
        assert record.doubted == [column] and "far from the model's values" in record.warnings[0].text
        assert used(simulation) == [0, 0, 0]
        simulation.do(lambda: simulation.nodes["p3"].open[job_id].preparation.approve("steward", [column]))
        assert column in simulation.finish(job_id).model.applied.changed_columns


def test_a_filter_that_chooses_unusual_rows_is_not_taken_for_another_unit():
    with Simulation(as_sites(ROWS), settings={"filters": ["age"]}) as simulation:
        young = signed_model(simulation.run(2, **ASKED, where="age < 40"))
        assert "age" in simulation.run(apply=young.to_json(), where="age > 60").model.applied.changed_columns


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mode": "sealed"}, "opens no totals"),
        ({"k": 4}, "-k: a model that is applied keeps its own"),
        ({"columns": ["age"]}, "--columns: a model that is applied keeps its own"),
        ({"stability": 20}, "--stability: a model"),
        ({"seed": 3}, "only with a refit"),
        ({"survival": "time,left", "privacy": "dp", "epsilon": 1}, "does not work under --privacy dp"),
        ({"outcome": ["age"]}, "differ in it by design"),
        ({"apply": None, "refit": True, "k": 2}, "needs a model"),
        ({"apply": '{"format": 1}'}, "not a skmeans model"),
        ({"apply": "{"}, "content of a model.json"),
        ({"apply": 3}, "takes a model"),
    ],
)
def test_options_that_do_not_go_with_a_model(foreign, options, cause):
    options = {"apply": foreign.to_json()} | options
    with pytest.raises(SkmeansError, match=cause):
        make_spec("data", options.pop("k", None), options)


def test_a_peer_cannot_send_other_columns_than_the_models(foreign):
    plain = spec_of({"dataset": "data", "apply": json.loads(foreign.to_json())}).model_dump()
    assert JobSpec.model_validate(plain).applied_model == foreign
    for changed in (
        {"columns": ["age"]},
        {"k_min": 2},
        {"transform": ["age=log"]},
        {"refit": True, "against": plain["apply"]},
    ):
        with pytest.raises(ValueError, match=r"the model decides|not both"):
            JobSpec.model_validate(plain | changed)


@pytest.mark.parametrize(
    "edit", [{"fences": {"age": [1.0]}}, {"unknown": [[99], [], []]}, {"sizes": [5]}, {"std": [1e200] * 6}]
)
def test_a_damaged_model_is_refused_before_it_is_sent(foreign, edit):
    with pytest.raises(SkmeansError, match=r"do not fit|too few or too many|out of range"):
        make_spec("data", None, {"apply": json.loads(foreign.to_json()) | edit})

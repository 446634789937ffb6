"""study.toml holds every option of a job, and gives the same job again."""

import tomllib

import numpy as np
import pytest

from skmeans_node.cli import jobs as run
from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.report.html import render_report
from skmeans_node.report.study import Study
from skmeans_node.service.options import make_spec, spec_of
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import K_FIELDS, JobSpec
from tests.report.pages import text_of
from tests.support import ROOT, blobs, dealt

LIKE = {"columns": ["a"], "clusters": [{"number": 1, "center": [0.1]}]}


def test_every_option_has_one_name_in_the_job_and_the_command():
    names = {option.name for option in run.run.params} - {"study", "out", "detach", "folder", "credential", "url"}
    assert names == {"k", "stability", "survival", "outcome", "adjust", "by", *JobSpec.model_fields} - set(K_FIELDS)


@pytest.mark.parametrize(
    ("k", "options"),
    [
        ("2..8", {}),
        ([8, 4, 6], {"columns": ['a "b"', "ü"], "seed": 7, "title": "x = 1\n[y]", "like": LIKE, "fill": "mean"}),
        (None, {"init": {"a": [0.1, 1 / 3], "b": [1e-30, 5]}, "privacy": "dp", "epsilon": 0.5}),
        (3, {"split": "cells", "sizes": True, "roles": ["a", "b", "c"]}),
    ],
)
def test_a_job_comes_back_from_its_study_and_over_http(tmp_path, k, options):
    spec = make_spec("heart", k, options)
    (tmp_path / "study.toml").write_text(Study(spec.as_options()).to_toml())
    assert {"dataset", "k", "max-iter", "scale", "seed"} <= tomllib.loads((tmp_path / "study.toml").read_text()).keys()
    assert make_spec(None, None, {"study": tmp_path}).model_dump() == spec.model_dump()
    assert spec_of(spec.as_options(only_given=True)).model_dump() == spec.model_dump()


def test_options_override_a_study_whose_paths_start_from_its_folder(tmp_path):
    (tmp_path / "start.csv").write_text("a,b\n1,2\n3,5\n")
    (tmp_path / "mine.toml").write_text('dataset = "heart"\nk = 2\nseed = 4\nmax-iter = 9\ninit = "start.csv"')
    spec = make_spec("lung", None, {"study": tmp_path / "mine.toml", "seed": 0, "max_iter": None})
    assert (spec.dataset, spec.seed, spec.max_iter, spec.init.plain()["centers"]) == ("lung", 0, 9, [[1, 2], [3, 5]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [("k = ", "not valid TOML"), ("k = 2\nsead = 1", "no job option named sead"), ("k = 2", "name the dataset")],
)
def test_a_faulty_study_gets_a_message(tmp_path, text, cause):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(SkmeansError, match=cause):
        make_spec(None, None, {"study": tmp_path})


@pytest.mark.parametrize(
    ("k", "text"), [("8, 4,6,4", "4,6,8"), ("2,3,4", "2..4"), (range(2, 9, 3), "2,5,8"), ([5], "5"), ("3,3", "3")]
)
def test_k_may_be_a_list(k, text):
    assert make_spec("data", k, {}).k_text == text


@pytest.mark.parametrize("k", ["4,", "0,4", "4,5000", [], [2.5, 3], "2..4,6"])
def test_a_faulty_list_of_k_is_refused(k):
    with pytest.raises(SkmeansError, match=r"\bk\b"):
        make_spec("data", k, {})


def test_only_the_listed_ks_are_fitted():
    ending = simulate(dealt(blobs(300), 3), "2,3,6", title="<i>Ours</i>", purpose="To see")
    assert sorted(model.k for model in ending.models) == [2, 3, 6]
    text = text_of(render_report(ending.model))
    assert "Every k of 2, 3 and 6 was scored" in text and "<i>Ours</i> About" in text and "Purpose: To see" in text


def saved(folder, k=3, *, says_what_was_filled_in=True, **options):
    """As the node writes it, which gets only what was chosen."""
    spec = spec_of(make_spec("heart", k, options).as_options(only_given=True))
    (folder / "study.toml").write_text(
        Study(spec.as_options(), {}, spec.filled_in if says_what_was_filled_in else None).to_toml()
    )
    return folder


@pytest.mark.parametrize("is_new", [True, False])
@pytest.mark.parametrize(
    ("chosen", "changed", "expected"),
    [
        ({}, {"mode": "sealed"}, {"max_iter": 10}),
        ({"mode": "sealed", "sizes": True, "roles": ["a", "b"]}, {"mode": "ring"}, {"max_iter": 300, "roles": None}),
        ({"max_iter": 50, "stability": 20}, {"mode": "sealed"}, {"max_iter": 50, "stability": None}),
        ({"mode": "ring"}, {"split": "columns"}, {"mode": "sealed", "max_iter": 10}),
        ({"split": "columns"}, {"split": "rows"}, {"mode": "sealed", "max_iter": 10}),
        ({"privacy": "dp", "epsilon": 2, "delta": 1e-7}, {"privacy": "blurred"}, {"epsilon": None, "delta": None}),
        ({"stability": 20}, {"privacy": "dp", "epsilon": 1}, {"stability": None}),
        ({"scale": "standard", "seed": 4}, {"mode": "sealed"}, {"scale": "standard", "seed": 4}),
        ({"mode": "sealed", "starts": 4}, {"init": {"a": [1, 2]}}, {"max_iter": 30, "k_max": 2, "starts": None}),
    ],
)
def test_a_study_carries_only_what_was_chosen_and_still_applies(tmp_path, is_new, chosen, changed, expected):
    spec = make_spec(None, None, {"study": saved(tmp_path, says_what_was_filled_in=is_new, **chosen), **changed})
    assert {name: spec.in_brief()[name] for name in expected} == expected


def test_a_default_that_a_person_chose_or_edited_stays(tmp_path):
    assert make_spec(None, None, {"study": saved(tmp_path, max_iter=300), "mode": "sealed"}).max_iter == 300
    file = saved(tmp_path) / "study.toml"
    file.write_text(file.read_text().replace("max-iter = 300", "max-iter = 7"))
    assert make_spec(None, None, {"study": file, "mode": "sealed"}).max_iter == 7
    file.write_text('dataset = "heart"\nk = 3\nmax-iter = 300\n')
    assert make_spec(None, None, {"study": file, "mode": "sealed"}).max_iter == 300


def test_a_study_of_the_last_release_keeps_its_scale_and_changes_its_mode():
    spec = make_spec(None, None, {"study": ROOT / "tests/formats/format-2/sealed", "mode": "ring"})
    assert (spec.scale, spec.max_iter) == ("standard", 300)


@pytest.mark.parametrize("chosen", [{"where": "age > 18"}, {"privacy": "dp", "epsilon": 1}])
def test_a_studys_filter_or_guarantee_is_never_dropped(tmp_path, chosen):
    with pytest.raises(SkmeansError, match=f"the study sets {next(iter(chosen))}"):
        make_spec(None, None, {"study": saved(tmp_path, **chosen), "mode": "sealed"})


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("model")
    rows = np.column_stack([np.exp(blobs(600, d=2, spread=2)), rng.uniform(0, 24, 600)])
    rows[rng.random(rows.shape) < 0.05] = np.nan
    transform = ["c1=log", "c1=clip:2.5,97.5", "c2=sqrt", "c3=cycle:24"]
    options = {"transform": transform, "weight": {"c2": 1 / 3}, "scale": "robust", "fill": "mean", "tol": 0}
    ending = simulate(dealt(rows, 3), 3, privacy="exact", **options)
    (folder / "model.json").write_text(ending.model.to_json())
    return rows, ending, folder


def test_a_model_brings_its_transforms_weights_scale_and_fill(prepared):
    rows, first, folder = prepared
    again = simulate(dealt(rows, 3), privacy="exact", init=folder)
    assert (again.labels == first.labels).all()
    assert (again.model.inputs, again.model.scale, again.model.fill) == (first.model.inputs, first.model.scale, "mean")


def test_the_command_overrides_a_model_column_by_column_and_the_model_a_study(prepared, tmp_path):
    named = {"transform": {"C1": "none", "c2": "log1p"}, "weight": {"c3": 2}, "fill": "none"}
    spec = make_spec(None, None, {"init": prepared[2], "study": saved(tmp_path, scale="none"), **named})
    assert (spec.transform, spec.scale, spec.fill) == (["c3=cycle:24.0", "c2=log1p"], "robust", "none")
    assert spec.weight == [f"c2={1 / 3}", "c3=2"]


def test_the_digest_of_a_request_stays_as_stored_when_an_option_is_added():
    class Later(JobSpec):
        colour: str | None = None

    asked = {"dataset": "d", "k_min": 3, "k_max": 3}
    for kind in (JobSpec, Later):
        assert kind(**asked).request_digest.hex().startswith("dc27638f9a58d52b")
        assert kind(**asked, stability=5, title="x").request_digest.hex().startswith("2e889f9da572b560")
    assert Later(**asked, colour="red").request_digest != Later(**asked).request_digest

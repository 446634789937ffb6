"""study.toml holds every option of a job, and gives the same job again."""

import tomllib

import pytest

from skmeans_node.cli import run
from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.report.report import render_report
from skmeans_node.report.study import Study
from skmeans_node.service.job_request import spec_of
from skmeans_node.service.launch.options import JobOptions, make_spec
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import OPTION_NAMES
from tests.report.pages import text_of
from tests.support import blobs, dealt

LIKE = {"columns": ["a"], "clusters": [{"number": 1, "center": [0.1]}]}


def test_every_option_has_one_name_in_the_job_the_command_and_python():
    assert {option.name for option in run.command.params} >= OPTION_NAMES
    assert JobOptions.__optional_keys__ - {"study"} == OPTION_NAMES - {"dataset", "k"}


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

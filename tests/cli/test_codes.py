"""Codes for missing values, as the command asks about them."""

import json
import shlex
import subprocess
from unittest.mock import patch

import click
import numpy as np
import pandas as pd
import pytest

from skmeans_node.cli.reading import reading_options, take_settings
from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.report.html import render_report
from skmeans_node.tables.column import Suspect
from skmeans_node.tables.load import table_from_frame
from skmeans_node.tables.names import reading_option_text
from skmeans_node.tables.source import TableSource
from tests.groups import as_sites
from tests.support import SHARED_DATA, SKMEANS, needs_shared_data, read_model, skmeans

CODES = SHARED_DATA / "codes"


def line_to_paste(message):
    (line,) = (line for line in message.splitlines() if line.lstrip().startswith("--missing"))
    return line.strip()


@pytest.mark.slow
def test_one_message_covers_every_column_of_every_file_and_its_line_survives_a_shell(tmp_path):
    rng = np.random.default_rng(0)
    columns = {"CO(GT)": rng.gamma(4, size=300), "body mass": rng.normal(27, 4, 300), "age": rng.uniform(20, 89, 300)}
    rows = pd.DataFrame(columns | {"it's >=$HOME": rng.integers(1, 6, 300), "ward": rng.choice(["a", "b"], 300)})
    rows.iloc[:9, 0], rows.iloc[:9, 1], rows.iloc[100:109, 2], rows.iloc[200:209, 3] = -200, 0, 300 + rng.random(9), 9
    names = [f"{at}.csv" for at in range(3)]
    for at, name in enumerate(names):
        rows[100 * at :][:100].to_csv(tmp_path / name, index=False)
    asked = skmeans("local", *names, "--describe", ok=False, cwd=tmp_path).stderr
    command = f"{SKMEANS} local {' '.join(names)} --describe --privacy exact --out look {line_to_paste(asked)}"
    subprocess.run(["bash", "-c", command], cwd=tmp_path, check=True, capture_output=True, timeout=240)
    *numbers, ward = json.loads((tmp_path / "look/describe.json").read_text())["columns"].values()
    assert [column["n"] for column in numbers] == [291] * 4 and list(ward["levels"]) == ["a", "b"]

    skmeans("local", "--study", "look", "-k", 2, "--out", "two", cwd=tmp_path)
    assert read_model(tmp_path / "two")["columns"] == list(rows)[:4]
    assert skmeans("predict", "two", "1.csv", cwd=tmp_path).stdout == (tmp_path / "two/labels/p2.csv").read_text()
    (tmp_path / "alone.json").write_text((tmp_path / "two/model.json").read_text())
    asked = skmeans("predict", "alone.json", "0.csv", ok=False, cwd=tmp_path).stderr
    assert line_to_paste(asked) == "--missing 'CO(GT)=-200' --missing 'body mass=0'"


@pytest.mark.parametrize("name", ["1=yes", "sex (1=male)", "p2:dose", 'height"', '"a"="b"', "BMI>=30, ever"])
def test_advice_names_its_column_whatever_the_name_holds(name):
    @click.command()
    @reading_options()
    def settings_of(**arguments):
        return take_settings(arguments, ["p1", "p2"])

    line = [Suspect(name, [">=120", "9"], site="p1").option("missing", [">=120", "9"])]
    line.append(reading_option_text("categories", name, "<=50K,>50K"))
    levels = {"categories": {name: ["<=50K", ">50K"]}}
    settings = settings_of(shlex.split(" ".join(line)), standalone_mode=False)
    assert settings == [levels | {"missing": {name: [">=120", "9"]}}, levels]


def local(tmp_path, name, *options, ok=True):
    """At three sites."""
    content = (CODES / name).read_bytes()
    paths = [tmp_path / f"{site}-{name}" for site in "abc"]
    for path in paths:
        path.write_bytes(content)
    out = tmp_path / f"{name}-out"
    done = skmeans("local", *paths, "-k", 2, "--id", "person", "--privacy", "exact", "--out", out, *options, ok=ok)
    return read_model(out) if ok else done.stderr


@needs_shared_data
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("zero.csv", "--missing bmi=0"),
        ("two-negative-codes.csv", "--missing sleep=-3,-1"),
        ("survey-codes.csv", "--missing health=7,8,9"),
        ("shifted-ages.csv", "--missing 'age=>120'"),
    ],
)
def test_the_public_samples_with_codes_are_asked_about(tmp_path, name, line):
    assert line_to_paste(local(tmp_path, name, ok=False)) == line
    assert sum(map(bool, local(tmp_path, name, *line.replace("'", "").split())["imputed"])) == 1


@needs_shared_data
@pytest.mark.slow
def test_the_other_public_samples_give_the_clean_result(tmp_path):
    clean = local(tmp_path, "clean.csv")
    reasons = {"compact-dates.csv": "dates", "display-format.dta": "dates", "postcodes.csv": "a code"}
    for name in (*reasons, "three-header-rows.csv"):
        model = local(tmp_path, name)
        assert (model["columns"], model["centers"]) == (clean["columns"], clean["centers"])
        assert reasons.get(name, "") in " ".join(model["left_out"].values())


@pytest.mark.parametrize("privacy", ["exact", "blurred"])
def test_describe_calls_a_spike_of_zeros_by_its_name_and_draws_it_off_the_axis(privacy):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"weight": rng.normal(78, 12, 900) * (rng.random(900) > 0.06), "plain": rng.normal(9, 1, 900)})
    model = simulate(as_sites(rows), describe=True, privacy=privacy).model
    found = model.description
    assert [(hint.kind, hint.option) for hint in found.hints] == [("spike", "--missing weight=0")]
    edge, page = found.columns["weight"].histogram.edges[1], render_report(model)
    assert f">&lt;{edge:g}</text>" in page and 'class="open"' in page


@pytest.mark.parametrize("privacy", ["exact", "blurred"])
@pytest.mark.parametrize("n", [300, 900])
def test_describe_sees_no_spike_between_whole_numbers_or_in_a_thin_tail(privacy, n):
    rng = np.random.default_rng(0)
    rows = {"nodes": np.ceil(rng.lognormal(0.5, 1.1, n)), "decile": rng.integers(1, 11, n)}
    rows["percent"] = 25 * rng.integers(0, 5, n)
    rows |= {f"age {at}": np.rint(rng.normal(54, 9.5, n)) for at in range(30)}
    found = simulate(as_sites(pd.DataFrame(rows)), describe=True, privacy=privacy).model.description
    assert [(hint.kind, hint.option) for hint in found.hints] == [("skewed", "--transform nodes=log1p")]


@pytest.mark.slow
def test_a_site_with_only_zeros_is_asked_and_a_name_may_hold_an_equals_sign(tmp_path):
    rng, names = np.random.default_rng(0), [f"{at}.csv" for at in range(4)]
    for at, name in enumerate(names):
        rows = {"x": rng.normal(size=90), "chol (0=none) now": rng.normal(240, 45, 90) * (at != 2)}
        pd.DataFrame(rows).to_csv(tmp_path / name, index=False)
    line = line_to_paste(skmeans("local", *names, "-k", 2, ok=False, cwd=tmp_path).stderr)
    assert shlex.split(line) == ["--missing", '"chol (0=none) now"=0']
    skmeans("local", *names, "-k", 2, "--out", "two", "--missing", "chol (0=none) now=0", cwd=tmp_path)
    assert all(center[1] > 150 for center in read_model(tmp_path / "two")["centers"])


def test_a_suspected_code_stays_out_of_the_log():
    values = np.where(np.arange(300) % 20, np.random.default_rng(0).normal(50, 5, 300), -7777)
    sites = [table_from_frame({"x": part}, TableSource()) for part in np.split(values, 3)]
    with Simulation(sites) as simulation, patch("skmeans_node.node.jobs.role.log") as log:
        ending = simulation.run(2)
    assert "-7777" in ending.records[ending.failure.site].detail
    assert "may be codes" in str(log.call_args_list) and "-7777" not in str(log.call_args_list)

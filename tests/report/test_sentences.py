"""What a report, a summary and a steward's preview say follows from what the job did."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from skmeans_node.analyses.describe.display import described_headline
from skmeans_node.cli.summary import print_model
from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.methods.registry import revealed_by, would_reveal
from skmeans_node.report.html import render_report
from skmeans_node.service.centers import as_earlier
from skmeans_node.service.local.sites import EVERY_CONSENT
from skmeans_node.service.options import make_spec
from skmeans_node.tables.load import table_from_frame
from skmeans_node.tables.source import TableSource
from tests.groups import as_sites
from tests.report.pages import section_of, summary_of, text_of
from tests.support import blobs, dealt


def methods_of(model):
    return text_of(section_of(render_report(model), "methods"))


def private_model(rows, k, epsilon, **options):
    with Simulation(dealt(rows, 3), settings=EVERY_CONSENT | {"bounds": {"*": [-40, 40]}}) as simulation:
        return simulation.run(k, privacy="dp", epsilon=epsilon, **options).model


def test_a_fixed_number_of_iterations_is_not_called_convergence():
    model = simulate(dealt(blobs(150), 3), 3, mode="sealed", max_iter=4).model
    for text in (summary_of(model), text_of(render_report(model))):
        assert "ran a fixed 4 iterations, by the end of which the centres had settled" in text
        assert "converged" not in text


def test_the_methods_name_a_test_that_left_a_cluster_out():
    rng, group = np.random.default_rng(0), np.arange(300) % 3
    rows = pd.DataFrame({"x": 20 * group + rng.normal(size=300), "whole": rng.normal(size=300)})
    rows["partial"] = np.where((group > 0) | (rows.index < 9), rng.normal(size=300), np.nan)
    model = simulate(as_sites(rows), 3, columns=["x"], profile=["whole", "partial"], privacy="exact").model
    assert "For partial, the comparison left out clusters" in methods_of(model)


def test_a_private_jobs_methods_claim_only_the_figures_that_it_has():
    model = private_model(blobs(900, d=6), 3, 1.0)
    text, figures = methods_of(model), model.profile.figures
    assert not any(any(each.sd[:-1]) for each in figures) and model.validity.site_association is None
    assert not any(words in text for words in ("standard deviations", "Cramér", "intervals", "converged"))
    assert ("silhouette" in text) == (model.validity.silhouette is not None)
    assert "correlations" not in text_of(section_of(render_report(model), "revealed"))


@pytest.mark.parametrize(
    ("k", "options", "opens"),
    [(3, {}, True), (3, {"privacy": "dp", "epsilon": 1}, False), (None, {"describe": True}, True), (1, {}, False)],
)
def test_a_steward_is_told_of_correlations_only_if_they_are_opened(k, options, opens):
    spec = make_spec("data", k, options)
    assert ("correlations" in " ".join(would_reveal(spec, "abc").values())) == opens


def test_a_split_jobs_methods_say_that_ids_were_matched():
    rows = pd.DataFrame(blobs(90, d=3), columns=list("abc")).assign(id=[f"n{at}" for at in range(90)])
    sites = [table_from_frame(rows[["id", name]], TableSource(path="memory", id="id")) for name in "abc"]
    assert "Records were matched by blinded ids" in methods_of(simulate(sites, 2, split="columns", max_iter=2).model)


def test_a_filtered_job_counts_the_sites_that_took_part():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"age": np.append(rng.uniform(5, 90, 600), rng.uniform(1, 17, 200)), "x": rng.normal(size=800)})
    sites = as_sites(rows, (1, 1, 1, 1))
    model = simulate(sites, 2, where="age >= 18").model
    assert "rows at 3 of 4 sites" in summary_of(model) and "held at 3 of 4 sites" in methods_of(model)
    assert "at 3 of 4 sites" in described_headline(simulate(sites, describe=True, where="age >= 18").model.description)
    assert "at up to 3 sites" in summary_of(private_model(blobs(3_000), 2, 10, where="c1 > -20"))


def test_a_large_cluster_is_told_from_a_small_one_that_differs():
    rng, is_old = np.random.default_rng(0), np.arange(900) % 5 == 0
    rows = pd.DataFrame(
        {"age": np.where(is_old, 72, 60) + rng.normal(0, 2, 900), "x": 3 * is_old + rng.normal(size=900)}
    )
    summary = summary_of(simulate(as_sites(rows), 2).model)
    assert re.search(r"Cluster 0 .*%   younger, low x \(compared with all other rows\)", summary)


def test_under_dp_each_cluster_is_judged_against_its_own_noise():
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.repeat([[-20, 0], [20, 0], [0, 30]], [3_000, 3_000, 8], axis=0)) + rng.normal(
        size=(6_008, 2)
    )
    start = {"c1": [-20, 20, 0], "c2": [0, 0, 30]}
    assert "The noise swamps cluster 2:" in summary_of(private_model(rows, None, 0.5, init=start))
    assert "swamps" not in summary_of(private_model(rows, 2, 0.5))


@pytest.mark.parametrize(
    ("k", "options"),
    [
        ("2..3", {"stability": 3, "where": "c1 > -50", "scale": "robust", "profile": ["c3"]}),
        (2, {"privacy": "exact", "transform": ["c1=clip:1,99"]}),
        (None, {"describe": True}),
        (2, {"mode": "sealed", "roles": ["p1", "p2", "p3"], "profile": ["c3"], "inertia": True}),
    ],
)
def test_the_report_repeats_what_the_steward_was_told(k, options):
    ending = simulate([*np.array_split(blobs(400, d=3), 4)], k, **options)
    before = would_reveal(ending.records["p1"].job.spec, ending.model.sites)
    before.pop("How often it asks", None)
    assert revealed_by(ending.model) == before


def test_a_sealed_job_of_two_tables_says_that_each_can_subtract():
    model = simulate([*np.array_split(blobs(100), 2), None], 2, mode="sealed").model
    assert "each can subtract its own sums" in revealed_by(model)["A site's own sums"]


@pytest.mark.parametrize("width", [50, 60, 80])
def test_a_narrow_terminal_breaks_no_figure_and_no_word(width):
    sites = np.array_split(blobs(3_000), 3)
    model = simulate(sites, "2..4", like=as_earlier(simulate(sites, 3).model)).model
    text = io.StringIO()
    print_model(Console(file=text, force_terminal=True, color_system=None, soft_wrap=True, width=width), model)
    wide, narrow = (set(re.findall(r"[\w.,%]+", each)) for each in (summary_of(model), text.getvalue()))
    assert narrow == wide


def test_the_report_of_one_cluster_does_not_hide_what_the_other_ks_opened():
    sites = np.array_split(blobs(300), 3)
    by_k = {model.k: " ".join(revealed_by(model).values()) for model in simulate(sites, "1..2", stability=3).models}
    assert "checks of the other values of k" in by_k[1] and "in 3 resamples" in by_k[2]
    assert "other values of k" not in " ".join(revealed_by(simulate(sites, 1).model).values())

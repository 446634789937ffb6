import re

import numpy as np
import pytest

from skmeans_node.lab.simulator.simulation import as_table, simulate
from skmeans_node.report.html import render_report
from skmeans_node.report.site_fit import SiteFit
from tests.report.pages import number, section_of, summary_of, table_of, text_of
from tests.support import blobs, dealt


def test_a_single_cloud_is_said_to_be_one_right_under_the_headline():
    model = simulate(dealt(blobs(600, k=1), 3), 3).model
    headline, remark, *_ = summary_of(model).split("\n\n")
    assert "in 3 clusters" in headline and remark.startswith("These clusters are segments of one cloud")
    page = render_report(model)
    assert "segments of one cloud" in section_of(page, "heading")
    assert "no clear dip in their density" in text_of(section_of(page, "methods"))


def test_groups_get_their_figures_and_a_warning_if_they_are_the_sites():
    sites = [blobs(100, k=1, seed=at, spread=0) + 9 * np.eye(3)[at, :2] for at in range(3)]
    model = simulate(sites, "2..4", stability=5).model
    summary, page = summary_of(model), render_report(model)
    assert "segments of one cloud" not in summary + page
    assert "the clusters largely follow the sites" in summary
    assert re.search(rf"Stability over 5 resamples\n─+\nCluster 0 +{model.validity.stability[0]:.2f} ", summary)
    shown = [number(table_of(page, "validity")[f"Cluster {at}"][0]) for at in range(3)]
    assert shown == pytest.approx(model.validity.stability, abs=0.005)
    silhouettes = [number(table_of(page, "choice")[str(score.k)][3]) for score in model.scores]
    assert silhouettes == pytest.approx([score.silhouette for score in model.scores], abs=0.005)


def test_a_site_sees_that_its_rows_fit_loosely_and_the_shared_page_does_not():
    groups = 12.0 * (np.arange(600) % 2)[:, None]
    sites = dealt(groups + np.random.default_rng(0).normal(size=(600, 2)) * np.repeat([1, 1, 2], 200)[:, None], 3)
    sites[2][0] = np.nan
    ending = simulate(sites, 2, privacy="exact")
    fits = [SiteFit.of(ending.model, labels.to_batches()) for labels in ending.site_labels.values()]
    assert [fit.n_rows for fit in fits] == [200, 200, 199]
    assert [fit.relative_distance for fit in fits] == pytest.approx(np.array([1, 1, 2]) / np.sqrt(2), rel=0.1)
    assert [fit.is_loose for fit in fits] == [False, False, True]
    assert 'id="own_fit"' not in render_report(ending.model)
    private = render_report(ending.model, own_rows=as_table(sites[2]))
    assert f"They lie {fits[2].relative_distance:.2f} times as far" in text_of(section_of(private, "own_fit"))


def test_the_terminal_shows_only_the_columns_that_matter():
    rows = np.hstack([np.random.default_rng(0).normal(size=(600, 27)), blobs(600, d=3)])
    summary = summary_of(simulate(dealt(rows, 3), 3).model)
    shown = re.findall(r"(?m)^(c\d+) ", summary)
    assert len(shown) == 12 and {"c28", "c29", "c30"} <= set(shown) and "Shown: 12 of 30 columns" in summary

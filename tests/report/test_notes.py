"""What the summary and the report say of things that would otherwise pass unseen."""

import numpy as np
import pytest

from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.report.html import render_report
from tests.report.pages import summary_of, text_of
from tests.support import dealt


def summary_and_report(model):
    return summary_of(model), text_of(render_report(model))


@pytest.mark.parametrize(("starts", "withheld"), [([0, 90, 10], [1]), ([-50, 10, 90, 0], [0, 2]), ([10, 0], [])])
def test_withheld_starting_centres_are_named(starts, withheld):
    rows = np.random.default_rng(0).normal(np.tile([[0.0], [10.0]], (90, 1)))
    ending = simulate(dealt(rows, 3), init={"c1": starts})
    assert [models[0].withheld_starts for models in ending.site_models.values()] == [withheld] * 3
    assert ending.centers.ravel() == pytest.approx(np.delete(starts, withheld), abs=1)
    for text in summary_and_report(ending.model):
        assert (f" {', '.join(map(str, withheld))} of --init" in text) == bool(withheld)


def test_too_few_distinct_rows_are_named_as_a_cause():
    (note,) = simulate(dealt(np.tile([[0.0], [5.0], [9.0]], (100, 1)), 3), 5).model.notes
    assert "only 3 of the 5" in note and "too few distinct rows" in note

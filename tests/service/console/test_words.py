"""The form and the steward's view cover every option that a job has."""

import pytest

from skmeans_node.methods.registry import would_reveal
from skmeans_node.report.transcript import query_kinds
from skmeans_node.service.console import form
from skmeans_node.service.console.entries import summary
from skmeans_node.service.console.form import asks
from skmeans_node.service.options import spec_of
from skmeans_node.spec.job import JobSpec

REQUESTS = [
    {"k": "2..6", "columns": ["a, b", 'c "d"'], "scale": "none", "fill": "mean", "seed": 7, "starts": 3},
    {"k": 3, "where": "age >= 18", "transform": ["a b=log", "a b=clip:1,99"], "weight": ["c=2"], "scale": "robust"},
    {"k": 3, "profile": ["death", "a, b"], "stability": 20},
    {"describe": True, "columns": ["age"], "where": "age > 1"},
    {"k": "2,4,8", "title": "A title", "purpose": "A purpose", "cohort": "heart"},
    {
        "k": 2,
        "privacy": "dp",
        "epsilon": 0.5,
        "delta": 1e-9,
        "wait": 5.5,
        "tol": 0.0,
        "max_iter": 9,
        "sites": ["a", "b"],
    },
    {"k": 2, "mode": "sealed", "split": "cells", "roles": ["a", "b", "c"], "sizes": True, "privacy": "exact"},
    {"k": 2, "init": {"columns": ["a, b", "c"], "centers": [[0.1, -2e-30], [3, 4]]}},
]


def test_every_option_has_a_field():
    fields = {*form.CHOSEN_FIRST, *(option.name for option in form.form_options())}
    assert fields >= {name for name in JobSpec.model_fields if not name.startswith("k_")}


@pytest.mark.parametrize("request_", REQUESTS)
def test_a_job_survives_the_form_and_a_steward_sees_all_that_it_sets(request_):
    spec = spec_of({"dataset": "data"} | request_)
    texts = form.texts_from(spec.as_options(only_given=True))
    request, faults = form.request_from(texts)
    assert (spec_of(request), faults) == (spec, {})
    labels = {option.name: option.label for option in form.form_options()}
    assert {ask.label for ask in asks(spec)} >= {labels[name] for name in request_.keys() - set(form.CHOSEN_FIRST)}


@pytest.mark.parametrize(
    ("options", "n_sites", "told"),
    [
        ({}, 3, "not a formal guarantee"),
        ({}, 2, "subtract its own sums"),
        ({"privacy": "exact"}, 3, "can work that row out"),
        ({"privacy": "dp", "epsilon": 1}, 3, "factor of 2.72"),
        ({"where": "age >= 18"}, 3, "only the rows with age >= 18"),
        ({"transform": ["crp=clip:1,99"]}, 3, "percentiles to clip at"),
        ({"profile": ["death"]}, 3, "The same goes for death"),
        ({"mode": "sealed"}, 3, "could recover every row"),
        ({"split": "columns"}, 3, "which of its own ids"),
    ],
)
def test_a_steward_is_told_each_methods_risk(options, n_sites, told):
    spec = spec_of({"dataset": "data", "k": 2} | options)
    assert told in " ".join(would_reveal(spec, list("abc"[:n_sites])).values())


def test_the_form_names_its_own_fields_and_no_flags():
    message = "--privacy dp needs --epsilon, such as --epsilon 1; `skmeans user add --labels` stays"
    assert form.in_forms_words(message) == (
        "“Privacy level: Differential privacy” needs “Epsilon”, such as “Epsilon: 1”; `skmeans user add --labels` stays"
    )


def test_the_audit_log_has_words_for_every_kind_of_sum():
    for name in (name for name, kind in query_kinds().items() if kind.__module__.startswith("skmeans_node")):
        assert f"“{name}”" not in summary({"event": "summed", "query": name})

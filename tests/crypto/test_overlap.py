"""Cohorts from which one or two sites can be worked out are refused, with the way to do it."""

import itertools
from collections import Counter

import numpy as np
import pytest

from skmeans_node.crypto.overlap import exposure


@pytest.mark.parametrize(
    ("cohorts", "shown"),
    [
        ({"x": "abc", "y": "cde"}, None),
        ({"x": "abc", "y": "cba"}, None),
        ({"x": "abc", "all": "abcde"}, "all - x = d + e"),
        ({"x": "abc", "y": "abd"}, "y - x = d - c"),
        ({"x": "abc", "y": "def", "all": "abcdefg"}, "all - x - y = g"),
        ({"x": "ab"}, "x = a + b"),
    ],
)
def test_the_combination_is_shown(cohorts, shown):
    found = exposure(cohorts)
    assert (found and str(found)) == shown


def test_every_site_of_a_combination_must_accept_it():
    cohorts = {"x": "abc", "all": "abcde"}
    assert exposure(cohorts, "d") and not exposure(cohorts, "de")


def test_it_agrees_with_trying_every_pair():
    rng, sites, n_safe = np.random.default_rng(0), np.array(list("abcdefghi")), 0
    for _ in range(300):
        matrix = rng.random((rng.integers(1, 6), len(sites))) < 0.55
        cohorts = {f"c{at}": sites[row].tolist() for at, row in enumerate(matrix)}
        rank = np.linalg.matrix_rank(matrix)
        pairs = itertools.combinations(range(len(sites)), 2)
        is_safe = all(np.linalg.matrix_rank(np.delete(matrix, pair, axis=1)) == rank for pair in pairs)
        found = exposure(cohorts)
        assert (found is None) == is_safe
        n_safe += is_safe
        if found is not None:
            total = Counter()
            for name, weight in found.cohorts.items():
                total.update(dict.fromkeys(cohorts[name], weight))
            assert {site: weight for site, weight in total.items() if weight} == found.sites and len(found.sites) <= 2
    assert 50 < n_safe < 250

"""The operations on shares against Python's integers, with both sources of randomness."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skmeans_node.mpc import arithmetic
from skmeans_node.mpc.arithmetic import first_least, is_negative, means, rearranged, shift_right, sorting
from skmeans_node.mpc.engine import Holdings
from skmeans_node.mpc.shares import as_words
from skmeans_node.mpc.transfer import engine as transfer_engine
from skmeans_node.mpc.transfer import matrix
from tests.mpc.helpers import SOURCES, at_sites, engine_of, on_shares

pytestmark = pytest.mark.parametrize("source", SOURCES)
few = settings(max_examples=8, deadline=None)


def integers(bits):
    return st.lists(st.integers(-(2**bits), 2**bits - 1), max_size=70)


@pytest.mark.parametrize("n_bits", [1, 4, 5, 16, 17, 40, 63])
def test_the_sign_of_numbers_of_every_width(source, n_bits):
    rng = np.random.default_rng(n_bits)
    values = rng.integers(-(2**n_bits), 2**n_bits, 500) >> rng.integers(n_bits, size=500)
    values = np.append(values, [0, -1, 1, -(2**n_bits), 2**n_bits - 1])
    assert np.array_equal(on_shares(source, lambda engine, v: is_negative(engine, v, n_bits), values), values < 0)


@few
@given(integers(62), st.integers(1, 62))
def test_a_shift_rounds_down_exactly(source, values, n_bits):
    values += [0, -1, -(2**62), 2**62 - 1]
    shifted = on_shares(source, lambda engine, shares: shift_right(engine, shares, n_bits), values)
    assert shifted.tolist() == [value >> n_bits for value in values]


@pytest.mark.parametrize("exchanges_saved", [0, 10**6], ids=["tournament", "all pairs"])
@pytest.mark.parametrize("k", [1, 2, 3, 8, 13])
def test_the_first_of_the_least_is_marked(source, monkeypatch, k, exchanges_saved):
    monkeypatch.setattr(arithmetic, "_EXCHANGES_SAVED", exchanges_saved)
    values = np.random.default_rng(k).integers(-2, 2, (k, 100)) * 2**60
    assert np.array_equal(on_shares(source, first_least, values), np.eye(k)[values.argmin(axis=0)].T)


@pytest.mark.parametrize("count", [1, 2, 8])
def test_sorting_is_stable(source, count):
    lines = np.column_stack([np.random.default_rng(count).integers(-2, 2, count), np.arange(count)])

    async def program(engine, shares):
        return await rearranged(engine, await sorting(engine, shares[:, 0]), shares)

    assert on_shares(source, program, lines).tolist() == sorted(lines.tolist())


@pytest.mark.parametrize("shapes", [((5,), (5,)), ((3, 1, 4), (2, 4)), ((1, 600), (3, 1)), ((2, 1), (2, 600))])
def test_products_broadcast(source, monkeypatch, shapes):
    monkeypatch.setattr(transfer_engine, "EXCHANGE_WORDS", 2_000)
    x, y = (np.random.default_rng(0).integers(-(2**63), 2**63, shape) for shape in shapes)
    assert np.array_equal(on_shares(source, lambda engine, *both: engine.multiply(*both), x, y), x * y)
    assert np.array_equal(on_shares(source, lambda engine, *both: engine.keep(*both), x > 0, y), (x > 0) * y)


@pytest.mark.parametrize("most_looked_up", [0, 2**30], ids=["long division", "reciprocals"])
@pytest.mark.parametrize("most", [1, 3, 920, 2**16 - 1, 10**7])
def test_means_round_to_the_nearest(source, monkeypatch, most, most_looked_up):
    monkeypatch.setattr(arithmetic, "MOST_LOOKED_UP", most_looked_up)
    rng, edge = np.random.default_rng(most), 2**arithmetic.MEAN_BITS - 1
    counts = np.array([[1], [most], [max(1, most - 1)], [rng.integers(1, most + 1)]])
    halves = np.array([0, 0, 0, 1, -1, 1]) * (counts // 2) + np.array([0, 0, 0, 0, 0, -1])
    sums = np.hstack(
        [counts * [edge, -edge, 0, 7, -7, 7] + halves, rng.integers(-edge * counts, edge * counts, (4, 80))]
    )
    which = np.zeros(sums.shape[1], np.int64)
    found = on_shares(source, lambda engine, a, b, c: means(engine, a, b, which, most, c), sums, counts, sums * 0 + 7)
    assert np.array_equal(found, (2 * sums + counts) // (2 * counts))


@pytest.mark.parametrize("most", [9, 10**7])
def test_the_mean_of_no_values_is_zero_and_an_empty_group_gives_the_other_value(source, most):
    sums, counts, otherwise = [[0, 0], [0, 9], [4, 9]], [[0, 0], [0, 3], [2, 3]], [[-7, 5]] * 3
    found = on_shares(
        source, lambda engine, a, b, c: means(engine, a, b, np.arange(2), most, c), sums, counts, otherwise
    )
    assert found.tolist() == [[-7, 5], [0, 3], [2, 3]]


@pytest.mark.parametrize("n_items", [7, 700])
@pytest.mark.parametrize("held", ["by items", "by lines", "by one", "everywhere"])
def test_products_with_a_matrix(source, monkeypatch, held, n_items):
    monkeypatch.setattr(matrix, "CACHE_WORDS", 1_500)
    monkeypatch.setattr(matrix, "EXCHANGE_WORDS", 5_000)
    rng, edge = np.random.default_rng(0), 2**29 - 1
    lines, items = np.ones((2, 5), bool), np.ones((2, n_items), bool)
    if held == "by items":
        items = np.arange(n_items) % 3 == 0
        items = np.stack([items, ~items])
    elif held == "by lines":
        lines = np.stack([np.arange(5) < 2, np.arange(5) >= 2])
    elif held == "by one":
        items[0] = False
    parts = rng.integers(-(2**63), 2**63, (2, 5, n_items)) * lines[:, :, None] * items[:, None]
    weights = np.vstack([[edge, -edge, 0, -1], rng.integers(-edge, edge, (5, 4))])
    flags, marks = rng.integers(2, size=(3, n_items)), rng.random((2, n_items)) < 0.5

    async def program(engine, weights, flags, marks):
        own = as_words(parts[0 if engine.constant([1])[0] else 1])
        loaded = await engine.load(own, flags, Holdings(lines, items))
        results = await loaded.times(weights, 29), await loaded.flags_times(weights[:, :2]), await loaded.totals(marks)
        return np.concatenate([result.ravel() for result in results])

    numbers = parts.sum(axis=0)
    expected = weights @ numbers[:4], weights[:, :2] @ flags[:2], marks @ np.vstack([numbers, flags]).T
    assert np.array_equal(on_shares(source, program, weights, flags, marks), np.concatenate(expected, axis=None))


def test_how_many_exchanges_the_operations_take(source):
    async def program(roles, streams):
        engine, values, counts = await engine_of(roles, streams), np.zeros((8, 10), np.uint64), []
        for operation in (
            is_negative(engine, values),
            first_least(engine, values),
            means(engine, values, values[:, :1], np.zeros(10, np.int64), 920, values),
        ):
            before = streams.n_exchanges
            await operation
            counts.append(streams.n_exchanges - before)
        return counts

    assert at_sites(3 if source == "dealer" else 2, program)[0] == ([3, 4, 6] if source == "dealer" else [10, 16, 14])

"""What a contributor can put into its shares, and what the holders learn from finding it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skmeans_node.contributions.check import checked
from skmeans_node.contributions.invitation import HeldShares, split
from skmeans_node.contributions.terms import MARK_BITS, VALUE_BITS, CollectionTerms, FrozenSet, Ruler
from skmeans_node.mpc.sharing import Sharing
from skmeans_node.spec.model import Input
from skmeans_node.spec.wire import digest
from tests.contributions.helpers import collection
from tests.mpc.helpers import at_sites, engine_of, looks_uniform
from tests.support import blobs

TERMS = CollectionTerms(
    name="c",
    holders=["a", "b"],
    inputs=[Input(name="age"), Input(name="stage", levels=["I", "II", "III"])],
    bounds=[[0.0, 120.0], None],
    min_contributors=2,
    max_rows=5,
)
TOP = TERMS.rulers[0].top
# A row's words: the value, its mask, and three marks.
HONEST = [[0, 1, 1, 0, 0], [TOP, 1, 0, 0, 1], [0, 0, 0, 1, 0], [5, 1, 0, 0, 0]]
BAD = {
    "above the bounds": [TOP + 1, 1, 1, 0, 0],
    "below the bounds": [-1, 1, 1, 0, 0],
    "only a high bit": [2**40 + 5, 1, 1, 0, 0],
    "the largest word": [2**63 - 1, 1, 1, 0, 0],
    "the smallest word": [-(2**63), 1, 1, 0, 0],
    "a word whose room wraps": [TOP - 2**63, 1, 1, 0, 0],
    "a value under a mask of 0": [1, 0, 1, 0, 0],
    "a value under an even mask": [TOP + 1, 2, 1, 0, 0],
    "a value within a mask of 3": [2 * TOP, 3, 1, 0, 0],
    "two levels": [5, 1, 1, 1, 0],
    "three levels that add up to 1": [5, 1, 1, 1, -1],
    "no cell": [0, 0, 0, 0, 0],
}


def check(contributions, n_sites=3):
    """The values and masks that are kept, and all that was opened at each site."""
    shares = [split(np.array(rows), digest(at)[:16]) for at, rows in enumerate(contributions)]
    sizes = list(map(len, contributions))
    frozen = FrozenSet(terms=TERMS, receipts=bytes(32), n_contributors=len(sizes), n_rows=sum(sizes))

    async def program(roles, streams):
        opened, held, side = [], None, roles.position

        class Watched(Sharing):
            async def reveal(self, *arguments):
                opened.append(await super().reveal(*arguments))
                return opened[-1]

        if roles.holds:
            held = HeldShares.of(
                TERMS, TERMS.holders[side], [(n, each[side]) for n, each in zip(sizes, shares, strict=True)]
            )
        sharing = Watched(roles, streams, lambda other, purpose: digest(*sorted((side, other)), purpose))
        passed = await checked(roles, await engine_of(roles, streams), sharing, frozen, held)
        return passed.cells, [each.tolist() for each in opened if each is not None]

    (first, _), (second, _), *_ = results = at_sites(n_sites, program)
    values, present = (first.values + second.values).view(np.int64), (first.present + second.present).view(np.int64)
    return values.T.tolist(), present.T.tolist(), [opened for _, opened in results]


@pytest.mark.parametrize("n_sites", [3, 2], ids=["dealer", "no dealer"])
def test_every_bad_row_is_left_out_and_every_honest_one_kept(n_sites):
    values, present, opened = check([[row] for row in (*BAD.values(), *HONEST)], n_sites)
    mark = 2**MARK_BITS
    assert values == [[0, mark, 0, 0], [TOP, 0, 0, mark], [0, 0, mark, 0], [5, 0, 0, 0]]
    assert present == [[1, 1, 1, 1], [1, 1, 1, 1], [0, 1, 1, 1], [1, 0, 0, 0]]
    assert opened[0] == opened[1] == [[0] * len(BAD) + [1] * 4, [4, 4, 4]]
    assert opened[2:] == [[[4, 4, 4]]] * (n_sites - 2)  # a dealer gets only the counts


def test_a_mask_or_mark_that_is_not_0_or_1_weighs_no_more_than_1():
    assert check([[[7, 1_000_001, -1, 2**62, 6]], [HONEST[0]]])[:2] == check([[[7, 1, 1, 0, 0]], [HONEST[0]]])[:2]


def test_one_bad_row_takes_its_whole_contribution_with_it():
    values, _, _ = check([HONEST[:2], [HONEST[3], BAD["two levels"], HONEST[3]], HONEST[2:]])
    assert values == check([HONEST])[0]


def test_random_words_are_left_out():
    noise = np.random.default_rng(0).integers(-(2**63), 2**63, (500, 1, 5)).tolist()
    assert len(check([*noise, [HONEST[0]]])[0]) == 1


def test_the_check_opens_the_same_whatever_honest_rows_hold():
    assert check([HONEST[:2], HONEST[2:]])[2] == check([[HONEST[3]] * 2, [HONEST[1]] * 2])[2]


def test_neither_share_shows_anything():
    words = np.zeros((2_000, 5), np.int64)
    seed, share = split(words, digest("seed")[:16])
    assert seed == split(words + 1, digest("seed")[:16])[0]
    assert looks_uniform(np.frombuffer(share, "<u8"))


@given(st.floats(-1e12, 1e12), st.floats(1e-6, 1e12))
def test_a_ruler_stays_within_its_bounds_and_is_fine(low, width):
    high = low + max(width, abs(low) * 1e-9)
    ruler = Ruler.between(low, high)
    assert 2**VALUE_BITS / 11 < ruler.top < 2**VALUE_BITS
    assert low <= float(ruler.value(0)) < float(ruler.value(ruler.top)) <= high


def test_bad_contributors_change_nothing_in_the_result():
    rows, options, models = blobs(60).round(2), {"mode": "sealed", "privacy": "exact", "max_iter": 2, "starts": 2}, []
    for bad in ([], [[2**50, 1, 5, 1]], [[-1, 1, 5, 1]], [[5, 0, 5, 1]]):
        with collection() as collected:
            collected.send(rows[:30])
            for row in bad:
                collected.upload([row])
            collected.send(rows[30:]).close()
            models.append(collected.run(3, **options).model)
    for model in models[1:]:
        assert (model.centers, model.mean, model.std) == (models[0].centers, models[0].mean, models[0].std)
        assert model.sealed.contributors.left_out == 1
        assert any("1 contribution(s)" in note for note in model.notes)


def test_bad_contributors_do_not_count_towards_the_minimum():
    with collection(min_contributors=20) as collected:
        collected.send(blobs(19)).upload([[-1, 1, 5, 1]])
        collected.close()
        ending = collected.run(1, mode="sealed")
    assert "19 contributions" in ending.failure.message
    assert "rule: min_contributors" in ending.failure.message
    assert ending.rounds == []

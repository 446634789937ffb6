import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from skmeans_node.crypto import words

seeded = settings(derandomize=True, deadline=None)


@seeded
@given(st.sampled_from([128, 1600]), st.data())
def test_sums_wrap_like_integers(bits, data):
    edges = st.sampled_from([0, -1, 2**32 - 1, 2 ** (bits - 1) - 1])
    pairs = data.draw(st.lists(st.tuples(*[edges | st.integers(-(2**bits), 2**bits)] * 2), min_size=1))
    left, right = (words.from_integers(side, bits) for side in zip(*pairs, strict=True))
    assert [x % 2**bits for x in words.to_integers(words.add(left, right))] == [(a + b) % 2**bits for a, b in pairs]
    difference = words.to_integers(words.subtract(left, right))
    assert [x % 2**bits for x in difference] == [(a - b) % 2**bits for a, b in pairs]


@seeded
@given(st.lists(st.floats(-(2.0**126), 2.0**126) | st.sampled_from([-(2.0**63), -1.0, 2.0**64]), min_size=1))
def test_floats_become_their_nearest_integers_and_back(values):
    vector = words.from_floats(np.array(values))
    assert words.to_integers(vector) == [round(value) for value in values]
    assert words.to_floats(vector).tolist() == [float(round(value)) for value in values]

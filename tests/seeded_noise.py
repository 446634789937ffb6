"""OpenDP's sampler takes no seed, so a test with a statistical bound would fail now and then by chance.

In the tests' own process, noise of the scale that OpenDP states therefore comes from a generator that each test seeds
by its name. Node processes, and tests that are marked `fresh_noise`, draw from OpenDP as users do.
"""

import zlib
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from opendp.mod import Measurement


@contextmanager
def seeded_by(name):
    rng = np.random.default_rng(zlib.crc32(name.encode()))

    def draw(gaussian, vector):
        scale = (2 * gaussian.map(1.0)) ** -0.5  # a sensitivity of 1 costs ρ = 1 / 2σ²
        return [value + round(noise) for value, noise in zip(vector, rng.normal(0, scale, len(vector)), strict=True)]

    with mock.patch.object(Measurement, "__call__", draw):
        yield


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef):
    with seeded_by(fixturedef.argname):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if item.get_closest_marker("fresh_noise"):
        return (yield)
    with seeded_by(item.name):
        return (yield)

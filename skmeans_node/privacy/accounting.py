"""Noise and its price, both from OpenDP. No other file imports it, and this one only when asked.

The currency is ρ of zero-concentrated differential privacy, which adds up over rounds, models and jobs even
when each is chosen in the light of the last. The noise is the discrete Gaussian, drawn exactly and afresh.
"""

import functools
import math
from fractions import Fraction
from typing import Any

from skmeans_node.arrays import Ints
from skmeans_node.spec.errors import Refusal

_STEPS = 2**24  # of sensitivity per unit of noise, in the search for ρ


@functools.cache
def library() -> Any:
    try:
        # Not its prelude, which takes twenty times as long and loads scikit-learn.
        import opendp.combinators
        import opendp.domains
        import opendp.measurements
        import opendp.metrics
        import opendp.mod
    except ImportError:
        raise Refusal("privacy dp needs OpenDP, which it lacks; in the checkout: pip install '.[dp]'") from None
    opendp.mod.enable_features("contrib")
    return opendp


def _gaussian(scale: float) -> Any:
    dp = library()
    integers = dp.domains.vector_domain(dp.domains.atom_domain(T="i64"))
    return dp.measurements.make_gaussian(integers, dp.metrics.l2_distance(T="f64"), scale)


def _root_above(square: float) -> float:
    return math.nextafter(math.sqrt(math.nextafter(square, math.inf)), math.inf)


@functools.lru_cache(256)
def rho_of(epsilon: float, delta: float) -> float:
    """The most that can be spent within (ε, δ)."""
    dp, unit = library(), _gaussian(1.0)
    profile = dp.combinators.make_zCDP_to_approxDP(unit)
    steps = dp.mod.binary_search(lambda steps: profile.map(steps / _STEPS).epsilon(delta) <= epsilon, (1, 64 * _STEPS))
    return float(unit.map(steps / _STEPS))


@functools.lru_cache(256)
def epsilon_of(rho: float, delta: float) -> float:
    if rho == 0:
        return 0.0
    profile = library().combinators.make_zCDP_to_approxDP(_gaussian(1.0))
    return float(profile.map(_root_above(2 * rho)).epsilon(delta))


def noised(vector: Ints, squared_sensitivity: int, rho: Fraction) -> list[int]:
    """`vector`, to which one row adds at most that much (L2), made safe to release at the price of `rho`."""
    sensitivity = _root_above(squared_sensitivity)
    measurement = _gaussian(sensitivity / math.sqrt(2 * rho) * (1 + 1e-9))  # the margin covers rounding
    if measurement.map(sensitivity) > rho:
        raise ArithmeticError("OpenDP prices the noise above its share of the budget")
    return list(measurement(vector.tolist()))

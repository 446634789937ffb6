"""The public fixed-point grid of a sealed job. It follows from the pooled moments and the shapes alone.

A value is a whole number of steps from its column's mean, strictly within ±2^value_bits, so that a squared
distance over all features fits 62 bits. A value out of range is refused, never clipped.
"""

import math
from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Floats, Ints, exact_sum
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.errors import JobError, SkmeansError

MOST_VALUE_BITS = 28
MOST_RANGE_BITS = 10  # the range is at most ±1,024 standard deviations
COARSE_STEPS = 1_000  # a column with fewer steps to its standard deviation is worth a note


@dataclass(frozen=True)
class FixedPoint:
    frame: PooledScale
    value_bits: int
    range_bits: int
    step: float  # a power of two, in the scaled space

    @classmethod
    def of(cls, frame: PooledScale, init: Floats | None) -> "FixedPoint":
        value_bits = min(MOST_VALUE_BITS, (60 - (len(frame.counts) - 1).bit_length()) // 2)
        widest = float(np.max(np.sqrt(frame.variance) / frame.grid.scale)) or 1.0
        unit_bits = _bits_for(widest)
        # No row lies further than √n standard deviations out, so small tables get finer steps.
        reach = 2 * math.sqrt(frame.n_rows)
        if init is not None:
            with np.errstate(over="ignore"):
                farthest = 2 * float(np.abs(frame.scaled(init)).max()) / 2.0**unit_bits
            reach = max(reach, min(farthest, 2.0**MOST_RANGE_BITS))
        range_bits = min(MOST_RANGE_BITS, _bits_for(reach))
        return cls(frame, value_bits, range_bits, math.ldexp(1.0, unit_bits + range_bits - value_bits))

    @property
    def sizes(self) -> Floats:
        """(d,): one step of each feature, in the data's units."""
        return self.frame.grid.scale * self.step

    @property
    def std(self) -> Floats:
        """(d,) in steps."""
        return np.sqrt(self.frame.variance) / self.sizes

    @property
    def total_squares(self) -> float:
        """Σx² over all present cells, in squared steps."""
        return exact_sum(np.square(self.std) * np.minimum(self.frame.counts, self.frame.n_rows))

    @property
    def variance(self) -> float:
        """That of an average feature with its gaps as zeros, in squared steps."""
        return self.total_squares / self.frame.n_rows / len(self.std)

    def most_inertia(self, given: Ints | None) -> float:
        """About means, and about the centres (k, d) that were given. It has room for the noise in the variances."""
        nearest = 0 if given is None else int(np.square(given).sum(axis=1).min())
        return 4 * self.frame.n_rows * (len(self.std) * 4.0 ** (self.value_bits - self.range_bits) + nearest)

    def steps(self, feature: int, values: Floats) -> Ints:
        """A missing value is zero, which is the mean."""
        with np.errstate(over="ignore"):
            steps = np.rint((values - self.frame.grid.mean[feature]) / self.sizes[feature])
        steps[np.isnan(values)] = 0
        if not (np.abs(steps) < 2**self.value_bits).all():
            raise SkmeansError(
                f"the column '{self.frame.layout.names[feature]}' holds a value more than {2**self.range_bits:,} "
                "standard deviations from its mean, which is out of range in sealed mode; correct it or leave it out",
                option="scale",
            )
        whole: Ints = steps.astype(np.int64)
        return whole

    def centers_to_steps(self, centers: Floats) -> Ints:
        try:
            return np.column_stack([self.steps(feature, values) for feature, values in enumerate(centers.T)])
        except SkmeansError as error:
            raise JobError(f"in --init, {error}", option="init") from None

    def nearest_steps(self, centers: Floats) -> Ints:
        """It takes published centres, which noise may have carried off the grid's edge."""
        steps = np.rint((centers - self.frame.grid.mean) / self.sizes)
        whole: Ints = steps.clip(-(2**self.value_bits), 2**self.value_bits).astype(np.int64)
        return whole

    def values(self, steps: Ints) -> Floats:
        """Centres (k, d) in the data's units."""
        return self.frame.grid.mean + steps * self.sizes

    def coarse_features(self) -> list[str]:
        return [name for name, std in zip(self.frame.layout.names, self.std, strict=True) if 0 < std < COARSE_STEPS]


def _bits_for(size: float) -> int:
    """⌈log₂ size⌉, with no rounding that could differ between sites."""
    fraction, exponent = math.frexp(size)
    return exponent - (fraction == 0.5)

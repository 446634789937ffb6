"""Wilson's 95% interval for a share, widened for noise. It uses only correctly rounded operations."""

from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Bools, Floats

Z = 1.959963984540054


@dataclass(frozen=True)
class WilsonInterval:
    low: Floats  # the ends may pass 0 and 1
    high: Floats
    is_mostly_noise: Bools  # the noise adds more to its width than the sample does


def wilson_interval(share: Floats, n: Floats, noise_variance: Floats) -> WilsonInterval:
    pull = Z * Z / n
    middle = (share + pull / 2) / (1 + pull)
    of_sample = pull * share * (1 - share) + pull * pull / 4
    reach = np.sqrt(of_sample + (1 + pull) * Z * Z * noise_variance) / (1 + pull)
    return WilsonInterval(middle - reach, middle + reach, Z * Z * noise_variance > of_sample)

"""All that leaves a site in a private job. The guarantee rests on this file, `accounting` and `compute.clipped`.

Whatever is asked, a row adds a bounded vector, the noise is calibrated to that bound and to the share of the
budget that the question names, and the shares of a job never pass the whole. Each site adds the full noise.
"""

from collections.abc import Sequence
from fractions import Fraction

from skmeans_node.arrays import Bools, Floats
from skmeans_node.compute.clipped import ClippedRows
from skmeans_node.crypto import words
from skmeans_node.crypto.words import Words
from skmeans_node.methods.dp import accounting
from skmeans_node.methods.dp.readings import PARTS, Probe, Step
from skmeans_node.spec.errors import ProtocolError

WORD_BITS = 128


class Releaser:
    """One attempt at one job. Its methods block."""

    def __init__(self, rows: ClippedRows, rho: float) -> None:
        self._rows = rows
        self._rho = Fraction(rho)
        self._parts_left = PARTS

    def marginals(self, centers: Floats, radii: Floats, asked: Bools, parts: int) -> Words:
        price = self._take(parts)
        return words.from_integers(accounting.noised(*self._rows.marginals(centers, radii, asked), price), WORD_BITS)

    def clusters(self, step: Step, mean: Floats, scale: Floats, probes: Sequence[Probe]) -> Words:
        """A row counts in every model, so each model is paid for."""
        add_up = self._rows.spreads if step == "closing" else self._rows.pulls
        integers = []
        for probe in probes:
            price = self._take(probe.parts)
            integers += accounting.noised(*add_up(mean, scale, probe.centers, probe.radii), price)
        return words.from_integers(integers, WORD_BITS)

    def _take(self, parts: int) -> Fraction:
        if not 0 < parts <= self._parts_left:
            raise overdrawn()
        self._parts_left -= parts
        return self._rho * parts / PARTS


def overdrawn() -> ProtocolError:
    return ProtocolError("the coordinator asked for more than the job's privacy budget")

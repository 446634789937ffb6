"""What a job without a dealer is expected to send, from its public shapes. Sizes are bytes in both directions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from skmeans_node.features.agreement import columns_beside
from skmeans_node.methods.sealed import start
from skmeans_node.mpc.arithmetic import MOST_LOOKED_UP
from skmeans_node.spec.job import JobSpec
from skmeans_node.tables.column import Column
from skmeans_node.tables.names import column_key

_TRANSFER = 4
_COMPARISON = 450
_PRODUCT = 128 * (_TRANSFER + 8)
_LONG_DIVISION = 12_000
_CELL = 208  # for each centre, a cell times the 32 bits of a coordinate
_COARSE_CELL = 180
_BYTES_PER_SECOND = 12.5e6  # 100 Mbit/s
_COMPUTED_PER_SECOND = 120e6  # with a core at each holder


@dataclass(frozen=True)
class Shapes:
    n_rows: int
    n_features: int
    n_gapped: int = 0
    n_holders_of_a_cell: float = 1.0  # on average: how many holders' shares of it can differ from zero
    n_contributed: int = 0  # of the rows; they are checked, measured and put on the grid on shares

    @classmethod
    def of_collection(cls, n_contributed: int, n_features: int, n_of_sites: int) -> "Shapes":
        n_rows = n_contributed + n_of_sites
        return cls(n_rows, n_features, 0, 1 + n_contributed / n_rows, n_contributed)

    @classmethod
    def guessed(cls, spec: JobSpec, tables: Sequence[tuple[int, Sequence[Column]]]) -> "Shapes":
        """Guess from each table's rows and columns, before the sites have met. All ids are taken to match."""
        asked, widths, gaps = set(map(column_key, spec.columns or ())), [], []
        beside = set(map(column_key, columns_beside(spec)))
        for _, offered in tables:
            columns = [each for each in offered if column_key(each.name) not in beside]
            used = [each for each in columns if (column_key(each.name) in asked if asked else not each.is_text)]
            widths.append(sum(len(column.levels) or 1 for column in used))
            gaps.append(sum(column.n_missing > 0 for column in used) if spec.fill == "none" else 0)
        counts = [max(1, n_rows) for n_rows, _ in tables]
        if spec.split == "rows":
            return cls(sum(counts), max(widths), max(gaps), 2 - 2 / len(tables))
        if spec.split == "columns":
            return cls(min(counts), max(sum(widths), len(asked)), sum(gaps), 2 - 2 / len(tables))
        return cls(max(counts), max(widths), max(gaps), 2)

    def expected_bytes(self, spec: JobSpec) -> float:
        n_sampled, is_blurred = start.sample_size(self.n_rows, spec.k_max), spec.privacy == "blurred"
        total = float(self.n_contributed * self.n_features * (3 * _COMPARISON + 2 * _PRODUCT))
        for k in spec.ks:
            total += spec.max_iter * self._iteration(self.n_rows, k, 1, _CELL)
            if is_blurred:  # a pass for the clusters' reach
                total += self._nearest(self.n_rows, k, k, _CELL) + self.n_rows * (_PRODUCT + _COMPARISON)
            if spec.init is None:
                n_points = (1 + (k - 1) * start.n_trials(k)) * spec.n_starts
                total += n_points * n_sampled * (self._distance(_COARSE_CELL) + 2 * _COMPARISON + self._totals)
                total += start.ITERATIONS * self._iteration(n_sampled, k, spec.n_starts, _COARSE_CELL)
        if spec.split != "rows":  # a pass for the labels
            total += self._nearest(self.n_rows, spec.k_max, spec.k_max - 1, _CELL)
        return total

    def _distance(self, cell_bytes: int) -> float:
        return self.n_features * self.n_holders_of_a_cell * cell_bytes + 16 * self.n_gapped

    @property
    def _totals(self) -> float:
        return 2 * (_TRANSFER + 8 * (self.n_features + self.n_gapped + 2))

    def _nearest(self, n_rows: int, k: int, n_distances: int, cell_bytes: int) -> float:
        return n_rows * (n_distances * self._distance(cell_bytes) + (k - 1) * (_COMPARISON + 30))

    def _iteration(self, n_rows: int, k: int, n_starts: int, cell_bytes: int) -> float:
        n_entries, looked_up = k * n_starts * self.n_features, k * n_starts * (self.n_gapped + 1) << n_rows.bit_length()
        division = 24 * looked_up if looked_up <= MOST_LOOKED_UP and n_rows < 2**16 else n_entries * _LONG_DIVISION
        rows = self._nearest(n_rows, k, max(1, k - 1), cell_bytes) + n_rows * k * self._totals
        return n_starts * rows + division + n_entries * 7 * _PRODUCT


def forecast_text(n_bytes: float) -> str:
    return f"With no dealer, this job sends {in_words(n_bytes)}."


def in_words(n_bytes: float) -> str:
    size = f"{max(1, round(n_bytes / 1e6)):,} MB" if n_bytes < 1e9 else f"{n_bytes / 1e9:,.1f} GB"
    fast, slow = (_duration(n_bytes / rate) for rate in (_COMPUTED_PER_SECOND, _BYTES_PER_SECOND))
    return f"about {size} between the two holders: {fast} on a fast network, and {slow} at 100 Mbit/s"


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 6_000 else f"{seconds / 3_600:,.1f} h"

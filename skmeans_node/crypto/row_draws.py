"""A secret random number for each of a site's rows, the same however its table is cut into chunks."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from skmeans_node.crypto.randomness import Scrambler

DRAW_RANGE = 2**16
_PER_BLOCK = 8


@dataclass(frozen=True)
class RowDraws:
    key: bytes = field(repr=False)

    def of(self, first_row: int, n_rows: int, stream: int = 0) -> NDArray[np.uint16]:
        first_block, skipped = divmod(first_row, _PER_BLOCK)
        blocks = np.full(((skipped + n_rows) // _PER_BLOCK + 1, 2), stream, "<i8")
        blocks[:, 0] = np.arange(first_block, first_block + len(blocks))
        return np.frombuffer(Scrambler(self.key).scramble(blocks.tobytes()), "<u2")[skipped : skipped + n_rows]

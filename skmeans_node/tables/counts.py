"""How many cells of a column were of some kind, and where the first one stood."""

from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Bools, Ints

Fault = tuple[int, str, str]  # the line, the message, and the kind that other sites are told
NOT_A_NUMBER = "holds a cell that is not a number"


@dataclass
class CellCount:
    count: int = 0
    first_line: int = 0

    def add(self, cells: Bools, lines: Ints) -> None:
        found = int(np.count_nonzero(cells))
        if found and not self.count:
            self.first_line = int(lines[cells.argmax()])
        self.count += found

    def __bool__(self) -> bool:
        return self.count > 0

"""What the library does not check in a SAS transport file: that it holds one table, and the whole of it."""

import mmap
import re
from pathlib import Path

from skmeans_node.spec.errors import TableError

_RECORD_BYTES = 80
_HEADER = re.compile(rb"HEADER RECORD\*{7}(MEMBER |MEMBV8 |OBS    |OBSV8  ) HEADER RECORD!{7}(.{15})", re.DOTALL)


def require_one_whole_table(path: Path, row_bytes: int) -> None:
    """Version 5 does not count its rows, so a cut between two rows that also ends a record cannot be told."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        headers = [(each[1].strip(), each[2], each.start()) for each in _HEADER.finditer(content)]
        size, last_record = len(content), content[-_RECORD_BYTES:]
    headers = [header for header in headers if header[2] % _RECORD_BYTES == 0]
    if (n_tables := sum(kind.startswith(b"MEMB") for kind, _, _ in headers)) > 1:
        raise TableError(f"{path} holds {n_tables} tables; export the one that you want to a file of its own")
    kind, count, start = headers[-1] if headers else (b"", b"", 0)
    n_rows, n_spare = divmod(size - start - _RECORD_BYTES, max(row_bytes, 1))
    is_padded = n_spare < _RECORD_BYTES and not last_record[_RECORD_BYTES - n_spare :].strip(b" \0")
    lacks_rows = kind == b"OBSV8" and count.strip().isdigit() and n_rows < int(count)
    if size % _RECORD_BYTES or not kind.startswith(b"OBS") or not is_padded or lacks_rows:
        raise TableError(f"the SAS transport file {path} is damaged or cut short; copy or export it again")

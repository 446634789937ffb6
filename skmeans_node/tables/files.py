"""Which files make up a source, and whether they have changed. Standard library only."""

import stat
from pathlib import Path

from skmeans_node.spec.errors import TableError

_DOCUMENT_SUFFIXES = {".md", ".txt", ".json", ".yaml", ".yml", ".crc", ".log", ".pdf"}


def parquet_files(folder: Path) -> list[Path]:
    """In row order. Any file may hold rows, but for documents and writers' `_` and `.` bookkeeping."""
    files = sorted(
        path
        for path in folder.rglob("*")
        if not any(part.startswith(("_", ".")) for part in path.relative_to(folder).parts)
        and path.suffix.lower() not in _DOCUMENT_SUFFIXES
        and not path.is_dir()
    )
    if not files:
        raise TableError(f"{folder} is a folder with no Parquet files; give the path of a file")
    return files


def fingerprint(path: Path) -> list[tuple[str, int, int, int, int]]:
    """Name, inode, size, mtime and ctime. Whoever restores the mtime cannot restore the ctime."""
    found = []
    try:
        for file in parquet_files(path) if path.is_dir() else [path]:
            status = file.stat()
            if not stat.S_ISREG(status.st_mode):
                raise TableError(f"{file} is not a regular file; save the table to one first")
            found.append((str(file), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError as error:
        raise unreadable(path, error) from None
    return found


def unreadable(path: Path, error: OSError) -> TableError:
    if isinstance(error, FileNotFoundError):
        return TableError(f"{path} does not exist", public="its table's file is missing")
    return TableError(f"cannot read {path}: {error.strerror}")

"""Which files make up a source, and whether they have changed. Standard library only."""

import stat
from collections.abc import Iterator
from pathlib import Path

from skmeans_node.spec.errors import TableError

_DOCUMENT_SUFFIXES = {".md", ".txt", ".json", ".yaml", ".yml", ".crc", ".log", ".pdf"}
# In these formats a log says which of the Parquet files are live. The others hold replaced and deleted rows.
_LOGGED_FORMATS = {
    "_delta_log": ("a Delta Lake", "deltalake.DeltaTable(FOLDER).to_pyarrow_table()"),
    "metadata/*.metadata.json*": ("an Iceberg", "PyIceberg's table.scan().to_arrow()"),
    ".hoodie": ("a Hudi", "a snapshot query in Spark"),
}


def parquet_files(folder: Path) -> list[Path]:
    """The files, in row order. Any file may hold rows, but for documents and writers' `_` and `.` bookkeeping."""
    try:
        for parent in folder.resolve().parents:
            _refuse_logged_formats(parent)
        files = sorted(_files_below(folder, {}))
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}"
        raise TableError(f"cannot list all of {folder}, so rows could be left out: {cause}") from None
    if not files:
        raise TableError(f"{folder} is a folder with no Parquet files; give the path of a file")
    return files


def _files_below(path: Path, seen: dict[tuple[int, int], Path]) -> Iterator[Path]:
    """Links are followed. PyArrow's own listing passes over one that leads nowhere, and follows one that loops."""
    status = path.stat()
    if (first := seen.setdefault((status.st_dev, status.st_ino), path)) != path:
        raise TableError(f"{path} and {first} are links to the same rows, which would count twice; remove one")
    if stat.S_ISDIR(status.st_mode):
        _refuse_logged_formats(path)
        for entry in sorted(path.iterdir()):
            if not (entry.name.startswith(".") or (entry.name.startswith("_") and "=" not in entry.name)):
                yield from _files_below(entry, seen)
    elif path.suffix.lower() not in _DOCUMENT_SUFFIXES:
        yield path


def _refuse_logged_formats(folder: Path) -> None:
    for sign, (name, export) in _LOGGED_FORMATS.items():
        if any(folder.glob(sign)):
            raise TableError(
                f"{folder} is {name} table, whose files also hold deleted and replaced rows. Export its live rows, "
                f"for instance with {export}, to a Parquet file outside that folder, and give the path of that"
            )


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


def changed_while_read(path: Path) -> TableError:
    return TableError(
        f"{path} changed while it was being read; try again once it is written",
        public="its table changed while it was being read",
    )

"""A converted table on disk, as private as the site's key.

A version is a folder, built under a temporary name and renamed once it is whole. Its files are never
changed, only unlinked, so a table that maps them outlives the version. All of it happens under one lock.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from skmeans_node.files import flush_to_disk
from skmeans_node.spec.errors import TableError
from skmeans_node.tables.cells.extremes import Extremes
from skmeans_node.tables.column import Column
from skmeans_node.tables.store.writer import TableWriter, view_carried, view_values
from skmeans_node.tables.table import Table

FORMAT = 5  # raise it whenever the same source could be read differently
_WHOLE, _PARTIAL = "table-", "partial-"
_STAMP_NS = 10**18  # the mtime of a finished file: any later write shows, however soon it comes
_LOCK_POLL_SECONDS = 0.2


def cached_table(
    folder: Path,
    identity: Callable[[], object],
    build: Callable[[TableWriter], Table],
    waiting: Callable[[], None],
    *,
    durable: bool = True,
) -> Table:
    """The version for `identity()`, built if need be. An identity of None never matches."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        lock = FileLock(folder / "lock", mode=0o600)
        while not lock.is_locked:
            try:
                lock.acquire(timeout=_LOCK_POLL_SECONDS)
            except Timeout:
                waiting()
        try:
            known = identity()
            key = None if known is None else hashlib.sha256(json.dumps([FORMAT, known]).encode()).hexdigest()
            table = None
            for version in list(folder.iterdir()):
                if table is None and key is not None and version.name.startswith(_WHOLE):
                    table = _open(version, key)
                    if table is not None:
                        continue
                if version.name.startswith((_WHOLE, _PARTIAL)):
                    shutil.rmtree(version, ignore_errors=True)  # Windows keeps mapped files until next time
            return table or _publish(folder, key, build, durable)
        finally:
            lock.release()
    except OSError as error:
        if error.errno is None:
            raise  # not the system's: `progress` may abort with a TimeoutError
        raise TableError(
            f"cannot write the converted table to {folder}: {error.strerror}. It needs a writable folder "
            "with 8 bytes free for every cell",
            public="it cannot store its converted table",
        ) from None


def _create(path: Path) -> BinaryIO:
    return open(path, "x+b", opener=lambda name, flags: os.open(name, flags, 0o600))


def _publish(folder: Path, key: str | None, build: Callable[[TableWriter], Table], durable: bool) -> Table:
    partial = Path(tempfile.mkdtemp(prefix=_PARTIAL, dir=folder))
    try:
        with _create(partial / "values") as values, _create(partial / "ids") as ids:
            table = build(TableWriter(values, ids))
            if key is None:
                return table  # nobody will ask for it again, and the mappings outlive the files
            if durable:
                flush_to_disk(values)
                flush_to_disk(ids)
        for name in ("values", "ids"):
            os.utime(partial / name, ns=(_STAMP_NS, _STAMP_NS))
        body = json.dumps({"key": key, "files": _stamps(partial), **_describe(table)}).encode()
        with _create(partial / "manifest") as manifest:
            manifest.write(hashlib.sha256(body).hexdigest().encode() + b"\n" + body)
        partial.rename(folder / partial.name.replace(_PARTIAL, _WHOLE, 1))
        return table
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _stamps(version: Path) -> list[list[int]]:
    statuses = [(version / name).stat() for name in ("values", "ids")]
    return [[status.st_size, status.st_mtime_ns] for status in statuses]


def _describe(table: Table) -> dict[str, Any]:
    columns = [
        {field.name: getattr(column, field.name) for field in fields(column)}
        | {"problem": column.problem and [str(column.problem), column.problem.public]}
        | {"extremes": column.extremes.counts}
        for column in table.columns
    ]
    return {
        "shape": table.values.shape,
        "columns": columns,
        "digest": table.digest.hex(),
        "id_columns": table.id_columns,
        "cautions": table.cautions,
        "notes": table.notes,
    }


def _open(version: Path, key: str) -> Table | None:
    """None if the version is of another source, other settings or another format, or is damaged."""
    try:
        checksum, _, body = (version / "manifest").read_bytes().partition(b"\n")
        if checksum != hashlib.sha256(body).hexdigest().encode():
            return None
        manifest = json.loads(body)
        if manifest["key"] != key or manifest["files"] != _stamps(version):
            return None
        with (version / "values").open("rb") as values, (version / "ids").open("rb") as ids:
            mapped, read_carried = view_values(values, tuple(manifest["shape"])), view_carried(ids)
    except OSError:
        return None
    columns = tuple(_column(**described) for described in manifest["columns"])
    digest = bytes.fromhex(manifest["digest"])
    id_columns, notes, cautions = (tuple(manifest[name]) for name in ("id_columns", "notes", "cautions"))
    return Table(columns, mapped, digest, id_columns, notes, read_carried, cautions)


def _column(problem: list[str] | None, extremes: list[Any], **rest: Any) -> Column:
    error = None if problem is None else TableError(problem[0], public=problem[1])
    rest = {name: tuple(value) if isinstance(value, list) else value for name, value in rest.items()}
    return Column(problem=error, extremes=Extremes(tuple(map(tuple, extremes))), **rest)

"""The tables of the stored state in each of its formats, and all that is needed to read what an earlier one left."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from skmeans_node.spec.errors import SiteWarning

# Step n takes the file from format n to format n + 1. A released step never changes.
MIGRATIONS = [
    """
    CREATE TABLE jobs (id TEXT PRIMARY KEY, settled INTEGER NOT NULL, record BLOB NOT NULL);
    CREATE INDEX unsettled_jobs ON jobs (settled) WHERE NOT settled;
    CREATE TABLE contexts (job TEXT, round INTEGER, context BLOB NOT NULL, PRIMARY KEY (job, round))
        WITHOUT ROWID;
    CREATE TABLE rounds (job TEXT, round INTEGER, question BLOB NOT NULL, totals BLOB NOT NULL,
        PRIMARY KEY (job, round));
    CREATE TABLE models (job TEXT, position INTEGER, model TEXT NOT NULL, PRIMARY KEY (job, position));
    CREATE TABLE answered (question BLOB PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE charges (job TEXT PRIMARY KEY, dataset TEXT NOT NULL, cost INTEGER NOT NULL,
        renewed INTEGER NOT NULL DEFAULT 0);
    CREATE TABLE spending (job TEXT PRIMARY KEY, dataset TEXT NOT NULL, rho REAL NOT NULL, parts INTEGER NOT NULL);
    CREATE TABLE noised (job TEXT, round INTEGER, vector BLOB NOT NULL, PRIMARY KEY (job, round));
    CREATE TABLE audit (number INTEGER PRIMARY KEY, entry TEXT NOT NULL, signature BLOB NOT NULL);
    """,
    """
    ALTER TABLE jobs ADD checksum INTEGER;
    ALTER TABLE rounds ADD checksum INTEGER;
    ALTER TABLE models ADD checksum INTEGER;
    ALTER TABLE noised ADD checksum INTEGER;
    ALTER TABLE spending ADD checksum INTEGER;
    UPDATE jobs SET checksum = checksum_of(id, settled, record);
    UPDATE rounds SET checksum = checksum_of(job, round, question, totals);
    UPDATE models SET checksum = checksum_of(job, position, model);
    UPDATE noised SET checksum = checksum_of(job, round, vector);
    UPDATE spending SET checksum = checksum_of(job, dataset, rho, parts);
    CREATE TABLE room (job TEXT PRIMARY KEY, filler BLOB NOT NULL);
    CREATE TABLE deleted (job TEXT PRIMARY KEY, outcome BLOB NOT NULL, checksum INTEGER);
    CREATE TABLE confirmed (dataset TEXT, column_key TEXT, PRIMARY KEY (dataset, column_key)) WITHOUT ROWID;
    CREATE TABLE checkpoints (site TEXT PRIMARY KEY, checkpoint BLOB NOT NULL);
    CREATE TABLE collections (name TEXT PRIMARY KEY, record BLOB NOT NULL, checksum INTEGER);
    CREATE TABLE uploads (collection TEXT, invitation BLOB, receipt BLOB, n_rows INTEGER NOT NULL,
        received INTEGER NOT NULL, share BLOB NOT NULL, checksum INTEGER,
        PRIMARY KEY (collection, invitation, receipt));
    """,
    """
    CREATE TABLE paired (collection TEXT, invitation BLOB, receipt BLOB NOT NULL, PRIMARY KEY (collection, invitation))
        WITHOUT ROWID;
    CREATE TABLE withdrawn (collection TEXT, invitation BLOB, receipt BLOB,
        PRIMARY KEY (collection, invitation, receipt)) WITHOUT ROWID;
    """,
]
FORMAT = len(MIGRATIONS)
FIRST_FORMAT_WITH_CHECKSUMS = 2

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def ends_its_stream(labels: Path) -> bool:
    """Labels of format 1 have no checksum, so they can only be checked for the mark that ends an Arrow stream."""
    with labels.open("rb") as file:
        file.seek(max(0, labels.stat().st_size - len(_END_OF_STREAM)))
        return file.read() == _END_OF_STREAM


def stored_warning(stored: str | Sequence[Any]) -> SiteWarning:
    """Before 0.3.0 a warning was only its text, and these were the endings of the two kinds."""
    if not isinstance(stored, str):
        return SiteWarning(*stored)
    if stored.endswith("that no code stands for a missing value"):
        return SiteWarning(stored, "units")
    return SiteWarning(stored, "limits" if stored.endswith("and counted as that limit") else "other")

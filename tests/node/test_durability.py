"""macOS needs more than fsync. Only that we ask for it can be checked here."""

import fcntl
import os
import sys

from skmeans_node import files
from skmeans_node.node.store.database import Database


def test_on_macos_a_file_is_flushed_through_the_drives_cache(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda file, command: asked.append((os.fstat(file.fileno()).st_size, command)))
    files.write(tmp_path / "replaced", "abc")
    files.create(tmp_path / "new", b"ab")
    assert asked == [(3, 51), (2, 51)]


def test_the_database_asks_for_it_too(tmp_path):
    db = Database(tmp_path / "node.db")
    assert db.value("PRAGMA fullfsync") == 1
    db.close()

"""The converted table on disk: reused when nothing changed, and only then."""

import errno
import io
import os
import stat
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from skmeans_node.tables.load import load_table
from skmeans_node.tables.readers import delimited, splitter
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.store import cache
from tests.tables.helpers import cells, problem, refusal

CONTENT = "id,note,x,sex\n007,a,1,f\nNA,b,2,m\n"
SETTINGS = {"path": "t.csv", "id": "id", "categories": {"sex": ["f", "m"]}}


class Site:
    def __init__(self, base):
        self.base, self.file, self.cache = base, base / "t.csv", base / "cache"
        self.file.write_text(CONTENT)
        self.n_conversions = 0

    def load(self, progress=None, kind=TableSource, **settings):
        seen = []
        table = load_table(kind(**SETTINGS | settings), self.base, self.cache, progress or seen.append)
        self.n_conversions += any(seen)
        return table

    def versions(self):
        return [path for path in self.cache.iterdir() if path.is_dir()]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_a_second_load_maps_the_same_table(site):
    first, second = site.load(), site.load()
    assert site.n_conversions == 1
    assert second.values.tolist() == [[1, 0], [2, 1]] and not second.values.flags.writeable
    assert second.ids().to_pylist() == ["007", "NA"]
    assert (second.digest, second.notes, second.id_name) == (first.digest, first.notes, "id")
    assert second.columns[1:] == first.columns[1:]
    assert problem(second, "note") == problem(first, "note")
    assert second.columns[0].problem.public == first.columns[0].problem.public


def test_the_cache_is_private(site):
    site.cache.mkdir(mode=0o755)
    site.load()
    for path in [site.cache, *site.cache.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)


def test_a_change_of_the_same_size_and_mtime_is_noticed_and_old_tables_live_on(site):
    site.load()
    old = site.load()
    status = site.file.stat()
    site.file.write_text(CONTENT.replace("007,a,1", "008,a,9"))
    os.utime(site.file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert cells(site.load(), "x") == [9, 2]
    assert (cells(old, "x"), old.ids().to_pylist()) == ([1, 2], ["007", "NA"])
    assert len(site.versions()) == 1


def test_settings_and_the_format_count_but_a_policy_does_not(site, monkeypatch):
    class Dataset(TableSource):
        max_jobs: int

    site.load()
    site.load(kind=Dataset, max_jobs=3)
    assert site.n_conversions == 1
    monkeypatch.setattr(cache, "FORMAT", cache.FORMAT + 1)
    site.load()
    assert site.n_conversions == 2
    assert cells(site.load(missing={"x": [1]}), "x") == [None, 2]


@pytest.mark.parametrize("name", ["values", "ids", "manifest"])
@pytest.mark.parametrize("damage", [lambda data: data[:-8], lambda data: data[:-2] + b"77", None])
def test_damage_is_noticed(site, name, damage):
    digest = site.load().digest
    path = site.versions()[0] / name
    if damage is None:
        path.unlink()
    else:
        path.write_bytes(damage(path.read_bytes()))
    assert site.load().digest == digest
    assert (site.n_conversions, len(site.versions())) == (2, 1)


def test_an_abort_leaves_nothing(site):
    def abort(_n_rows):
        raise TimeoutError

    with pytest.raises(TimeoutError):
        site.load(abort)
    assert site.versions() == []


def test_a_source_that_changes_meanwhile_is_not_published(site):
    message = refusal(site.load, lambda _n_rows: site.file.write_text(CONTENT.replace("1", "7")))
    assert "changed while" in message
    assert site.versions() == []


def test_what_a_killed_process_left_is_removed(site):
    code = (
        "import os, pathlib; from skmeans_node.tables.load import load_table, TableSource;"
        "load_table(TableSource(path='t.csv'), pathlib.Path(), pathlib.Path('cache'), lambda n: os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=site.base, check=False).returncode == 9
    (leftover,) = site.versions()
    assert cells(site.load(), "x") == [1, 2]
    assert not leftover.exists()


@pytest.mark.parametrize("name", ["values", "ids", "manifest"])
def test_a_full_disk(site, monkeypatch, name):
    class Full(io.FileIO):
        def write(self, _data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(cache, "_create", lambda path: (Full if path.name == name else io.FileIO)(path, "x+"))
    assert os.strerror(errno.ENOSPC) in refusal(site.load)
    assert site.versions() == []


def test_loads_at_the_same_time_convert_once(site):
    with ThreadPoolExecutor(4) as pool:
        digests = {table.digest for table in pool.map(lambda _: site.load(), range(4))}
    assert (len(digests), site.n_conversions) == (1, 1)


def test_conversion_holds_a_block_at_a_time(site, monkeypatch):
    site.file.write_text("id,x,y,sex\n" + "".join(f"p{row},1.5,2,f\n" for row in range(400_000)))
    monkeypatch.setattr(splitter, "BLOCK_CHARS", 2**16)
    monkeypatch.setattr(delimited, "_ENCODING_SAMPLE_BYTES", 2**16)
    site.load(columns=["x"])  # so that imports are not counted
    seen = []
    tracemalloc.start()
    try:
        table = site.load(seen.append)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < table.values.nbytes / 4
    assert seen == sorted(seen) and len(seen) > 50 and seen[-1] == 400_000


def test_a_table_that_an_earlier_reader_converted_is_converted_again(site, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(cache, "FORMAT", 1)
        earlier.setattr(cache, "_describe", lambda table: {"id_name": "id"})
        site.load()
    assert cells(site.load(), "x") == [1, 2]
    assert (site.n_conversions, len(site.versions())) == (2, 1)

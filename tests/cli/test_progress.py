"""What a job prints into a pipe while it runs."""

from types import SimpleNamespace

import pytest

from skmeans_node.cli import summary as progress


@pytest.fixture
def lines_for(monkeypatch, capsys):
    def follow(*moments):
        clock = SimpleNamespace(monotonic=lambda: 0.0)
        monkeypatch.setattr(progress, "time", clock)
        with progress.showing_progress() as on_progress:
            for seconds, doing in moments:
                clock.monotonic = lambda seconds=seconds: seconds
                awaited = [{"site": "bern", "doing": doing, "seconds_left": None}]
                view = {"state": "waiting", "awaited": awaited, "link_problems": [], "doubted_columns": []}
                on_progress(view | {"rows_read": 0, "forecast": None})
        return capsys.readouterr().err.splitlines()

    return follow


def test_a_plain_job_prints_nothing(lines_for):
    assert lines_for((0, "gone"), (1, "checking"), (2, "loading"), (3, "checked"), (9, "computing")) == []


def test_a_job_that_needs_someone_says_so_once(lines_for):
    assert lines_for((0, "approval"), (1, "approval")) == ["waiting: bern needs its steward's approval"]
    assert lines_for((0, "gone"), (4, "gone"), (5, "gone")) == ["waiting: bern is not connected"]


def test_a_long_job_shows_that_it_is_alive(lines_for):
    said = "waiting: bern is loading its table, or compiling after an install"
    assert lines_for((0, "loading"), (31, "loading"), (32, "loading")) == [said]

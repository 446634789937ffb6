"""A job's progress: a live line on a terminal, and in a pipe a line when the job is held up."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.text import Text

from skmeans_node.cli.terminal import console
from skmeans_node.methods.registry import method_of
from skmeans_node.report.progress import describe
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.views import OPEN_STATES, JobView

_ROUTINE = ("checking", "checked", "loading", "ready", "computing")
_GRACE_SECONDS = 3.0  # for a node that was started a moment ago to link
_REPEAT_SECONDS = 30.0


def announce(spec: JobSpec) -> None:
    if announcement := method_of(spec).announcement(spec):
        console(stderr=True).print(announcement)


@contextmanager
def showing_progress() -> Iterator[Callable[[JobView], None]]:
    out = console(stderr=True)
    told: set[str | None] = {None}

    def after_forecast(show: Callable[[JobView], None], view: JobView) -> None:
        if view["forecast"] not in told:
            told.add(view["forecast"])
            out.print(view["forecast"])
        show(view)

    if out.is_terminal:
        with out.status(Text("starting")) as line:
            yield partial(after_forecast, lambda view: line.update(Text(f"{view['state']}: {describe(view)}")))
        return

    yield partial(after_forecast, _Bulletins(out.print).take)


class _Bulletins:
    """For a pipe or a log. A job that simply runs its course prints nothing, unless it takes long."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._said_at = self._obstacles_since = time.monotonic()
        self._obstacles: object = []
        self._are_told = True

    def take(self, view: JobView) -> None:
        now = time.monotonic()
        obstacles = [(each["site"], each["doing"]) for each in view["awaited"] if each["doing"] not in _ROUTINE]
        if obstacles != self._obstacles:
            self._obstacles, self._obstacles_since, self._are_told = obstacles, now, not obstacles
        may_link = all(doing == "gone" for _, doing in obstacles) and now < self._obstacles_since + _GRACE_SECONDS
        is_news = not (self._are_told or may_link)
        if view["state"] in OPEN_STATES and (is_news or now > self._said_at + _REPEAT_SECONDS):
            self._said_at, self._are_told = now, True
            self._say(f"{view['state']}: {describe(view)}")

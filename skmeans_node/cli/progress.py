"""A job's progress in words: a live line on a terminal, and a line for each change in a pipe."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.text import Text

from skmeans_node.cli.terminal import console
from skmeans_node.spec.views import OPEN_STATES, AwaitedView, JobView

_PHASES = {
    "keys": "agreeing keys",
    "matching": "matching ids",
    "sharing": "sharing the cells",
    "sealed": "the share-holders are clustering",
    "moments": "pooling means and scales",
    "init": "finding a start",
    "lloyd": "clustering",
    "labels": "labelling and signing",
}
_DOING = {
    "gone": "is not connected",
    "checking": "is checking the job",
    "approval": "needs its steward's approval",
    "loading": "is loading its table",
    "computing": "is still computing",
}
_REPEAT_SECONDS = 5.0


def describe(view: JobView) -> str:
    if view["state"] not in OPEN_STATES:
        return view["message"] or ""
    parts = []
    if view["state"] == "running" and view["phase"]:
        parts.append(_PHASES.get(view["phase"], view["phase"]) + (f", round {view['round']}" if view["round"] else ""))
    awaited = view["awaited"]
    parts += [_awaited(each) for each in awaited[:4]] + ([f"and {len(awaited) - 4} more"] if awaited[4:] else [])
    parts += view["link_problems"][:4]
    if view["rows_read"] and view["state"] == "waiting":
        parts.append(f"{view['rows_read']:,} rows read here")
    return "; ".join(parts) or ("behind other jobs" if view["state"] == "queued" else "starting")


def _awaited(awaited: AwaitedView) -> str:
    left = "" if awaited["seconds_left"] is None else f" (the job fails in {awaited['seconds_left']:.0f} s)"
    return f"{awaited['site']} {_DOING.get(awaited['doing'], 'is ready')}{left}"


@contextmanager
def showing_progress() -> Iterator[Callable[[JobView], None]]:
    out = console(stderr=True)
    if out.is_terminal:
        with out.status(Text("starting")) as line:
            yield lambda view: line.update(Text(f"{view['state']}: {describe(view)}"))
        return

    shown: tuple[object, ...] = ()
    shown_at = 0.0

    def print_change(view: JobView) -> None:
        nonlocal shown, shown_at
        stage = (view["state"], view["phase"], [(each["site"], each["doing"]) for each in view["awaited"]])
        if view["state"] in OPEN_STATES and (stage != shown or time.monotonic() > shown_at + _REPEAT_SECONDS):
            shown, shown_at = stage, time.monotonic()
            out.print(f"{view['state']}: {describe(view)}")

    yield print_change

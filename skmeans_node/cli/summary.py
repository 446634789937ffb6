"""A job on the terminal: its progress, and at its end its summary, from which no centre is withheld."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import pyarrow as pa
from rich.console import Console
from rich.text import Text

from skmeans_node.analyses.registry import ANALYSES, budget_in_words
from skmeans_node.content.numbers import in_words
from skmeans_node.content.view import ModelView, private_because
from skmeans_node.methods.registry import disclosure_of
from skmeans_node.report import terminal
from skmeans_node.report.output import APPLIED, PRIVATE_REPORT, labels_name, result_name, write_result
from skmeans_node.report.result import STALE_LABELS, Batches, Result
from skmeans_node.report.sections import AtSite, sections_of
from skmeans_node.report.site_fit import SiteFit, sites_section
from skmeans_node.report.views import describe
from skmeans_node.spec.job import FINE_COST, JobSpec
from skmeans_node.spec.model import Model
from skmeans_node.spec.views import OPEN_STATES, JobView

_ROUTINE = ("checking", "checked", "loading", "ready", "computing")
_GRACE_SECONDS = 3.0  # for a node that was started a moment ago to link
_REPEAT_SECONDS = 30.0


def announce(spec: JobSpec, *, has_allowance: bool = True) -> None:
    """What the job will cost, before it is submitted. The nodes of `local` keep no accounts."""
    out = terminal.console(stderr=True)
    if spec.is_paid_from_budget:
        out.print(budget_in_words(spec))
    elif spec.has_fine_noise:
        uses = "This job uses" if has_allowance else "At real sites, this job would use"
        out.print(f"{uses} {spec.cost} jobs of each site's allowance, {FINE_COST} of them for its fine noise.")
        if has_allowance:
            out.print("A repeat is free while the sites' tables and settings are unchanged.")


def load_for_the_report(spec: JobSpec) -> None:
    """Call it when the job begins. SciPy is slow to import, and the p-values of columns beside the clusters need it."""
    if spec.held_out_columns:
        threading.Thread(target=import_module, args=["scipy.special"]).start()


def announce_compiling() -> None:
    terminal.console(stderr=True).print(
        "Compiling the numeric code for this processor. That takes some seconds, once after an install or upgrade."
    )


@contextmanager
def showing_progress() -> Iterator[Callable[[JobView], None]]:
    """A live line on a terminal, and in a pipe a line when the job is held up."""
    out = terminal.console(stderr=True)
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


def deliver(result: Result, out: Path | None) -> None:
    """Write a done job's files, and print its summary."""
    model, console = result.shown, terminal.console()
    is_other = model.k != model.recommended_k
    folder = out or Path(result_name(result.job, model.k if is_other else None))
    fits = {site: SiteFit(model) for site in result.labels}
    watched = {site: partial(_watched, fits[site], batches) for site, batches in result.labels.items()}
    replaced = write_result(replace(result, labels=watched), folder)
    warnings = [(site, warning) for site, own in result.site_warnings.items() for warning in own]
    for site, warning in sorted(warnings, key=lambda each: each[1].kind != "units"):
        console.print(f"Warning at {site}: {warning.text}", style="yellow")
    print_model(console, model)
    terminal.print_sections(console, [sites_section(model, fits)])
    if result.description:
        written = "describe.json and report.html"
    else:
        tables = [file.name for analysis in reversed(ANALYSES) for file in analysis.files_of(model)]
        for_papers = (name for analysis in ANALYSES for name in (*analysis.pictures, *analysis.tables))
        pictures = [name for name in for_papers if (folder / name).exists()]
        written = in_words(
            [
                APPLIED if model.applied else "The model",
                *tables,
                *pictures,
                "report.html",
                *(["the labels"] if result.labels else []),
            ]
        )
    console.print(f"Job {result.job} is done. {written} are in {folder}")
    if result.rounds is None and not result.description:
        console.print("The labels and the transcript stay at the node, since this credential lacks the right to them.")
    if is_other and result.labels:
        console.print(f"The labels for k = {model.k} were made just now, from the site's table as it is today.")
    if result.detection_limits and not result.description:
        console.print(f"{PRIVATE_REPORT} adds the counts of detection limits, and must stay at the site.")
    if replaced:
        console.print(f"They replace the files of job {replaced}.")
    for site in sorted(result.stale):
        console.print(f"Do not join {labels_name(site, True)} to the table: {STALE_LABELS}.", style="yellow")
    if reason := private_because(model):
        console.print(f"Only you can read these files: {reason}.", style="yellow")


def _watched(fit: SiteFit, batches: Batches) -> Iterator[pa.RecordBatch]:
    return fit.watching(batches())


def print_model(console: Console, model: Model) -> None:
    terminal.print_sections(console, sections_of(ModelView(model, disclosure_of(model), is_brief=True), AtSite()))

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from rich.text import Text

from skmeans_node.cli.job_options import click_options
from skmeans_node.cli.options import FILE_OR_FOLDER
from skmeans_node.cli.reading import bounds_option, reading_options, take_settings
from skmeans_node.report import terminal
from skmeans_node.service.local.sites import filled_up, local_dataset, require_distinct
from skmeans_node.service.options import JobOptions, make_spec
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.policy import Policy

if TYPE_CHECKING:
    from skmeans_node.lab.leaktest.trial import Finding, Trial

_JOB_OPTIONS = (
    "columns",
    "profile",
    "scale",
    "transform",
    "weight",
    "stability",
    "survival",
    "outcome",
    "adjust",
    "by",
)
_MOST_CELLS = 5_000_000
_TRIED = {
    "between rounds": "Compare one round with the next",
    "between jobs": "Compare jobs with other seeds, k or columns",
    "between versions": "Compare two versions that differ by a row",
    "lone rows": "Find a row alone in its cluster",
    "gaps": "Tell which cells a row lacks",
    "far values": "Tell a value at 1,000 standard deviations",
    "between filters": "Compare two filters that differ by a person",
    "between profiles": "Compare the histograms and sums by cluster",
    "signed models": "Apply many signed models, to two versions",
    "made-up models": "Apply models that are aimed at one row",
    "between resamples": "Compare the rounds of the resamples",
    "event times": "Tell the time of an event by two versions' curves",
}
_REFUSED = "it opens no outcomes"
_FEWEST_TRIALS = 20  # for a share; a coin is right in three of four of so many once in fifty times
_TOLD = {
    "presence_told": "Tell whether a known row is present",
    "filter_told": "Tell by two jobs whether a person meets a filter",
    "outcome_told": "Tell whether a row is high in a profile column",
    "moved_told": "Tell the outcome of a row that changed cluster",
    "removed_told": "Tell the outcome of a row that left the table",
}
_READING = """\
p1 followed the protocol and tried to rebuild the other sites' rows. It was told which totals differ by
exactly one row, which a real site would have to guess."""
_SEALED_READING = """\
p1 saw only the models, chose the starting centres, and tried to rebuild a few of the other sites' rows. It was told
the clusters' sizes and which centres part one row from its cluster, which a real site would have to guess."""
_SCORING = """

"Closest" is the error of its best estimate, as a share of the row's distance from its cluster's centre. At
100% the estimate is no better than the published centre. Within 25%, the row counts as rebuilt.
In telling whether a row is present, p1 knew every other row. Tossing a coin would be right 50% of the time."""


@click.command("leak-test")
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=FILE_OR_FOLDER)
@click.option("-k", "k", type=click.IntRange(min=1), default=4, show_default=True, help="The number of clusters.")
@click_options(lambda option: option.name in _JOB_OPTIONS)
@click.option(
    "--jobs",
    "n_jobs",
    type=click.IntRange(2, 1_000),
    default=Policy().max_jobs,
    show_default=True,
    help="The allowance of jobs that the curious site may use.",
)
@click.option(
    "--repeats",
    "n_repeats",
    type=click.IntRange(1, 1_000),
    default=20,
    show_default=True,
    help="The allowances over which the attacks on --survival and --outcome are repeated, for enough trials.",
)
@click.option(
    "--mode",
    "is_sealed",
    type=click.Choice(["ring", "sealed"]),
    callback=lambda _context, _option, given: given == "sealed",
    help="`sealed` attacks the models of sealed jobs.  [default: ring]",
)
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, show_default=True, help="Seeds the sites' noise.")
@click.option("--epsilon", type=float, default=1.0, show_default=True, help="Of each job with privacy dp.")
@bounds_option
@reading_options()
def command(
    paths: tuple[Path, ...],
    k: int,
    n_jobs: int,
    n_repeats: int,
    is_sealed: bool,
    seed: int,
    epsilon: float,
    bounds: dict[str, list[float]],
    **options: Any,
) -> None:
    """See what a curious site could learn of your own tables, at each privacy level.

    It simulates whole jobs in this process, with one site for each file. A single file is cut into three.
    """
    # Slow to import, and `skmeans --help` loads this file.
    from skmeans_node.lab.leaktest.sealed import count_sealed_jobs, run_sealed_trial
    from skmeans_node.lab.leaktest.trial import as_sites, count_jobs, own_ranges, run_trial
    from skmeans_node.tables.load import load_table

    shared = {name: options.pop(name) for name in _JOB_OPTIONS}
    settings = [
        own | {"path": path} for own, path in zip(take_settings(options, filled_up((), len(paths))), paths, strict=True)
    ]
    require_distinct(settings)
    tables = [load_table(local_dataset(own).source, Path()) for own in settings]
    if sum(table.values.size for table in tables) > _MOST_CELLS:
        raise SkmeansError(f"the leak test takes up to {_MOST_CELLS:,} cells; give it a sample of the rows")
    levels: dict[str, JobOptions] = {
        "exact": {"privacy": "exact"},
        "blurred (default)": {"privacy": "blurred"},
        f"dp, ε={epsilon:g} a job": {"privacy": "dp", "epsilon": epsilon},
    }
    for checked in (shared | {"mode": "sealed" if is_sealed else None}, {"privacy": "dp", "epsilon": epsilon}):
        make_spec("data", k, checked)  # a mistake shows before minutes are spent
    local_dataset({"path": "", "bounds": bounds})

    remarks = [] if bounds else ["With no --bounds, dp took each column's own range, which real sites must not do."]
    run: Callable[..., Trial] = partial(run_trial, bounds=bounds or own_ranges(tables), n_repeats=n_repeats)
    n_in_all, reading = count_jobs(k, shared, n_jobs, n_repeats), _READING
    if is_sealed:
        run, n_in_all, reading, remarks = run_sealed_trial, count_sealed_jobs(n_jobs), _SEALED_READING, []
        levels.popitem()
    trials, progress = {}, terminal.console(stderr=True)
    with progress.status("") as line:
        for title, level in levels.items():

            def on_job(n_done: int, title: str = title) -> None:
                line.update(Text(f"{title}: job {n_done} of {n_in_all}"))

            try:
                trials[title] = run(as_sites(tables), k, shared | level, n_jobs=n_jobs, seed=seed, on_job=on_job)
            except SkmeansError as error:
                if "epsilon" not in level:
                    raise
                remarks = [f"There is no column for {title}: {error}"]
    _print_trials(trials, n_jobs)
    terminal.console().print(reading + _SCORING)
    for remark in remarks:
        click.echo(remark)


def _print_trials(trials: Mapping[str, "Trial"], n_jobs: int) -> None:
    console = terminal.console()
    table = terminal.table(f"What a curious site tried, over an allowance of {n_jobs}", *trials)
    for attack in trials["exact"].findings:
        table.add_row(_TRIED[attack], *(_outcome(trial.findings.get(attack)) for trial in trials.values()))
    for name, title in _TOLD.items():
        if any(getattr(trial, name) is not None for trial in trials.values()):
            table.add_row(title, *(_told(getattr(trial, name), trial.n_trials.get(name)) for trial in trials.values()))
    best = trials["exact"].inertia or 1.0
    costs = (f"{trial.inertia / best - 1:+z.1%}" for trial in trials.values())
    table.add_row("Cost in accuracy: inertia against exact", *costs, style="bold")
    terminal.show(console, table)


def _told(share: float | None, n_trials: int | None) -> str:
    if n_trials is None:
        return _REFUSED
    if share is None:
        return "no such case arose"
    if n_trials < _FEWEST_TRIALS:
        return f"too few trials to tell ({n_trials})"
    return f"right in {share:.0%} of {n_trials:,} trials"


def _outcome(finding: "Finding | None") -> Text:
    if finding is None:
        return Text(_REFUSED)
    if finding.closest is None:
        return Text("no such case arose")
    luck = f" (about {finding.n_by_luck:.0f} by luck)" if finding.n_rebuilt and finding.n_by_luck > 0.5 else ""
    text = f"{finding.n_rebuilt:,} of {finding.n_targeted:,} rows rebuilt{luck}, closest {finding.closest:,.0%}"
    return Text(text, "red" if finding.n_rebuilt > finding.n_by_luck else "")

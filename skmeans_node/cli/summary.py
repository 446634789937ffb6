"""A finished job on the terminal."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from skmeans_node.cli import terminal
from skmeans_node.report import profile
from skmeans_node.report.output import write_result
from skmeans_node.report.result import Result
from skmeans_node.service.client import Client
from skmeans_node.spec.model import Model

_MOST_TRAITS = 40
_MOST_CLUSTERS = 30
_WIDEST = 160
_STANDS_OUT = 0.5  # standard deviations


def deliver(job_id: str, clients: Sequence[Client], out: Path | None) -> None:
    """Write a done job's files, and print its summary."""
    folder, result = out or Path(f"skmeans-{job_id}"), Result.fetch(job_id, clients)
    replaced = write_result(result, folder)
    console = terminal.console()
    print_model(console, result.models[0])
    for site, warnings in result.warnings.items():
        for warning in warnings:
            console.print(f"Warning at {site}: {warning}", style="yellow")
    written = "The model, report.html and the labels" if result.labels else "The model and report.html"
    console.print(f"Job {job_id} is done. {written} are in {folder}")
    if replaced:
        console.print(f"They replace the files of job {replaced}.")


def print_model(console: Console, model: Model) -> None:
    console.print()
    if len(model.scores) > 1:
        _print_scores(console, model)
    console.print(f"{profile.headline(model)}, privacy {model.privacy}\n", style="bold")
    _print_clusters(console, model)
    ending = "converged" if model.converged else "stopped"
    fit = "Sealed: inertia and convergence stay hidden" if model.inertia is None else f"Inertia {model.inertia:,.6g}"
    seconds = "" if model.guarantee else f", {model.seconds.init + model.seconds.lloyd:.2f} s"
    console.print(
        f"{fit}; {ending} after {model.n_iter} iteration{'s' * (model.n_iter != 1)} "
        f"({model.n_rounds} rounds in all{seconds})."
    )
    if model.guarantee:
        console.print(f"{profile.promise(model.guarantee)} {profile.noise_levels(model.guarantee)}")
    if model.privacy == "blurred":
        console.print(profile.LONE_EXTREMES)
    if model.sealed is not None:
        console.print(profile.roles(model.sealed))
    names = [column.name for column in model.inputs]
    more = f" and {len(names) - _MOST_TRAITS:,} more" if names[_MOST_TRAITS:] else ""
    console.print(f"Columns used: {', '.join(names[:_MOST_TRAITS])}{more}")
    for name, reason in model.left_out.items():
        console.print(f"Left out: {name} ({reason})")
    gaps = ", ".join(f"{name} {amount}" for name, amount in profile.imputed_shares(model).items())
    console.print(f"Missing cells imputed with the pooled mean: {gaps or profile.no_gaps(model)}")
    for note in model.notes:
        console.print(f"Note: {note}", style="yellow")


def _print_scores(console: Console, model: Model) -> None:
    table = terminal.table("", "k", "inertia", "Calinski-Harabasz", "Davies-Bouldin", numbers_from=1)
    for score in model.scores:
        table.add_row(
            "recommended" if score.k == model.k else "",
            str(score.k),
            f"{score.inertia:,.6g}",
            profile.score(score.calinski_harabasz, 1),
            profile.score(score.davies_bouldin, 2),
        )
    terminal.show(console, table)


def _print_clusters(console: Console, model: Model) -> None:
    """Clusters run across the page, in as many blocks as its width needs."""
    every = profile.traits(model)
    traits, n_shown = profile.most_telling(every, _MOST_TRAITS), min(len(model.centers), _MOST_CLUSTERS)
    counts = [f"{size:,}" for size in (model.n_rows, *(model.sizes or ()))] + ["hidden"] * n_shown * (not model.sizes)
    cells = [*counts, "cluster 00", *(value for trait in traits for value in (trait.overall, *trait.values))]
    name_width = min(max(len(trait.name) for trait in traits), console.width // 3)
    across = max(1, (min(console.width, _WIDEST) - name_width) // (max(map(len, cells)) + 3) - 1)
    for first in range(0, n_shown, across):
        block = range(first, min(first + across, n_shown))
        table = terminal.table("", "all", *(f"cluster {cluster}" for cluster in block), numbers_from=1)
        table.add_row("rows", counts[0], *(counts[1 + cluster] for cluster in block), style="bold")
        for trait in traits:
            table.add_row(trait.name, trait.overall, *(_cell(trait, cluster) for cluster in block))
        terminal.show(console, table)
    if len(traits) < len(every) or n_shown < len(model.centers):
        console.print(
            f"Shown: {n_shown} of {len(model.centers)} clusters, and {len(traits)} of {len(every):,} columns, "
            "the most telling. model.json has them all."
        )


def _cell(trait: profile.Trait, cluster: int) -> Text:
    deviations = trait.deviations[cluster]
    color = "" if abs(deviations) < _STANDS_OUT else "dark_orange" if deviations > 0 else "dodger_blue1"
    return Text(trait.values[cluster], color)

"""A finished job on the terminal. It stays at the site, so no centre is withheld from it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
from rich.console import Console
from rich.text import Text

from skmeans_node.cli import terminal
from skmeans_node.cli.study_summary import print_description, print_profiled
from skmeans_node.cli.validity_summary import print_site_fits, print_validity
from skmeans_node.methods.registry import disclosure_of
from skmeans_node.report.cautions import cautions
from skmeans_node.report.choice import choice_remarks
from skmeans_node.report.description import STANDS_OUT, descriptions
from skmeans_node.report.figures import listed, score, with_noise, within_noise
from skmeans_node.report.movement import moves
from skmeans_node.report.output import PRIVATE_REPORT, labels_name, write_result
from skmeans_node.report.preparing import averages_remark, preparation
from skmeans_node.report.profile import NOISE_LEGEND, Profile, Trait, ending, gap_treatment, gaps, headline
from skmeans_node.report.result import STALE_LABELS, Batches, Result
from skmeans_node.report.site_fit import SiteFit
from skmeans_node.report.withholding import private_because
from skmeans_node.spec.model import Model
from skmeans_node.spec.views import is_unit_warning

_MOST_TRAITS = 40
_MOST_CLUSTERS = 30
_WIDEST = 160


def deliver(result: Result, out: Path | None) -> None:
    """Write a done job's files, and print its summary."""
    model, console = result.shown, terminal.console()
    is_other = model.k != model.recommended_k
    folder = out or Path(f"skmeans-{result.job}{f'-k{model.k}' * is_other}")
    fits = {site: SiteFit(model) for site in result.labels}
    watched = {site: partial(_watched, fits[site], batches) for site, batches in result.labels.items()}
    replaced = write_result(replace(result, labels=watched), folder)
    warnings = [(site, text) for site, own in result.warnings.items() for text in own]
    for site, text in sorted(warnings, key=lambda warning: not is_unit_warning(warning[1])):
        console.print(f"Warning at {site}: {text}", style="yellow")
    if result.description:
        print_description(console, result.description)
        console.print(f"Job {result.job} is done. describe.json and report.html are in {folder}")
        console.print(f"They replace the files of job {replaced}.\n" * bool(replaced), end="")
        _print_privacy(console, model)
        return
    print_model(console, model)
    print_site_fits(console, model, fits)
    written = "The model, profile.csv" + (", report.html and the labels" if result.labels else " and report.html")
    console.print(f"Job {result.job} is done. {written} are in {folder}")
    if result.rounds is None:
        console.print("The labels and the transcript stay at the node, since this credential lacks the right to them.")
    if is_other and result.labels:
        console.print(f"The labels for k = {model.k} were made just now, from the site's table as it is today.")
    if result.detection_limits:
        console.print(f"{PRIVATE_REPORT} adds the counts of detection limits, and must stay at the site.")
    if replaced:
        console.print(f"They replace the files of job {replaced}.")
    for site in sorted(result.stale):
        console.print(f"Do not join {labels_name(site, True)} to the table: {STALE_LABELS}.", style="yellow")
    _print_privacy(console, model)


def _print_privacy(console: Console, model: Model) -> None:
    if reason := private_because(model):
        console.print(f"Only you can read these files: {reason}.", style="yellow")


def _watched(fit: SiteFit, batches: Batches) -> Iterator[pa.RecordBatch]:
    return fit.watching(batches())


def print_model(console: Console, model: Model) -> None:
    profile = Profile(model, disclosure_of(model))
    for caution in cautions(profile):
        console.print(f"\n{caution}", style="bold yellow")
    heading = filter(None, (model.title, f"{headline(profile)} ({profile.account.setting})"))
    console.print("", *heading, "", sep="\n", style="bold")
    _print_clusters(console, profile)
    print_profiled(console, profile)
    if model.like is not None:
        _print_moves(console, profile)
    if len(model.scores) > 1:
        _print_scores(console, model)
    print_validity(console, model)
    fit = "hidden" if model.inertia is None else with_noise(model.inertia, model.inertia_noise)
    seconds = sum(model.seconds.model_dump().values())
    took = f", {seconds:.2f} s" if seconds else ""
    console.print(f"Inertia {fit}; {ending(profile)} ({model.n_rounds} rounds in all{took}).")
    for remark in profile.account.remarks:
        console.print(remark)
    console.print(f"Columns used: {listed([column.name for column in model.inputs], _MOST_TRAITS)}")
    for subject, text in preparation(model).items():
        console.print(f"{subject}: {text}")
    if remark := averages_remark(model):
        console.print(remark)
    for name, reason in model.left_out.items():
        console.print(f"Left out: {name} ({reason})")
    if found := gaps(model):
        console.print(f"Missing cells, {gap_treatment(model)}: {found}")
    for note in model.notes:
        console.print(f"Note: {note}", style="yellow")


def _print_moves(console: Console, profile: Profile) -> None:
    table = terminal.table("cluster", "was", "moved by", "")
    for move in moves(profile)[:_MOST_CLUSTERS]:
        distance = "" if move.distance is None else f"{move.distance:,.2f}"
        table.add_row(str(move.cluster), "new" if move.was is None else str(move.was), distance, move.changes)
    terminal.show(console, table)


def _print_scores(console: Console, model: Model) -> None:
    table = terminal.table(
        "", "k", "inertia", "Calinski-Harabasz", "Davies-Bouldin", "silhouette", "elbow", numbers_from=1
    )
    for each in model.scores:
        table.add_row(
            "recommended" if each.k == model.recommended_k else "shown" if each.k == model.k else "",
            str(each.k),
            within_noise(each.inertia, model.inertia_noise),
            score(each.calinski_harabasz, 1),
            score(each.davies_bouldin, 2),
            score(each.silhouette, 2),
            score(each.elbow, 1),
        )
    terminal.show(console, table)
    if remarks := choice_remarks(model):
        console.print(" ".join(remarks), end="\n\n", style="yellow")


def _print_clusters(console: Console, profile: Profile) -> None:
    """Clusters run across the page, in as many blocks as its width needs."""
    model = profile.model
    traits, n_shown = profile.most_telling(_MOST_TRAITS), min(len(model.centers), _MOST_CLUSTERS)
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
    if len(traits) < len(profile.traits) or n_shown < len(model.centers):
        console.print(
            f"Shown: {n_shown} of {len(model.centers)} clusters, and {len(traits)} of {len(profile.traits):,} columns, "
            "the most telling. model.json has them all."
        )
    if profile.shows_noise:
        console.print(NOISE_LEGEND, end="\n\n")
    if lines := [f"Cluster {at}: {line}\n" for at, line in enumerate(descriptions(profile)[:n_shown]) if line]:
        console.print("".join(lines))


def _cell(trait: Trait, cluster: int) -> Text:
    deviations = trait.deviations[cluster]
    color = "" if abs(deviations) < STANDS_OUT else "dark_orange" if deviations > 0 else "dodger_blue1"
    return Text(trait.values[cluster], color)

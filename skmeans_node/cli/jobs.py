"""The commands that submit a job to a running node, and fetch its result."""

from pathlib import Path
from typing import Any

import click

from skmeans_node.cli.job_options import click_options, study_option
from skmeans_node.cli.options import FILE_OR_FOLDER, out_option, together, with_client
from skmeans_node.cli.summary import announce, deliver, showing_progress
from skmeans_node.files import require_writable
from skmeans_node.report.output import require_room
from skmeans_node.report.result import Result
from skmeans_node.service.client import Client
from skmeans_node.service.holder import follow_to_end
from skmeans_node.service.options import make_spec
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.option import EXISTING, SEALED

_submitting = together(
    study_option,
    out_option,
    click.option("--detach", is_flag=True, help="Print the job's id and return; `skmeans result` fetches it later."),
    with_client,
)


@click.command("run")
@click.argument("dataset", required=False)
@click_options(lambda option: option.group != EXISTING)
@_submitting
def run(client: Client, dataset: str | None, out: Path | None, detach: bool, **options: Any) -> None:
    """Submit a job to all sites or a cohort, follow it, and print the clusters."""
    _submit(client, make_spec(dataset, options.pop("k"), options), out, detach)


@click.command("describe")
@click.argument("dataset", required=False)
@click_options(lambda option: not option.is_for_clustering and option.name != "describe")
@_submitting
def describe(client: Client, dataset: str | None, out: Path | None, detach: bool, **options: Any) -> None:
    """Summarise the pooled columns, before you cluster them.

    It gives each column's count, gaps, mean, spread, quartiles and histogram, each level's share, and the
    correlations. It is a job like any other, under the sites' policies and allowances.
    """
    _submit(client, make_spec(dataset, None, options | {"describe": True}), out, detach)


@click.command("apply")
@click.argument("model", type=FILE_OR_FOLDER)
@click.argument("dataset", required=False)
@click_options(lambda option: option.with_model != "refused" and option.name != "apply" and option.needs != SEALED)
@_submitting
def apply(client: Client, model: Path, dataset: str | None, out: Path | None, detach: bool, **options: Any) -> None:
    """Label a dataset by a model that exists, and compare its rows with the model's own.

    It is a job like any other, under the sites' policies and allowances. A model that no known sites have signed
    needs allow_init.
    """
    _submit(client, make_spec(dataset, None, options | {"apply": model}), out, detach)


def _submit(client: Client, spec: JobSpec, out: Path | None, detach: bool) -> None:
    if detach and out is not None:
        raise click.UsageError("--detach writes no files; give --out to `skmeans result JOB` instead")
    if not detach:
        require_writable(out or Path())
    client.await_node()
    if out is not None:
        require_room(out, spec, [client.status()["site"]])
    announce(spec)
    job_id = client.submit(spec)
    if spec.model_texts and client.job(job_id)["options"]["counts_as_jobs"] != spec.cost:
        click.echo(
            f"This site cannot verify the model's signatures, so the job counts as {spec.unverified_cost}.", err=True
        )
    if detach:
        click.echo(job_id)
    else:
        _await_and_deliver(client, job_id, out)


@click.command("result")
@click.argument("job_id", metavar="JOB")
@click.option("-k", "k", type=int, help="Of a job that fitted several k, take this one and not the recommended one.")
@out_option
@with_client
def result(client: Client, job_id: str, k: int | None, out: Path | None) -> None:
    """Fetch a job's model, report and this site's labels, waiting for it if need be.

    The start of JOB is enough, as with every command that takes a job.
    """
    require_writable(out or Path())
    _await_and_deliver(client, client.job(job_id)["id"], out, k)


def _await_and_deliver(client: Client, job_id: str, out: Path | None, k: int | None = None) -> None:
    click.echo(f"Job {job_id}", err=True)
    try:
        with showing_progress() as on_progress:
            follow_to_end(client, job_id, on_progress)
    except KeyboardInterrupt:
        raise SkmeansError(
            f"the job goes on without this terminal: `skmeans result {job_id}` fetches it, "
            f"and `skmeans cancel {job_id}` ends it"
        ) from None
    deliver(Result.fetch(job_id, [client], k=k), out)

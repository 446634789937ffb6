"""The commands that decide about a job or an allowance: approve, deny, cancel, renew and delete."""

import click

from skmeans_node.cli.options import with_client
from skmeans_node.report.views import how_to_confirm
from skmeans_node.service.client import Client, NodeDown
from skmeans_node.spec import limits
from skmeans_node.spec.errors import SkmeansError


@click.command("approve")
@click.argument("job_id", metavar="JOB")
@click.option(
    "--confirm",
    "columns",
    metavar="COLUMN",
    multiple=True,
    help="For a job that is held, name each column whose unit is right. No later job on the dataset is held for it.",
)
@with_client
def approve_command(client: Client, job_id: str, columns: tuple[str, ...]) -> None:
    """As a steward, let a waiting job use this site's dataset."""
    try:
        client.approve(job_id, columns)
    except NodeDown:
        raise
    except SkmeansError as error:
        if (job := client.job(job_id))["doubted_columns"] and not job["obstacle"]:
            raise SkmeansError(f"{error}.\n{how_to_confirm(job)}") from None
        raise
    if columns:
        click.echo(
            f"Job {job_id} is no longer held at this site. The confirmation lasts: no later job on the dataset is held "
            "for those columns."
        )
    else:
        click.echo(f"Job {job_id} is approved at this site.")


@click.command("deny")
@click.argument("job_id", metavar="JOB")
@click.option("--reason", help="Every site will see it.")
@with_client
def deny_command(client: Client, job_id: str, reason: str | None) -> None:
    """As a steward, refuse a waiting job."""
    client.deny(job_id, reason and reason[: limits.MAX_REASON_CHARACTERS])
    click.echo(f"Job {job_id} is denied.")


@click.command("cancel")
@click.argument("job_id", metavar="JOB")
@with_client
def cancel_command(client: Client, job_id: str) -> None:
    """End a job at every site."""
    client.cancel(job_id)
    click.echo(f"Job {job_id} is cancelled.")


@click.command("renew")
@click.argument("dataset")
@with_client
def renew_command(client: Client, dataset: str) -> None:
    """As a steward, give a dataset its full allowance of jobs again. A privacy budget stays spent."""
    client.renew(dataset)
    click.echo(f"The allowance of {dataset} is renewed.")


@click.command("delete")
@click.argument("job_id", metavar="JOB")
@with_client
def delete_command(client: Client, job_id: str) -> None:
    """As a steward, delete an ended job's models, rounds and labels at this site."""
    client.delete(job_id)
    click.echo(f"Job {job_id} is deleted at this site. Its audit entries and what it was charged stay.")

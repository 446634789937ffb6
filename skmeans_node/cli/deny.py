import click

from skmeans_node.cli.options import with_client
from skmeans_node.service.client import Client


@click.command("deny")
@click.argument("job_id", metavar="JOB")
@click.option("--reason", help="Every site will see it.")
@with_client
def command(client: Client, job_id: str, reason: str | None) -> None:
    """As a steward, refuse a waiting job."""
    client.deny(job_id, reason and reason[:500])
    click.echo(f"Job {job_id} is denied.")

import click

from skmeans_node.cli.options import with_client
from skmeans_node.service.client import Client


@click.command("approve")
@click.argument("job_id", metavar="JOB")
@with_client
def command(client: Client, job_id: str) -> None:
    """As a steward, let a waiting job use this site's dataset."""
    client.approve(job_id)
    click.echo(f"Job {job_id} is approved at this site.")

import click

from skmeans_node.cli.options import with_client
from skmeans_node.service.client import Client


@click.command("cancel")
@click.argument("job_id", metavar="JOB")
@with_client
def command(client: Client, job_id: str) -> None:
    """End a job at every site."""
    client.cancel(job_id)
    click.echo(f"Job {job_id} is cancelled.")

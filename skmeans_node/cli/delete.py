import click

from skmeans_node.cli.options import with_client
from skmeans_node.service.client import Client


@click.command("delete")
@click.argument("job_id", metavar="JOB")
@with_client
def command(client: Client, job_id: str) -> None:
    """As a steward, delete an ended job's models, rounds and labels at this site."""
    client.delete(job_id)
    click.echo(f"Job {job_id} is deleted at this site. Its audit entries and what it was charged stay.")

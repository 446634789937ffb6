import click

from skmeans_node.cli.options import with_client
from skmeans_node.service.client import Client


@click.command("renew")
@click.argument("dataset")
@with_client
def command(client: Client, dataset: str) -> None:
    """As a steward, give a dataset its full allowance of jobs again. A privacy budget stays spent."""
    client.renew(dataset)
    click.echo(f"The allowance of {dataset} is renewed.")

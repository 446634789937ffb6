import click

from skmeans_node.cli.options import with_client
from skmeans_node.service.client import Client


@click.command("close")
@click.argument("collection")
@with_client
def command(client: Client, collection: str) -> None:
    """As a holder's steward, freeze a collection at both holders. It cannot be opened again."""
    closed = client.close_collection(collection)
    click.echo(f"{collection} is closed, with {closed['rows']:,} rows from {closed['contributors']:,} contributors.")
    if closed["incomplete"]:
        click.echo(f"{closed['incomplete']:,} more had reached this holder only. They got no receipt, and are deleted.")
    click.echo(f"Back up both holders now. To cluster it: skmeans run {collection} -k K --mode sealed")

import click

from skmeans_node.cli.options import site_option
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.node.settings.setup import create_next_key


@click.command("rekey")
@site_option
def command(folder: SiteFolder) -> None:
    """Make a new key and card for this site. The node switches once the roster holds the card."""
    card = create_next_key(folder)
    click.echo(f"Send the new {folder.card(card.name)} to whoever makes the roster.")
    click.echo("The old key stays in use until the new roster is in place here.")

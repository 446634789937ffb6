import click
from pydantic import ValidationError

from skmeans_node import files
from skmeans_node.cli.options import site_option
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.node.settings.setup import create_site
from skmeans_node.spec.errors import SkmeansError


@click.command("init")
@click.argument("name")
@click.option("--address", metavar="HOST:PORT", help="Where other sites reach this one. Without it, it only dials out.")
@site_option
def command(name: str, address: str | None, folder: SiteFolder) -> None:
    """Make a site: its key, credentials, site.toml and public card."""
    try:
        create_site(folder, name, address)
    except ValidationError as error:
        raise SkmeansError(files.explain(error)) from None
    click.echo(f"Made the site {name} in {folder.path}")
    click.echo(f"Send {folder.card(name).name} to whoever makes the roster. Every other file stays here.")
    click.echo(f"Then add your datasets to {folder.config.name}, and run `skmeans check`.")

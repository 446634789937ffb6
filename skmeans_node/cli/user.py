from pathlib import Path
from typing import get_args

import click

from skmeans_node import files
from skmeans_node.cli.options import site_option
from skmeans_node.node.settings.config import read_config
from skmeans_node.node.settings.folder import ROLES, SiteFolder
from skmeans_node.report import terminal
from skmeans_node.service import users
from skmeans_node.service.credential import Credential
from skmeans_node.service.http import address
from skmeans_node.spec.errors import SkmeansError


@click.group("user")
def command() -> None:
    """Give people credentials of their own, list them, or revoke one."""


@command.command()
@click.argument("name")
@click.option(
    "--role", type=click.Choice(get_args(users.UserRole)), required=True, help="A monitor gets only /metrics."
)
@click.option("--labels", is_flag=True, help="Let them fetch this site's labels with their ids, and the transcript.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE", help="[default: NAME.json]")
@click.option(
    "--no-pin", is_flag=True, help="Trust the system's authorities, so that control_certificate can be renewed."
)
@site_option
def add(name: str, role: users.UserRole, labels: bool, out: Path | None, no_pin: bool, folder: SiteFolder) -> None:
    """Write a new credential for NAME. The node accepts it at once."""
    config, out = read_config(folder), out or Path(f"{name}.json")
    users.require_owner(folder)
    if no_pin and config.control_certificate is None:
        raise click.UsageError("--no-pin needs `control_certificate` in site.toml: no authority knows the node's own")
    if labels and role == "monitor":
        raise click.UsageError("a monitor gets only /metrics, so it takes no --labels")
    url = address.public_url(folder, config)
    certificate = address.pem_of(address.read_certificate(address.certificate_files(folder, config)[0]))
    with users.adding_user(folder, name, role, labels=labels) as token:
        try:
            files.create(out, Credential(token, url, None if no_pin else certificate).to_json().encode())
        except FileExistsError:
            raise SkmeansError(f"{out} exists, and is left alone; name another file with --out") from None
    click.echo(f"{name} is now {'an' if role == 'analyst' else 'a'} {role} of {config.name}, at {url}")
    click.echo(f"Hand over {out} as you would a password, and delete it here: the site keeps only its hash.")
    if config.control_listen is None:
        click.echo(f"It works on this machine only, until `control_listen` is set in {folder.config.name}.")


@command.command("list")
@site_option
def list_users(folder: SiteFolder) -> None:
    """Show who holds a credential."""
    read_config(folder)
    table = terminal.table("name", "role", "labels", "added")
    for user in users.read_users(folder):
        table.add_row(user.name, user.role, "yes" if user.labels else "no", user.added[:10])
    for role in ROLES:
        if folder.credential(role).exists():
            table.add_row(f"whoever has {folder.credential(role).name}", role, "yes", "")
    terminal.show(terminal.console(), table)


@command.command()
@click.argument("name")
@site_option
def remove(name: str, folder: SiteFolder) -> None:
    """Revoke NAME's credential, and sign them out of the console."""
    read_config(folder)
    users.require_owner(folder)
    users.remove_user(folder, name)
    click.echo(f"The credential of {name} is revoked.")

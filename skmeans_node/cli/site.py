"""The commands that work on a site's folder, with or without its node: init, rekey, backup, user and audit."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import click

from skmeans_node import files
from skmeans_node.cli.options import FILE, FILE_OR_FOLDER, site_option
from skmeans_node.crypto.identity import pem_of
from skmeans_node.crypto.roster import Roster
from skmeans_node.crypto.signed import signing_roster
from skmeans_node.node.settings.config import known_rosters, read_config
from skmeans_node.node.settings.folder import ROLES, SiteFolder
from skmeans_node.node.settings.setup import create_next_key, create_site
from skmeans_node.report import terminal
from skmeans_node.service import users
from skmeans_node.service.credential import Credential
from skmeans_node.service.http import address
from skmeans_node.service.http.certificate import certificate_files, read_certificate
from skmeans_node.spec.errors import ProtocolError, SkmeansError

_CHAIN_FIELDS = ("number", "time", "event", "job", "previous", "hash", "certificate")


@click.command("init")
@click.argument("name")
@click.option("--address", metavar="HOST:PORT", help="Where other sites reach this one. Without it, it only dials out.")
@site_option
def init_command(name: str, address: str | None, folder: SiteFolder) -> None:
    """Make a site: its key, credentials, site.toml and public card."""
    with files.explained():
        create_site(folder, name, address)
    click.echo(f"Made the site {name} in {folder.path}")
    click.echo(f"Send {folder.card(name).name} to whoever makes the roster. Every other file stays here.")
    click.echo(f"Then add your datasets to {folder.config.name}, and run `skmeans check`.")


@click.command("rekey")
@site_option
def rekey_command(folder: SiteFolder) -> None:
    """Make a new key and card for this site. The node switches once the roster holds the card."""
    card = create_next_key(folder)
    click.echo(f"Send the new {folder.card(card.name)} to whoever makes the roster.")
    click.echo("The old key stays in use until the new roster is in place here.")


@click.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@site_option
def backup_command(file: Path, folder: SiteFolder) -> None:
    """Write this site's keys, settings and stored state to a tar file. The node may be running."""
    from skmeans_node.node.store.recovery import back_up

    n_files = back_up(folder, file)
    click.echo(
        f"Wrote {file}: {n_files:,} files. It holds the site's keys and labels, so keep it as private as they are."
    )
    click.echo(f"To restore it: stop the node, move state/ away, and run `tar -xpf {file.name}` in the site's folder.")


@click.group("user")
def user_command() -> None:
    """Give people credentials of their own, list them, or revoke one."""


@user_command.command("add")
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
def add_user(name: str, role: users.UserRole, labels: bool, out: Path | None, no_pin: bool, folder: SiteFolder) -> None:
    """Write a new credential for NAME. The node accepts it at once."""
    config, out = read_config(folder), out or Path(f"{name}.json")
    users.require_owner(folder)
    if no_pin and config.control_certificate is None and config.control_url is None:
        raise click.UsageError(
            "--no-pin needs `control_certificate` in site.toml, or the `control_url` of a server in front of the node: "
            "no authority knows the node's own certificate"
        )
    if labels and role == "monitor":
        raise click.UsageError("a monitor gets only /metrics, so it takes no --labels")
    url = address.public_url(folder, config)
    certificate = pem_of(read_certificate(certificate_files(folder, config)[0]))
    with users.adding_user(folder, name, role, labels=labels) as token:
        try:
            files.create(out, Credential(token, url, None if no_pin else certificate).to_json().encode())
        except FileExistsError:
            raise SkmeansError(f"{out} exists, and is left alone; name another file with --out") from None
    click.echo(f"{name} is now {'an' if role == 'analyst' else 'a'} {role} of {config.name}, at {url}")
    click.echo(f"Hand over {out} as you would a password, and delete it here: the site keeps only its hash.")
    if config.control_listen is None:
        click.echo(f"It works on this machine only, until `control_listen` is set in {folder.config.name}.")


@user_command.command("list")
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


@user_command.command("remove")
@click.argument("name")
@site_option
def remove_user(name: str, folder: SiteFolder) -> None:
    """Revoke NAME's credential, and sign them out of the console."""
    read_config(folder)
    users.require_owner(folder)
    users.remove_user(folder, name)
    click.echo(f"The credential of {name} is revoked.")


@click.command("audit")
@click.argument("model", metavar="[MODEL]", required=False, type=FILE_OR_FOLDER)
@click.option(
    "--roster", "roster_file", type=FILE, help="Check MODEL against this roster, not those that the site has used."
)
@click.option("--job", "job_id", metavar="JOB", default="", help="Show only this job's entries.")
@click.option("--by", metavar="PERSON", default="", help="Show only what this person did.")
@click.option("--event", metavar="KIND", default="", help="Show only this kind of entry, such as asked.")
@click.option("--expect", metavar="HASH", help="Fail unless the log still holds the entry with this hash.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each entry.")
@site_option
def audit_command(
    model: Path | None,
    roster_file: Path | None,
    job_id: str,
    by: str,
    event: str,
    expect: str | None,
    as_json: bool,
    folder: SiteFolder,
) -> None:
    """Show and verify this site's audit log, or check that every site signed MODEL."""
    if model is not None:
        rosters = [Roster.load(roster_file)] if roster_file else known_rosters(folder, read_config(folder))
        _check_model(model, rosters)
        return
    from skmeans_node.node.accounts.audit_check import AuditFilter, LogCheck

    read_config(folder)
    console, check, found = terminal.console(), LogCheck(folder), expect is None
    for entry in check.entries():
        found = found or entry["hash"] == expect
        if AuditFilter(job_id, by, event).passes(entry):
            console.print(json.dumps(entry) if as_json else _line(entry))
    if not found:
        raise SkmeansError("the log holds no entry with that hash: its end was cut off, or it was replaced")
    state = f"verifies, but {check.loss}" if check.loss else "is intact"
    click.echo(f"The log {state}: {entry['number']:,} entries, the newest with hash {entry['hash']}", err=as_json)


def _line(entry: dict[str, Any]) -> str:
    facts = {name: value for name, value in entry.items() if name not in _CHAIN_FIELDS and value is not None}
    told = " ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in facts.items())
    return f"{entry['number']:>5}  {entry['time'][:19]}Z  {entry.get('job', ''):<12}  {entry['event']:<9}  {told}"


def _check_model(path: Path, rosters: Sequence[Roster]) -> None:
    from skmeans_node.report.output import model_file, read_model

    model = read_model(path)
    try:
        roster = signing_roster(model_file(path).read_text("utf-8"), rosters)
    except ProtocolError as error:
        raise SkmeansError(f"{path} {error}") from None
    assert model.attestation
    click.echo(f"{path} is signed by every site of its job: {', '.join(model.sites)}")
    click.echo(f"Job {model.attestation.job}, transcript {model.attestation.transcript}")
    click.echo(f"The signers' certificates are those in the roster {roster.fingerprint}")

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from skmeans_node.cli.options import FILE, FILE_OR_FOLDER, site_option
from skmeans_node.crypto.roster import Roster
from skmeans_node.crypto.signed import verify_attestation
from skmeans_node.node.settings.config import read_config
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.node.settings.rosters import known_rosters
from skmeans_node.report import terminal
from skmeans_node.spec.errors import ProtocolError, SkmeansError

_CHAIN_FIELDS = ("number", "time", "event", "job", "previous", "hash", "certificate")


@click.command("audit")
@click.argument("model", metavar="[MODEL]", required=False, type=FILE_OR_FOLDER)
@click.option(
    "--roster", "roster_file", type=FILE, help="Check MODEL against this roster, not those that the site has used."
)
@click.option("--job", "job_id", metavar="JOB", help="Show only this job's entries.")
@click.option("--expect", metavar="HASH", help="Fail unless the log still holds the entry with this hash.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each entry.")
@site_option
def command(
    model: Path | None,
    roster_file: Path | None,
    job_id: str | None,
    expect: str | None,
    as_json: bool,
    folder: SiteFolder,
) -> None:
    """Show and verify this site's audit log, or check that every site signed MODEL."""
    if model is not None:
        rosters = [Roster.load(roster_file)] if roster_file else known_rosters(folder, read_config(folder))
        _check_model(model, rosters)
        return
    from skmeans_node.node.audit_check import LogCheck  # slow to import, and `skmeans --help` loads this file

    read_config(folder)
    console, check, found = terminal.console(), LogCheck(folder), expect is None
    for entry in check.entries():
        found = found or entry["hash"] == expect
        if job_id is None or str(entry.get("job", "")).startswith(job_id):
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
    from skmeans_node.spec.model import model_digest

    model = read_model(path)
    if model.attestation is None:
        raise SkmeansError(f"{path} does not verify: it bears no signatures")
    if model_digest(json.loads(model_file(path).read_bytes())) not in model.attestation.models:
        raise SkmeansError(f"{path} does not verify: it was changed after it was signed")
    causes = []
    for roster in rosters:
        try:
            if not set(model.sites) <= set(roster.names):
                raise ProtocolError(f"it was made by {', '.join(model.sites)}, who are not all in this roster")
            verify_attestation(model.attestation, [roster.card(name) for name in model.sites])
        except ProtocolError as error:
            causes.append(error)
        else:
            click.echo(f"{path} is signed by every site of its job: {', '.join(model.sites)}")
            click.echo(f"Job {model.attestation.job}, transcript {model.attestation.transcript}")
            click.echo(f"The signers' certificates are those in the roster {roster.fingerprint}")
            return
    raise SkmeansError(
        f"{path} does not verify against the roster {rosters[0].fingerprint}: {causes[0]}; "
        "if a key or the roster has changed since, name the roster of that time with --roster FILE"
    )

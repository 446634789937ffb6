"""The commands of a collection: invite, contribute, withdraw, close and erase."""

import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skmeans_node import files
from skmeans_node.cli.options import FILE, FILE_OR_FOLDER, with_client
from skmeans_node.cli.reading import reading_options, take_settings
from skmeans_node.service.client import Client
from skmeans_node.spec import limits

if TYPE_CHECKING:
    from skmeans_node.contributions.invitation import Invitation
    from skmeans_node.tables.table import Table


@click.command("invite")
@click.argument("collection")
@click.option(
    "--count", type=click.IntRange(1, 10 * limits.MAX_COLLECTION_ROWS), default=1, metavar="N", help="[default: 1]"
)
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), required=True, metavar="DIR", help="Where they go."
)
@click.option(
    "--days",
    type=click.FloatRange(0, limits.MAX_INVITATION_DAYS, min_open=True),
    default=limits.INVITATION_DAYS,
    metavar="DAYS",
    help=f"How long they last.  [default: {limits.INVITATION_DAYS:g}]",
)
@click.option("--max-rows", type=click.IntRange(1), metavar="N", help="For each.  [default: the collection's max_rows]")
@with_client
def invite_command(client: Client, collection: str, count: int, out: Path, days: float, max_rows: int | None) -> None:
    """As a holder's steward, write single-use invitations to a collection. Both holders' nodes must be running."""
    files.require_writable(out)
    client.await_node()
    numbered = (re.fullmatch(rf"{re.escape(collection)}-([0-9]+)\.json", path.name) for path in out.glob("*.json"))
    first = 1 + max((int(found[1]) for found in numbered if found), default=0)
    for start in range(0, count, limits.MAX_INVITATIONS_AT_ONCE):
        invited = client.invite(collection, min(limits.MAX_INVITATIONS_AT_ONCE, count - start), days, max_rows)
        out.mkdir(mode=0o700, parents=True, exist_ok=True)
        for number, token in enumerate(invited["tokens"], first + start):
            # Not `files.create`: waiting for the disk after each would take minutes, and a lost one costs nothing.
            with open(out / f"{collection}-{number}.json", "x", opener=_private) as file:
                file.write(json.dumps(invited["invitation"] | {"token": token}) + "\n")
    if count == 1:
        click.echo(f"Wrote 1 invitation to {out}: {collection}-{first}.json")
    else:
        click.echo(f"Wrote {count:,} invitations to {out}: {collection}-{first}.json to {collection}-{number}.json")
    click.echo(
        f"Each can be used once, within {days:g} days. Hand them out as you would passwords, one to a contributor."
    )


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, files.PRIVATE)


@click.command("contribute")
@click.argument("path", metavar="FILE", type=FILE_OR_FOLDER)
@click.option("--invitation", "invitation_file", type=FILE, required=True, help="From the study that invited you.")
@click.option("--dry-run", is_flag=True, help="Show what would be sent and to whom, and send nothing.")
@reading_options(without=("categories", "keep"))
def contribute_command(path: Path, invitation_file: Path, dry_run: bool, **options: Any) -> None:
    """Send the rows of FILE to a collection, as one share for each of its two holders. It needs no site."""
    # Slow to import, and `skmeans --help` loads this file.
    from skmeans_node.service import contributing
    from skmeans_node.tables.load import load_table

    invitation = contributing.read_invitation(invitation_file)
    table = load_table(contributing.source_under(invitation, take_settings(options)[0] | {"path": str(path)}), Path())
    words = contributing.words_for(invitation, table)
    _show(invitation, table, len(words))
    if dry_run:
        click.echo("Nothing was sent.")
        return
    receipt = contributing.send(invitation, words)
    click.echo(f"Both holders have stored their shares. Receipt {receipt.number}, {receipt.time[:19]}Z")
    click.echo(
        f"Keep {path.name}: once the model is published, `skmeans predict model.json {path.name}` labels its rows."
    )


def _show(invitation: "Invitation", table: "Table", n_rows: int) -> None:
    from skmeans_node.contributions.invitation import certificate_fingerprint
    from skmeans_node.features.columns import Layout
    from skmeans_node.report import terminal

    console, terms, layout = terminal.console(), invitation.terms, Layout(invitation.terms.inputs)
    noun = "rows" if n_rows > 1 else "row"
    console.print(f"{n_rows:,} {noun} for the collection {terms.name}, with only these columns:\n", style="bold")
    features, by_index = layout.features_in(table.columns), {each.index: each for each in table.columns}
    read = [by_index[features[block[0]].index] for block in layout.blocks]
    columns = terminal.table("column", "allowed", "rounded to", "values", numbers_from=2)
    for column, allowed, ruler, own in zip(terms.inputs, terms.allowed, terms.rulers, read, strict=True):
        columns.add_row(
            column.name, allowed, "" if column.levels else f"{float(ruler.unit):g}", f"{table.n_rows - own.n_missing:,}"
        )
    terminal.show(console, columns)
    for note in table.notes:
        console.print(f"The file: {note}")
    notes = [*table.cautions, *(caution.text for column in read for caution in column.cautions())]
    if n_blank := table.n_rows - n_rows:
        notes.append(f"{n_blank:,} row(s) have no value in these columns, and are left out")
    for note in notes:
        console.print(f"Note: {note}", style="yellow")

    console.print()
    holders = terminal.table("one share goes to", "at", "whose certificate is")
    for name, address in zip(terms.holders, invitation.addresses, strict=True):
        holders.add_row(name, address.url, certificate_fingerprint(address.certificate))
    terminal.show(console, holders)
    console.print(
        "Each learns that this invitation was used, from where, and for how many rows. Neither can read a value alone. "
        "The two together could read every row, and so could either of them with a third site that both let help as a "
        f"dealer. The rows are clustered only among those of at least {terms.min_contributors:,} contributors. "
        "Until the collection closes, `skmeans withdraw` takes them back, so keep the invitation.\n"
    )


@click.command("withdraw")
@click.argument("collection", required=False)
@click.option("--invitation", "invitation_file", type=FILE, help="The one that the contribution was sent with.")
@click.option("--receipt", metavar="NUMBER", help="For a steward, in place of the invitation.")
@with_client
def withdraw_command(client: Client, collection: str | None, invitation_file: Path | None, receipt: str | None) -> None:
    """Take a contribution back, until its collection closes.

    A contributor gives only the invitation, and needs no site. A steward who does it for them names COLLECTION too.
    """
    from skmeans_node.service import contributing  # slow to import

    if (invitation_file is None) == (receipt is None) or (receipt and not collection):
        raise click.UsageError("give --invitation FILE or, as a steward, COLLECTION --receipt NUMBER")
    if receipt and not re.fullmatch("[0-9a-fA-F]{32}", receipt):
        raise click.UsageError("a receipt has 32 characters, which are digits and the letters a to f")
    invitation = contributing.read_invitation(invitation_file) if invitation_file else None
    if collection is None:
        assert invitation is not None
        click.echo("\n".join(contributing.withdraw(invitation)))
        return
    withdrawn = client.withdraw(collection, invitation.token if invitation else None, receipt)
    click.echo("The contribution is withdrawn, and no job can use it. Its share is deleted here.")
    other = withdrawn["other_holder"]
    click.echo(
        f"{other} has deleted its own."
        if withdrawn["is_deleted_there"]
        else contributing.not_yet_at(other, "this site")
    )
    click.echo(contributing.BACKUPS_REMAIN)


@click.command("close")
@click.argument("collection")
@click.option(
    "--without-lost", type=click.IntRange(0), default=0, metavar="N", help="Agree to go without N lost contributions."
)
@with_client
def close_command(client: Client, collection: str, without_lost: int) -> None:
    """As a holder's steward, freeze a collection at both holders. It cannot be opened again."""
    closed = client.close_collection(collection, without_lost)
    click.echo(f"{collection} is closed, with {closed['rows']:,} rows from {closed['contributors']:,} contributors.")
    if closed["lost"]:
        click.echo(
            f"{closed['lost']:,} more had a receipt, and were lost. They are not in it, and their halves are deleted."
        )
    if closed["incomplete"]:
        click.echo(
            f"{closed['incomplete']:,} more had reached this holder only, with no sign of a receipt. They are deleted."
        )
    click.echo(f"Back up both holders now. To cluster it: skmeans run {collection} -k K --mode sealed")


@click.command("erase")
@click.argument("collection")
@click.confirmation_option(prompt="No job can use the collection afterwards. Destroy this site's shares of it?")
@with_client
def erase_command(client: Client, collection: str) -> None:
    """As a holder's steward, destroy this site's shares of a collection."""
    click.echo(f"This site's shares of {collection} are destroyed, those of {client.erase(collection):,} contributors.")
    click.echo(
        "Its earlier backups still hold them, and so does any state/damaged-* folder: destroy those too. The other "
        "holder keeps its shares until its steward erases them. Results of earlier jobs stay, until `skmeans delete`."
    )

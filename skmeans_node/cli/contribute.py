from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skmeans_node.cli.options import FILE, FILE_OR_FOLDER
from skmeans_node.cli.reading import reading_options, take_settings

if TYPE_CHECKING:
    from skmeans_node.contributions.invitation import Invitation
    from skmeans_node.tables.table import Table


@click.command("contribute")
@click.argument("path", metavar="FILE", type=FILE_OR_FOLDER)
@click.option("--invitation", "invitation_file", type=FILE, required=True, help="From the study that invited you.")
@click.option("--dry-run", is_flag=True, help="Show what would be sent and to whom, and send nothing.")
@reading_options(without=("categories", "keep"))
def command(path: Path, invitation_file: Path, dry_run: bool, **options: Any) -> None:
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
    console.print(
        f"{n_rows:,} row{'s' * (n_rows > 1)} for the collection {terms.name}, with only these columns:\n", style="bold"
    )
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
    notes = [*table.cautions, *(text for column in read for text in column.cautions())]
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
        f"dealer. The rows are clustered only among those of at least {terms.min_contributors:,} contributors, and "
        "cannot be taken back.\n"
    )

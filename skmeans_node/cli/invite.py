import json
import os
import re
from pathlib import Path

import click

from skmeans_node import files
from skmeans_node.cli.options import with_client
from skmeans_node.service.client import Client
from skmeans_node.spec import limits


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
def command(client: Client, collection: str, count: int, out: Path, days: float, max_rows: int | None) -> None:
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
    names = f"{collection}-{first}.json" + f" to {collection}-{first + count - 1}.json" * (count > 1)
    click.echo(f"Wrote {count:,} invitation{'s' * (count > 1)} to {out}: {names}")
    click.echo(
        f"Each can be used once, within {days:g} days. Hand them out as you would passwords, one to a contributor."
    )


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, files.PRIVATE)

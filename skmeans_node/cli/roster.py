from pathlib import Path

import click
from pydantic import ValidationError

from skmeans_node import files
from skmeans_node.cli.options import FILE
from skmeans_node.crypto.roster import Card, Roster, Route
from skmeans_node.spec.errors import SkmeansError


@click.command("roster")
@click.argument("cards", metavar="CARD...", nargs=-1, required=True, type=FILE)
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The roster to write.")
@click.option(
    "--route",
    type=click.Choice(["ring", "star"]),
    default="ring",
    show_default=True,
    help="How sums travel. `star` takes one hop through the first site, and suits many or distant sites.",
)
def command(cards: tuple[Path, ...], out: Path, route: Route) -> None:
    """Make the roster from the sites' cards, in ring order. The first site coordinates."""
    try:
        roster = Roster(route=route, sites=[Card.load(card) for card in cards])
    except ValidationError as error:
        raise SkmeansError(files.explain(error)) from None
    if out.exists() and out.stat().st_size and not _is_roster(out):
        raise SkmeansError(f"{out} exists and is not a roster, so it is left alone; name another file")
    files.require_writable(out.parent)
    out.parent.mkdir(parents=True, exist_ok=True)
    roster.save(out)
    click.echo(f"Wrote {out}: {', '.join(roster.names)}; {roster.p1} coordinates.")
    click.echo(f"Fingerprint: {roster.fingerprint}")
    click.echo("Give every site a copy, and compare by phone the fingerprint that `skmeans check` shows there.")
    for notice in filter(None, (card.expiry_notice() for card in roster.sites)):
        click.echo(f"Notice: {notice}")


def _is_roster(path: Path) -> bool:
    try:
        return "sites" in files.read_toml(path)
    except SkmeansError:
        return False

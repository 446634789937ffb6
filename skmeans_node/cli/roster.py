"""`skmeans roster`: making the roster from the sites' cards, or changing an earlier one."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import click

from skmeans_node import files
from skmeans_node.cli.options import FILE, comma_list
from skmeans_node.crypto.overlap import exposure
from skmeans_node.crypto.roster import Card, Roster, Route
from skmeans_node.spec.errors import SkmeansError


@click.command("roster")
@click.argument("paths", metavar="[ROSTER] CARD...", nargs=-1, required=True, type=FILE)
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The roster to write.")
@click.option(
    "--route",
    type=click.Choice(["ring", "star"]),
    help="How sums travel. `star` takes one hop through the first site, and suits many or distant sites.  "
    "[default: ring]",
)
@click.option(
    "--cohort",
    "cohorts",
    metavar="NAME=A,B,C",
    multiple=True,
    help="Sites that run jobs among themselves; the first coordinates. `NAME=` drops a cohort of ROSTER.",
)
@click.option(
    "--exposed", metavar="A,B", help="Sites that accept that the cohorts show their totals, alone or in pairs."
)
@click.option("--remove", "removed", metavar="SITE", multiple=True, help="Leave out this site of ROSTER.")
def roster_command(
    paths: Sequence[Path],
    out: Path,
    route: Route | None,
    cohorts: Sequence[str],
    exposed: str | None,
    removed: Sequence[str],
) -> None:
    """Make the roster from the sites' cards, in ring order. The first site coordinates.

    Name an earlier roster first to change it: a new card adds its site, or replaces that site's old card.
    """
    base = Roster.load(paths[0]) if _is_roster(paths[0]) else None
    added = [Card.load(path) for path in (paths[1:] if base else paths)]
    cards = _merged(base.sites if base else [], added, removed)
    still_exposed = [name for name in base.exposed if name not in removed] if base else []
    with files.explained():
        roster = Roster(
            route=route or (base.route if base else "ring"),
            cohorts=_with_cohorts(base.cohorts if base else {}, cohorts),
            exposed=still_exposed if exposed is None else comma_list(exposed),
            sites=cards,
        )
    if out.exists() and out.stat().st_size and not _is_roster(out):
        raise SkmeansError(f"{out} exists and is not a roster, so it is left alone; name another file")
    files.require_writable(out.parent)
    out.parent.mkdir(parents=True, exist_ok=True)
    replaced = _set_aside(out, roster)
    roster.save(out)
    click.echo(f"Wrote {out}: {describe_roster(roster)}.")
    click.echo(f"Fingerprint: {roster.fingerprint}")
    click.echo("Give every site a copy, and compare by phone the fingerprint that `skmeans check` shows there.")
    for notice in filter(None, [*roster.expiry_notices(), _overlap_notice(base or replaced, roster)]):
        click.echo(f"Notice: {notice}")


def describe_roster(roster: Roster) -> str:
    if not roster.cohorts:
        return f"{', '.join(roster.names)}; {roster.names[0]} coordinates"
    cohorts = (f"{name} ({', '.join(sites)}; {sites[0]} coordinates)" for name, sites in roster.cohorts.items())
    noun = "cohorts" if len(roster.cohorts) > 1 else "cohort"
    return f"{', '.join(roster.names)}, in the {noun} {', '.join(cohorts)}"


def _merged(earlier: Sequence[Card], added: Sequence[Card], removed: Sequence[str]) -> list[Card]:
    names, replacing = {card.name for card in earlier}, {card.name: card for card in added}
    if unknown := [name for name in removed if name not in names]:
        raise SkmeansError(f"--remove names {unknown[0]}, which is not in the earlier roster; name that roster first")
    if len(replacing) < len(added):
        return list(added)  # the roster's own check names the two
    cards = [*(replacing.get(card.name, card) for card in earlier), *(card for card in added if card.name not in names)]
    return [card for card in cards if card.name not in removed]


def _with_cohorts(earlier: dict[str, list[str]], given: Sequence[str]) -> dict[str, list[str]]:
    changes: dict[str, list[str]] = {}
    for text in given:
        name, equals, sites = text.partition("=")
        if not equals or not (sites.strip() or name in earlier):
            raise SkmeansError(f"write a cohort as --cohort NAME=SITE,SITE,SITE, not as {text!r}")
        if name in changes:
            raise SkmeansError(f"the cohort {name} is given twice")
        changes[name] = comma_list(sites)
    return {name: sites for name, sites in (earlier | changes).items() if sites}


def _set_aside(out: Path, roster: Roster) -> Roster | None:
    """Keep the roster that `out` holds, which is needed to verify the models that were signed under it."""
    try:
        earlier = Roster.load(out)
    except SkmeansError:  # there is none, or none that a node could have used
        return None
    if earlier.fingerprint != roster.fingerprint:
        copy = out.with_name(f"{out.stem}.{earlier.fingerprint.replace(' ', '')[:8]}{out.suffix}")
        shutil.copyfile(out, copy)
        click.echo(f"Kept the earlier roster as {copy}.")
    return earlier


def _overlap_notice(earlier: Roster | None, roster: Roster) -> str | None:
    if earlier is None or earlier.groups == roster.groups:
        return None
    cohorts = {
        f"the {age} {name or 'roster'}": sites
        for age, each in (("old", earlier), ("new", roster))
        for name, sites in each.groups.items()
    }
    if (shown := exposure(cohorts, roster.exposed)) is None:
        return None
    return (
        f"jobs before and after this change together give away the totals of {' and '.join(shown.sites)}, since "
        f"{shown}. Those stewards should accept that, or offer only datasets that no job has used yet"
    )


def _is_roster(path: Path) -> bool:
    try:
        return "sites" in files.read_toml(path)
    except SkmeansError:
        return False

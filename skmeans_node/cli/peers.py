"""The part of `skmeans check` that looks at the roster and asks the other sites. This site's node need not run."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from rich.console import Console

from skmeans_node.cli.datasets import print_differences
from skmeans_node.cli.roster import describe_roster
from skmeans_node.crypto.roster import Card
from skmeans_node.methods.offers import DatasetOffer
from skmeans_node.net import tls
from skmeans_node.net.dial import Hello, Mismatch, Unreachable, dial
from skmeans_node.node.catalogue import catalogue
from skmeans_node.node.messages import SiteOffers
from skmeans_node.node.settings.config import Membership, SiteConfig, read_membership
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.views import Catalogue
from skmeans_node.spec.wire import decode

BySite = dict[str, list[DatasetOffer]]


def check_peers(console: Console, folder: SiteFolder, config: SiteConfig, own: Sequence[DatasetOffer]) -> list[str]:
    membership = read_membership(folder, config)
    roster = membership.roster
    console.print(f"Roster: {describe_roster(roster)}", style="bold")
    console.print(f"Fingerprint: {roster.fingerprint}")
    notices = [card.expiry_notice() for card in roster.sites]
    for name, dataset in config.offered.items():
        for unknown in set(dataset.submitters or ()) - set(roster.names):
            notices.append(f"{name} lets {unknown} submit, which is not in the roster")
        for unknown in set(dataset.role_holders) - {"*", *roster.names}:
            notices.append(f"{name} accepts the role holder {unknown}, not in the roster")
        if config.name in roster.exposed and dataset.min_sites > 2 and not dataset.dealer:
            notices.append(f"the roster lists this site as exposed, so {name} needs min_sites = 2 except under dp")
    for notice in filter(None, notices):
        console.print(f"Notice: {notice}", style="yellow")

    names = roster.names if config.name in roster.coordinators else roster.dialled_by(config.name)
    cards = [card for card in map(roster.card, names) if card.address is not None and card.name != config.name]
    offers: BySite = {}

    async def probe_all() -> list[str | None]:
        return await asyncio.gather(*(_probe(console, membership, card, offers) for card in cards))

    problems = list(filter(None, asyncio.run(probe_all())))
    partners = {site for sites in roster.groups.values() if config.name in sites for site in sites}
    heard = {site: each for site, each in offers.items() if site in partners} | {config.name: list(own)}
    if unheard := [site for site in roster.names if site in partners and site not in heard]:
        console.print(f"Not compared with this site's datasets, for lack of an answer: {', '.join(unheard)}")
    return problems + _compare(console, config.name, catalogue(config.name, roster, heard))


async def _probe(console: Console, own: Membership, card: Card, offers: BySite) -> str | None:
    context = tls.client_context(own.key_file, card.certificate)
    try:
        link, theirs = await dial(card, context, Hello(roster=own.roster.outline, probe=True))
    except Mismatch as error:
        console.print(f"Link to {card.name}: refused", style="yellow")
        return f"no link to {card.name} at {error}; compare the rosters' fingerprints, and give both sites the newest"
    except Unreachable as error:
        console.print(f"Link to {card.name}: not reached at {error}", style="yellow")
        return None
    console.print(f"Link to {card.name}: up")

    def hear(data: bytes) -> None:
        with suppress(ProtocolError):
            answer = decode(data, SiteOffers)
            offers[answer.site] = answer.datasets

    link.open(hear, lambda: None)
    with suppress(TimeoutError):
        await asyncio.wait_for(link.closed.wait(), limits.HANDSHAKE_SECONDS)
    link.close()
    return own.roster.outline.difference(theirs.roster, own.name, card.name)


def _compare(console: Console, own: str, found: Catalogue) -> list[str]:
    """A column that only some sites offer is no fault: a job can name the others, or be split by columns."""
    problems = []
    for dataset in found["datasets"]:
        if own not in [offer["site"] for offer in dataset["sites"]]:
            continue
        print_differences(console, dataset)
        for each in dataset["differences"]:
            if each["what"] == "offered":
                console.print(f"Notice: a job on {dataset['name']} must leave out '{each['column']}', with --columns")
            elif own in each["by_site"]:
                cause = f"the sites differ in the {each['what']} of '{each['column']}' in {dataset['name']}"
                problems.append(f"{cause}, so a job that uses it would fail; agree on one with their stewards")
    return problems

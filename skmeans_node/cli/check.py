"""`skmeans check`: a site's settings, tables and links. Its node need not run."""

import asyncio
import datetime
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from skmeans_node import files
from skmeans_node.cli.options import FILE_OR_FOLDER, site_option
from skmeans_node.cli.reading import reading_options, take_settings
from skmeans_node.cli.roster import describe_roster
from skmeans_node.cli.status import print_differences
from skmeans_node.crypto.roster import Card
from skmeans_node.methods.offers import DatasetOffer
from skmeans_node.methods.registry import methods_allowed
from skmeans_node.net.dial import Blocked, Hello, Mismatch, Unreachable, dial
from skmeans_node.net.link import client_context
from skmeans_node.net.proxy import WebProxy
from skmeans_node.node.peers.messages import SiteOffers
from skmeans_node.node.peers.offers import catalogue, offer_of
from skmeans_node.node.settings.config import Dataset, Membership, SiteConfig, read_config, read_membership, read_roster
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.report import terminal
from skmeans_node.service.http.certificate import certificate_files, expiry_notice, read_certificate, tls_context
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError, SkmeansError
from skmeans_node.spec.views import Catalogue
from skmeans_node.spec.wire import decode
from skmeans_node.tables.column import Column, suspects_error
from skmeans_node.tables.source import TableSource

BySite = dict[str, list[DatasetOffer]]


@click.command("check")
@site_option
@click.option("--suggest", metavar="FILE", type=FILE_OR_FOLDER, help="Print a dataset's block for site.toml instead.")
@reading_options()
def check_command(folder: SiteFolder, suggest: Path | None, **options: Any) -> None:
    """Check this site's settings, data and links, before any job.

    It fails on what this site must mend, and on rosters, levels, units or bounds that differ between sites.
    A site that is not up yet is only reported.
    The options for reading a file go with --suggest.
    """
    settings = take_settings(options)[0]
    if suggest is not None:
        click.echo(_suggestion(settings | {"path": str(suggest.absolute())}), nl=False)
        return
    if settings:
        raise click.UsageError("reading options go with --suggest; the site's datasets are read as site.toml says")
    console, config = terminal.console(), read_config(folder)
    console.print(f"Site {config.name}, in {folder.path}\n", style="bold")
    problems: list[str] = []

    def attempt(check: Callable[..., list[str]], *arguments: object) -> None:
        try:
            problems.extend(check(console, folder, *arguments))
        except SkmeansError as error:
            problems.append(str(error))

    tables: dict[str, Sequence[Column]] = {}
    for name in config.collections:
        attempt(_check_collection, name, config)
    for name, dataset in config.offered.items():
        if dataset.has_table or dataset.dealer:
            attempt(_check_dataset, name, dataset, tables)
    if not config.offered:
        console.print("No dataset is offered yet: add one to site.toml.\n", style="yellow")
    attempt(_check_control_certificate, config)
    offers = [offer_of(name, each, config.name, tables.get(name)) for name, each in config.offered.items()]
    attempt(check_peers, config, offers)
    if problems:
        raise SkmeansError("\n       ".join(problems))
    console.print("This site is in order.")


def _check_control_certificate(console: Console, folder: SiteFolder, config: SiteConfig) -> list[str]:
    if config.control_certificate is not None:
        paths = certificate_files(folder, config)
        certificate = read_certificate(paths[0])
        tls_context(*paths)
        if notice := expiry_notice(certificate, is_own=False):
            if certificate.not_valid_after_utc < datetime.datetime.now(datetime.UTC):
                return [notice]
            console.print(f"Notice: {notice}", style="yellow")
    return []


def _suggestion(settings: dict[str, Any]) -> str:
    from skmeans_node.tables.suggestion import suggest  # slow to import

    with files.explained():
        return suggest(TableSource.model_validate(settings))


def _check_collection(console: Console, folder: SiteFolder, name: str, config: SiteConfig) -> list[str]:
    from skmeans_node.contributions.invitation import certificate_fingerprint

    terms, roster = config.collections[name].terms(name), read_roster(folder, config)
    console.print(
        f"Collection {name}: at least {terms.min_contributors:,} contributors, of up to {terms.max_rows:,} rows each",
        style="bold",
    )
    console.print(f"Columns: {'; '.join(terms.columns_in_words())}")
    if absent := set(terms.holders) - set(roster.names):
        return [f"{absent.pop()} is to hold {name}, and is not in the roster"]
    for holder in terms.holders:
        console.print(
            f"Holder {holder}, with the certificate {certificate_fingerprint(roster.card(holder).certificate)}"
        )
    if config.upload_listen is None:
        console.print("Notice: nobody can contribute until site.toml sets `upload_listen`", style="yellow")
    console.print()
    return []


def _check_dataset(
    console: Console, folder: SiteFolder, name: str, dataset: Dataset, tables: dict[str, Sequence[Column]]
) -> list[str]:
    if dataset.dealer:
        console.print(f"Dataset {name}: no data; this site only deals in sealed jobs\n", style="bold")
        return []
    from skmeans_node.node.rows import open_rows  # slow to import, and `skmeans --help` loads this file

    with terminal.console(stderr=True).status(Text(f"reading {name}")) as line:
        rows = open_rows(folder, name, dataset, lambda n_rows: line.update(Text(f"reading {name}: {n_rows:,} rows")))
    rows.close()
    tables[name] = rows.columns
    console.print(f"Dataset {name}: {rows.n_rows:,} rows; privacy {', '.join(dataset.privacy)}", style="bold")
    for note in (*rows.notes, *rows.cautions):
        console.print(note)
    table = terminal.table("column", "read as", "unit", "missing", numbers_from=3)
    if rows.id_name is not None:
        table.add_row(rows.id_name, "ids, as text; never clustered on", "", "")
    for column in rows.columns:
        reading = column.reading
        if not (column.is_measurement or column.is_text):
            reading = f"{column.no_quantity or 'ids'}; clustered on only if a job names the column"
        if column.factor != 1:
            reading += f", multiplied by {column.factor:g}"
        title = f"{column.name} ({column.label})" if column.label else column.name
        table.add_row(title, reading, column.unit or "", "" if column.is_text else f"{column.n_missing:,}")
    terminal.show(console, table)
    for caution in (caution.text for column in rows.columns for caution in column.cautions()):
        console.print(f"Notice: {caution}", style="yellow")
    needed = [column for column in rows.columns if dataset.columns is not None or not column.is_text]
    suspects = {column.name: column.suspect(for_labels=False) for column in needed}
    problems = [str(problem) for column in needed if not suspects[column.name] and (problem := column.job_problem)]
    if asked := [suspect for column in needed if column.is_measurement and (suspect := suspects[column.name])]:
        problems.append(str(suspects_error(asked)))
    facts = dataset.dask is not None, rows.n_rows, rows.columns, dataset.columns is not None
    problems += dict.fromkeys(
        each for method in methods_allowed(dataset) for each in method.problems(name, dataset, *facts)
    )
    return problems


def check_peers(console: Console, folder: SiteFolder, config: SiteConfig, own: Sequence[DatasetOffer]) -> list[str]:
    membership = read_membership(folder, config)
    roster = membership.roster
    console.print(f"Roster: {describe_roster(roster)}", style="bold")
    console.print(f"Fingerprint: {roster.fingerprint}")
    notices = roster.expiry_notices()
    if config.proxy and WebProxy.named(config.proxy).login and folder.config.stat().st_mode & stat.S_IROTH:
        notices.append("every user of this machine can read the proxy's password in site.toml; run `chmod o-r` on it")
    for name, dataset in config.offered.items():
        for unknown in set(dataset.submitters or ()) - set(roster.names):
            notices.append(f"{name} lets {unknown} submit, which is not in the roster")
        for unknown in set(dataset.role_holders) - {"*", *roster.names}:
            notices.append(f"{name} accepts the role holder {unknown}, not in the roster")
        if config.name in roster.exposed and dataset.min_sites > 2 and not dataset.dealer:
            notices.append(f"the roster lists this site as exposed, so {name} needs min_sites = 2 except under dp")
    for notice in notices:
        console.print(f"Notice: {notice}", style="yellow")

    names = roster.names if config.name in roster.coordinators else roster.dialled_by(config.name)
    cards = [card for card in map(roster.card, names) if card.address is not None and card.name != config.name]
    offers: BySite = {}

    async def probe_all() -> list[str | None]:
        return await asyncio.gather(*(_probe(console, membership, card, config.proxy, offers) for card in cards))

    problems = list(filter(None, asyncio.run(probe_all())))
    partners = roster.partners_of(config.name)
    heard = {site: each for site, each in offers.items() if site in partners} | {config.name: list(own)}
    if unheard := [site for site in roster.names if site in partners and site not in heard]:
        console.print(f"Not compared with this site's datasets, for lack of an answer: {', '.join(unheard)}")
    return problems + _compare(console, config.name, catalogue(config.name, roster, heard))


async def _probe(console: Console, own: Membership, card: Card, proxy_url: str | None, offers: BySite) -> str | None:
    context = client_context(own.key_file, card.certificate)
    try:
        link, theirs = await dial(card, context, Hello(roster=own.roster.outline, probe=True), proxy_url)
    except Blocked as error:
        console.print(f"Link to {card.name}: blocked at {error}", style="yellow")
        is_needed = card.name in own.roster.coordinators  # a coordinator relays for the others
        return f"no link to {card.name} at {error}" if is_needed else None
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

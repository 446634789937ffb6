import json

import click
from rich.console import Console

from skmeans_node.cli.options import with_client
from skmeans_node.report import terminal
from skmeans_node.report.views import offered_columns
from skmeans_node.service.client import Client
from skmeans_node.spec.views import OfferedDataset, UsableView

_MOST_SIDE_BY_SIDE = 8  # sites; with more, each gets a line


@click.command("datasets")
@click.argument("name", metavar="[DATASET]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@with_client
def command(client: Client, name: str | None, as_json: bool) -> None:
    """Show the datasets and columns that each site offers, and what a job could use. It costs no allowance."""
    found = client.datasets()
    found["datasets"] = [dataset for dataset in found["datasets"] if name in (None, dataset["name"])]
    if name is not None and not found["datasets"]:
        raise click.ClickException(f"no site that answered offers '{name}'; `skmeans datasets` lists what they do")
    if as_json:
        click.echo(json.dumps(found, indent=1))
        return
    console = terminal.console()
    for dataset in found["datasets"]:
        _print_dataset(console, dataset)
    if not found["datasets"]:
        console.print("No site offers a dataset yet.")
    if found["unheard"]:
        console.print(
            f"No answer from {', '.join(found['unheard'])}; `skmeans status` shows the links.", style="yellow"
        )


def _print_dataset(console: Console, dataset: OfferedDataset) -> None:
    console.print(f"Dataset {dataset['name']}", style="bold")
    sites = terminal.table("site", "privacy", "modes", "approval", "columns")
    for offer in dataset["sites"]:
        rules = ["", ""] if offer["dealer"] else [", ".join(offer["privacy"]), ", ".join(offer["modes"])]
        sites.add_row(offer["site"], *rules, offer["approval"], offered_columns(offer))
    terminal.show(console, sites)
    print_differences(console, dataset)
    for usable in dataset["cohorts"]:
        _print_usable(console, usable)
    console.print()


def print_differences(console: Console, dataset: OfferedDataset) -> None:
    if not dataset["differences"]:
        return
    console.print(f"Where the sites differ on {dataset['name']}:", style="yellow")
    sites = [offer["site"] for offer in dataset["sites"] if not offer["dealer"]]
    is_wide = len(sites) <= _MOST_SIDE_BY_SIDE
    table = terminal.table("column", "differs in", *(sites if is_wide else ["site", "has"]))
    for each in dataset["differences"]:
        what = "being offered" if each["what"] == "offered" else each["what"]
        for cells in (
            [[each["by_site"].get(site, "") for site in sites]] if is_wide else map(list, each["by_site"].items())
        ):
            table.add_row(each["column"], what, *cells)
    terminal.show(console, table)


def _print_usable(console: Console, usable: UsableView) -> None:
    job = "A job" + (f" of the cohort {usable['cohort']}" if usable["cohort"] else "")
    if usable["privacy"]:
        columns = ", ".join(usable["columns"]) or "no column that is known here"
        console.print(f"{job} can use {columns}; privacy {', '.join(usable['privacy'])}.")
        if usable["dp_columns"]:
            console.print(f"  With bounds that agree, for privacy dp: {', '.join(usable['dp_columns'])}.")
        if usable["filters"]:
            console.print(f"  --where may name {', '.join(usable['filters'])}.")
    else:
        console.print(f"{job} cannot run.")
    for problem in usable["problems"]:
        console.print(f"  Note: {problem}.")

"""The commands that show what a running node knows: status and datasets."""

import json
import time
from functools import partial

import click
from rich.console import Console

from skmeans_node.cli.options import with_client
from skmeans_node.report import terminal
from skmeans_node.report.views import decisions_on, describe, how_to_confirm, offered_columns, submitter_of
from skmeans_node.service.client import Client
from skmeans_node.service.costs import budget_standing, cost_in_words
from skmeans_node.spec.views import (
    OPEN_STATES,
    ColumnsView,
    CostView,
    JobView,
    OfferedDataset,
    SiteView,
    Status,
    UsableView,
)

_WATCH_SECONDS = 1.0
_MOST_SIDE_BY_SIDE = 8  # sites; with more, each gets a line


@click.command("status")
@click.argument("job_id", metavar="[JOB]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON; with --watch, one line a second.")
@click.option("--watch", is_flag=True, help="Refresh every second, until Ctrl-C or the end of JOB.")
@with_client
def status_command(client: Client, job_id: str | None, as_json: bool, watch: bool) -> None:
    """Show the sites, links and jobs, or one job."""
    console = terminal.console()
    try:
        while True:
            shown: Status | JobView = client.status() if job_id is None else client.job(job_id)
            if as_json:
                click.echo(json.dumps(shown, indent=None if watch else 1))
            else:
                show = _print_status if job_id is None else partial(_print_job, cost=client.cost(job_id))
                with console:  # one write, so that the screen does not flicker
                    if watch:
                        console.clear()
                    show(console, shown)  # type: ignore[arg-type]
            if not watch or shown.get("state", "running") not in OPEN_STATES:
                return
            time.sleep(_WATCH_SECONDS)
    except KeyboardInterrupt:
        return


def _print_status(console: Console, status: Status) -> None:
    is_plain = status["cohorts"][0]["name"] is None
    coordinator = f"{status['coordinator']} coordinates; " if is_plain else ""
    console.print(f"Site {status['site']}; {coordinator}route {status['route']}", style="bold")
    console.print(f"Roster {status['roster']}\n")
    for cohort in status["cohorts"]:
        if not is_plain:
            console.print(f"Cohort {cohort['name']}; {cohort['coordinator']} coordinates", style="bold")
        _print_sites(console, cohort["sites"])
    in_cohorts = {site["name"] for cohort in status["cohorts"] for site in cohort["sites"]}
    if others := [site for site in status["sites"] if site["name"] not in in_cohorts]:
        console.print("In no cohort", style="bold")
        _print_sites(console, others)

    if status["datasets"]:
        datasets = terminal.table("dataset", "jobs used")
        for dataset in status["datasets"]:
            datasets.add_row(dataset["name"], f"{dataset['jobs_used']} of {dataset['max_jobs']}")
        terminal.show(console, datasets)

    if held := {each["name"]: each["collection"] for each in status["datasets"] if each["collection"]}:
        table = terminal.table("collection", "holders", "state", "contributors", "needed", numbers_from=3)
        for name, each in held.items():
            counts = f"{each['contributors']:,}", f"{each['min_contributors']:,}"
            table.add_row(name, " and ".join(each["holders"]), each["state"], *counts)
        terminal.show(console, table)

    for dataset in status["datasets"]:
        if dataset["budget"]:
            console.print(f"{dataset['name']}: {' '.join(budget_standing(dataset['budget']))}\n")

    if status["jobs"]:
        jobs = terminal.table("job", "dataset", "k", "privacy", "from", "state", "")
        jobs.columns[0].no_wrap = True
        for job in status["jobs"]:
            remark = describe(job) or ("see its warnings" if job["warnings"] else "")
            k = "describe" if job["options"].get("describe") else "apply" if job["options"].get("apply") else job["k"]
            jobs.add_row(job["id"], job["dataset"], k, job["privacy"], submitter_of(job), job["state"], remark)
        terminal.show(console, jobs)
    else:
        console.print("No jobs yet.")
    for notice in status["notices"]:
        console.print(f"Notice: {notice}", style="yellow")


def _print_sites(console: Console, sites: list[SiteView]) -> None:
    table = terminal.table("site", "address", "link", "next hop", "")
    for site in sites:
        how = "direct" if site["hop"] == "direct" else f"relayed through {sites[0]['name']}"
        hop = f"{site['successor']}, {how}" if site["hop"] else ""
        table.add_row(site["name"], site["address"] or "dials out", site["state"], hop, site["problem"])
    terminal.show(console, table)


def _quoted(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)


def _print_columns(console: Console, columns: ColumnsView) -> None:
    if columns["used"] is None:
        but = f" but the id '{columns['id']}'" if columns["id"] else ""
        used = f"every numeric or categorical column{but}, since neither the job nor site.toml lists any"
    else:
        used = _quoted(columns["used"]) or "none"
    console.print(f"Columns that it would use here: {used}")
    if columns["not_offered"]:
        console.print(f"Not offered here, so another site must hold them: {_quoted(columns['not_offered'])}")


def _print_job(console: Console, job: JobView, cost: CostView) -> None:
    console.print(f"Job {job['id']}: {job['state']}", style="bold")
    console.print(
        f"{submitter_of(job)} asked at {job['created']}" + (f"; it ended at {job['ended']}" if job["ended"] else "")
    )
    console.print(f"dataset {job['dataset']}, k {job['k']}, privacy {job['privacy']}, mode {job['mode']}")
    console.print(f"{'cohort ' + job['cohort'] + ': ' if job['cohort'] else 'sites '}{', '.join(job['sites'])}")
    given = {name: value for name, value in job["options"].items() if value is not False and value not in (None, [])}
    options = ((name.replace("_", " "), value) for name, value in given.items())
    console.print(", ".join(f"{name} {json.dumps(value, ensure_ascii=False)}" for name, value in options))
    if job["columns"] is not None:
        _print_columns(console, job["columns"])
    for heading, text in job["reveals"].items():
        console.print(f"{heading}: {text}")
    told = job["forecast"], *cost_in_words(cost, job["state"]), decisions_on(job), describe(job), job["detail"]
    for line in filter(None, told):
        console.print(line)
    for warning in job["warnings"]:
        console.print(f"Warning: {warning}", style="yellow")
    if job["doubted_columns"]:
        doubted = _quoted(job["doubted_columns"])
        console.print(f"This site holds the job for its steward, since these columns may be in another unit: {doubted}")
        console.print(how_to_confirm(job))
    if job["obstacle"]:
        console.print(f"It cannot be approved now, since this site would refuse it: {job['obstacle']}", style="yellow")
    if job["state"] == "done":
        console.print(f"`skmeans result {job['id']}` fetches the model, the report and this site's labels.")


@click.command("datasets")
@click.argument("name", metavar="[DATASET]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@with_client
def datasets_command(client: Client, name: str | None, as_json: bool) -> None:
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
        if is_wide:
            table.add_row(each["column"], what, *(each["by_site"].get(site, "") for site in sites))
        else:
            for site, value in each["by_site"].items():
                table.add_row(each["column"], what, site, value)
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

from pathlib import Path
from typing import Any, cast

import click

from skmeans_node.cli.options import comma_list, job_options, with_client
from skmeans_node.cli.progress import announce
from skmeans_node.cli.result import await_and_deliver
from skmeans_node.files import require_writable
from skmeans_node.report.output import require_room
from skmeans_node.service.client import Client
from skmeans_node.service.options import JobOptions, make_spec


@click.command("run")
@click.argument("dataset", required=False)
@click.option("--cohort", metavar="NAME", help="The roster's cohort that runs it.  [default: this site's only one]")
@click.option(
    "--sites",
    metavar="A,B,C",
    callback=lambda _context, _option, text: None if text is None else comma_list(text),
    help="With --privacy dp: any sites, this one among them, in place of a cohort.",
)
@job_options
@click.option("--detach", is_flag=True, help="Print the job's id and return; `skmeans result` fetches it later.")
@with_client
def command(client: Client, dataset: str | None, k: str | None, out: Path | None, detach: bool, **options: Any) -> None:
    """Submit a job to all sites or a cohort, follow it, and print the clusters."""
    submit(client, dataset, k, out, detach, options)


def submit(
    client: Client, dataset: str | None, k: str | None, out: Path | None, detach: bool, options: dict[str, Any]
) -> None:
    spec = make_spec(dataset, k, cast(JobOptions, options))
    if detach and out is not None:
        raise click.UsageError("--detach writes no files; give --out to `skmeans result JOB` instead")
    if not detach:
        require_writable(out or Path())
    client.await_node()
    if out is not None:
        require_room(out, spec, [client.status()["site"]])
    announce(spec)
    job_id = client.submit(spec)
    if detach:
        click.echo(job_id)
    else:
        await_and_deliver(client, job_id, out)

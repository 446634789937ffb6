from pathlib import Path
from typing import Any, cast

import click

from skmeans_node.cli.options import job_options, with_client
from skmeans_node.cli.result import await_and_deliver
from skmeans_node.files import require_writable
from skmeans_node.report.output import require_room
from skmeans_node.service.client import Client
from skmeans_node.service.launch.options import JobOptions, make_spec


@click.command("run")
@click.argument("dataset")
@job_options
@click.option("--detach", is_flag=True, help="Print the job's id and return; `skmeans result` fetches it later.")
@with_client
def command(client: Client, dataset: str, k: str | None, out: Path | None, detach: bool, **options: Any) -> None:
    """Submit a job to all sites, follow it, and print the clusters."""
    spec = make_spec(dataset, k, cast(JobOptions, options))
    if detach and out is not None:
        raise click.UsageError("--detach writes no files; give --out to `skmeans result JOB` instead")
    if not detach:
        require_writable(out or Path())
    client.await_node()
    if out is not None:
        require_room(out, spec, [client.status()["site"]])
    job_id = client.submit(spec)
    if detach:
        click.echo(job_id)
    else:
        await_and_deliver(client, job_id, out)

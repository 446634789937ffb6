from pathlib import Path

import click

from skmeans_node.cli.options import out_option, with_client
from skmeans_node.cli.progress import showing_progress
from skmeans_node.cli.summary import deliver
from skmeans_node.files import require_writable
from skmeans_node.report.result import Result
from skmeans_node.service.client import Client
from skmeans_node.service.holder import follow_to_end
from skmeans_node.spec.errors import SkmeansError


@click.command("result")
@click.argument("job_id", metavar="JOB")
@click.option("-k", "k", type=int, help="Of a job that fitted several k, take this one and not the recommended one.")
@out_option
@with_client
def command(client: Client, job_id: str, k: int | None, out: Path | None) -> None:
    """Fetch a job's model, report and this site's labels, waiting for it if need be.

    The start of JOB is enough, as with every command that takes a job.
    """
    require_writable(out or Path())
    await_and_deliver(client, client.job(job_id)["id"], out, k)


def await_and_deliver(client: Client, job_id: str, out: Path | None, k: int | None = None) -> None:
    click.echo(f"Job {job_id}", err=True)
    try:
        with showing_progress() as on_progress:
            follow_to_end(client, job_id, on_progress)
    except KeyboardInterrupt:
        raise SkmeansError(
            f"the job goes on without this terminal: `skmeans result {job_id}` fetches it, "
            f"and `skmeans cancel {job_id}` ends it"
        ) from None
    deliver(Result.fetch(job_id, [client], k=k), out)

from pathlib import Path

import click

from skmeans_node.cli.options import out_option, with_client
from skmeans_node.cli.progress import showing_progress
from skmeans_node.cli.summary import deliver
from skmeans_node.files import require_writable
from skmeans_node.service.client import Client
from skmeans_node.service.launch.follow import follow_to_end
from skmeans_node.spec.errors import SkmeansError


@click.command("result")
@click.argument("job_id", metavar="JOB")
@out_option
@with_client
def command(client: Client, job_id: str, out: Path | None) -> None:
    """Fetch a job's model, report and this site's labels, waiting for it if need be."""
    require_writable(out or Path())
    await_and_deliver(client, client.job(job_id)["id"], out)


def await_and_deliver(client: Client, job_id: str, out: Path | None) -> None:
    click.echo(f"Job {job_id}", err=True)
    try:
        with showing_progress() as on_progress:
            follow_to_end(client, job_id, on_progress)
    except KeyboardInterrupt:
        raise SkmeansError(
            f"the job goes on without this terminal: `skmeans result {job_id}` fetches it, "
            f"and `skmeans cancel {job_id}` ends it"
        ) from None
    deliver(job_id, [client], out)

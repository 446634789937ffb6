from pathlib import Path
from typing import Any

import click

from skmeans_node.cli import run
from skmeans_node.cli.options import with_client
from skmeans_node.service.client import Client

_OF_RUN = "dataset cohort sites columns where privacy epsilon delta wait title purpose study out detach"


@click.command("describe", params=[each for each in run.command.params if each.name in _OF_RUN.split()])
@with_client
def command(client: Client, dataset: str | None, out: Path | None, detach: bool, **options: Any) -> None:
    """Summarise the pooled columns, before you cluster them.

    It gives each column's count, gaps, mean, spread, quartiles and histogram, each level's share, and the
    correlations. It is a job like any other, under the sites' policies and allowances.
    """
    run.submit(client, dataset, None, out, detach, options | {"describe": True})

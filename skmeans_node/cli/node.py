import os
import signal

import click

from skmeans_node.cli.options import site_option
from skmeans_node.node.settings.folder import SiteFolder


@click.command("node")
@click.option("--start-over", is_flag=True, help="Set damaged or missing state aside. What was spent stays spent.")
@site_option
def command(start_over: bool, folder: SiteFolder) -> None:
    """Run this site's node until SIGTERM or Ctrl-C. It logs JSON lines to standard error."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # nothing is open yet
    # Slow to import, and `skmeans --help` loads this file.
    from skmeans_node.service.daemon import Daemon
    from skmeans_node.service.http.upload_port import serving_api_and_uploads
    from skmeans_node.service.process import run_nodes

    run_nodes([Daemon(folder, serving_api_and_uploads, starts_over=start_over)])

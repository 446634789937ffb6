import asyncio
import socket
import threading
import webbrowser
from contextlib import suppress

import click

from skmeans_node.cli.options import with_client
from skmeans_node.service.client import Client
from skmeans_node.service.relay import relay
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.urls import join_url


@click.command("console")
@click.option("--port", type=click.IntRange(0, 65_535), default=0, help="Of the page.  [default: any free one]")
@click.option(
    "--in-container",
    is_flag=True,
    help="Listen on every interface, for a port that the container publishes on its host's loopback only.",
)
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@with_client
def command(client: Client, port: int, in_container: bool, no_browser: bool) -> None:
    """Open the node's console in a browser, signed in, and serve it until Ctrl-C."""
    client.await_node()
    try:
        listening = socket.create_server(("0.0.0.0" if in_container else "127.0.0.1", port))
    except OSError:
        raise SkmeansError(f"cannot listen on port {port}, which may be in use; name another with --port") from None
    with listening, suppress(KeyboardInterrupt):
        link = join_url("127.0.0.1", listening.getsockname()[1], "http") + client.sign_in_path()
        click.echo(link)
        click.echo("This link signs you in once, within ten minutes. Ctrl-C closes the console.", err=True)
        if not (no_browser or in_container):
            # On a thread, since a browser that runs in the terminal blocks until it ends.
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
        asyncio.run(relay(listening, client.endpoint))

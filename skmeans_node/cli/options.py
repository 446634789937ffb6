"""Options that several commands share."""

import csv
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.service.client import Client
from skmeans_node.service.credential import CREDENTIAL_VARIABLE

Command = TypeVar("Command", bound=Callable[..., Any])


FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FILE_OR_FOLDER = click.Path(exists=True, path_type=Path)

site_option = click.option(
    "--site",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    metavar="DIR",
    envvar="SKMEANS_SITE",
    callback=lambda _context, _option, path: SiteFolder(path.absolute()),
    help="The site's folder.  [default: the current one]",
)
out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where the model, report and labels go. Only an earlier job's files are replaced.  [default: skmeans-JOB]",
)


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command `client`, which talks to the site's node."""

    @site_option
    @click.option(
        "--credential",
        type=FILE,
        help=f"From `skmeans user add`, or a token file.  [default: ${CREDENTIAL_VARIABLE}, or the site's own]",
    )
    @click.option(
        "--node",
        "url",
        metavar="URL",
        envvar="SKMEANS_NODE",
        help="A node's HTTP API, such as https://node.example.org:7443.  [default: the credential's, or the site's]",
    )
    @functools.wraps(command)
    def connected(folder: SiteFolder, credential: Path | None, url: str | None, **arguments: Any) -> None:
        command(client=Client(folder, credential, url), **arguments)

    return connected


def comma_list(text: str) -> list[str]:
    """A name that holds a comma goes in double quotes."""
    return [item.strip() for item in next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])]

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
from skmeans_node.spec.job import job_options
from skmeans_node.spec.option import Option

Command = TypeVar("Command", bound=Callable[..., Any])

_HOW_TO_GIVE = {
    "pairs": "Repeat it for more columns.",
    "centers": "Name a model, or a table with a row for each centre.",
    "job": "Name its model.json, or its folder.",
}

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


def click_options(is_offered: Callable[[Option], bool] = lambda option: True) -> Callable[[Command], Command]:
    """Those of a job, from their declarations. One that is not given is None, or () if it may be repeated."""
    return together(*(_click_option(option) for option in job_options().values() if is_offered(option)))


def _click_option(option: Option) -> Callable[[Any], Any]:
    settings: dict[str, Any] = {}
    match option.kind:
        case "flag":
            settings = {"is_flag": True, "default": None}
        case "choice":
            settings = {"type": click.Choice(list(option.choices))}
        case "integer" | "number":
            settings = {"type": int if option.kind == "integer" else float}
        case "columns" | "names":
            settings = {
                "metavar": "A,B",
                "callback": lambda _context, _option, text: None if text is None else comma_list(text),
            }
        case "pairs":
            settings = {"multiple": True}
        case "centers" | "job":
            settings = {"type": FILE_OR_FOLDER}
    default = f"  [default: {option.default_text}]" if option.default_text else ""
    settings = {"help": command_help(option) + default} | settings
    return click.option(
        option.flag, option.name, **(settings | {"metavar": option.metavar} if option.metavar else settings)
    )


def command_help(option: Option) -> str:
    sentences = [
        option.help,
        f"It goes with `--{option.needs[0]} {option.needs[1]}`." if option.needs and option.kind != "choice" else "",
        *(f"`{value}`: {meaning}" for value, (_, meaning) in option.choices.items()),
        _HOW_TO_GIVE.get(option.kind, ""),
    ]
    return " ".join(filter(None, sentences))


study_option = click.option(
    "--study", type=FILE_OR_FOLDER, help="Take the options from a study.toml. Others override them."
)

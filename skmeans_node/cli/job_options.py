"""A job's options on the command line, from their declarations."""

from collections.abc import Callable
from typing import Any

import click

from skmeans_node.cli.options import FILE_OR_FOLDER, Command, comma_list, together
from skmeans_node.spec.job import job_options
from skmeans_node.spec.option import Option

_HOW_TO_GIVE = {
    "pairs": "Repeat it for more columns.",
    "centers": "Name a model, or a table with a row for each centre.",
    "job": "Name its model.json, or its folder.",
    "model": "Name its model.json, or its folder.",
}


def click_options(is_offered: Callable[[Option], bool] = lambda option: True) -> Callable[[Command], Command]:
    """One that is not given is None, or () if it may be repeated."""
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
        case "centers" | "job" | "model":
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

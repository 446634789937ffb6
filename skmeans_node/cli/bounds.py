"""`--bounds`: for the commands that take files, what a steward would declare in site.toml."""

import re

import click

_ONE = re.compile(r"\s*([^=]+?)\s*=\s*([^:,=]+):([^:,=]+)(?:,|$)")


def _parse(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[float]]:
    bounds: dict[str, list[float]] = {}
    for text in texts:
        try:
            if not text or _ONE.sub("", text):
                raise ValueError
            bounds |= {name: [float(low), float(high)] for name, low, high in _ONE.findall(text)}
        except ValueError:
            raise click.BadParameter("write it as COLUMN=LOW:HIGH, such as age=0:110") from None
    return bounds


bounds_option = click.option(
    "--bounds",
    multiple=True,
    metavar="COLUMN=LOW:HIGH",
    callback=_parse,
    help="A column's public range, for --privacy dp. `*` stands for every other column.",
)

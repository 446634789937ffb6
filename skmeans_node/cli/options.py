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


job_options = together(
    click.option("-k", "k", metavar="K", help="The number of clusters, or several to choose from: 2..10 or 4,6,8."),
    click.option(
        "--columns",
        metavar="A,B",
        callback=lambda _context, _option, text: None if text is None else comma_list(text),
        help="The columns to cluster on.  [default: all that are offered]",
    ),
    click.option(
        "--profile",
        metavar="A,B",
        callback=lambda _context, _option, text: None if text is None else comma_list(text),
        help="Columns to summarise and test by cluster, without clustering on them.",
    ),
    click.option("--describe", is_flag=True, default=None, help="Summarise the pooled columns, and find no clusters."),
    click.option("--where", metavar="FILTER", help='The rows to use, such as "age >= 18 and sex == female".'),
    click.option(
        "--transform",
        multiple=True,
        metavar="COL=HOW",
        help="log, log1p, sqrt, clip:1,99 (percentiles) or cycle:360 (a full turn). Repeat it for more columns.",
    ),
    click.option("--weight", multiple=True, metavar="COL=W", help="Count a column as W columns. Repeat it for more."),
    click.option(
        "--scale",
        type=click.Choice(["balanced", "standard", "robust", "none"]),
        help="`standard` divides a column by its standard deviation, and `balanced` also counts flags and categories "
        "as a third. `robust` goes by the quartiles.  [default: balanced]",
    ),
    click.option(
        "--fill",
        type=click.Choice(["none", "mean"]),
        help="`mean` fills a missing cell with its column's pooled mean; `none` leaves it out.  [default: none]",
    ),
    click.option("--privacy", type=click.Choice(["blurred", "exact", "dp"]), help="[default: blurred]"),
    click.option("--epsilon", type=float, help="What a job with --privacy dp may reveal of a row, such as 1."),
    click.option("--delta", type=float, help="For --privacy dp.  [default: 1e-6]"),
    click.option(
        "--mode", type=click.Choice(["ring", "sealed"]), help="`sealed` opens only the result.  [default: ring]"
    ),
    click.option(
        "--split",
        type=click.Choice(["rows", "columns", "cells"]),
        help="How the table is spread over the sites. The last two match ids, and imply sealed mode.  [default: rows]",
    ),
    click.option(
        "--roles",
        metavar="A,B[,C]",
        callback=lambda _context, _option, text: None if text is None else comma_list(text),
        help="Sealed: two share-holders, then any dealer.  [default: the first sites; a node with no data deals]",
    ),
    click.option("--sizes", is_flag=True, default=None, help="Sealed: open the clusters' sizes too."),
    click.option("--inertia", is_flag=True, default=None, help="Sealed: open the inertia too."),
    click.option("--init", type=FILE_OR_FOLDER, help="Starting centres: a model, or a table in the data's units."),
    click.option("--like", type=FILE_OR_FOLDER, metavar="MODEL", help="Number the clusters after an earlier model's."),
    click.option("--starts", type=int, help="Starts for each k.  [default: 8 in all, and at least 2 for each k]"),
    click.option("--seed", type=int, help="Seeds the start.  [default: 0]"),
    click.option(
        "--max-iter", type=int, help="A sealed job runs them all.  [default: 300; sealed: 10, or 30 from --init]"
    ),
    click.option("--tol", type=float, help="As in scikit-learn.  [default: 1e-4]"),
    click.option("--stability", type=int, metavar="N", help="Check each cluster in N resamples, such as 20."),
    click.option("--wait", type=float, metavar="SECONDS", help="How long a site may be gone.  [default: 600]"),
    click.option("--title", help="A name for the job, for the stewards, the audit log and the report."),
    click.option("--purpose", help="Why the job is run, for the same readers."),
    click.option("--study", type=FILE_OR_FOLDER, help="Take the options from a study.toml. Others override them."),
    out_option,
)

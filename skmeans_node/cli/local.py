from pathlib import Path
from typing import Any, cast

import click

from skmeans_node.cli.bounds import bounds_option
from skmeans_node.cli.options import FILE_OR_FOLDER, job_options
from skmeans_node.cli.progress import showing_progress
from skmeans_node.cli.reading import reading_options, take_settings
from skmeans_node.files import require_writable
from skmeans_node.service.launch.loopback import DATASET, consortium, require_distinct, site_names, with_dealer
from skmeans_node.service.launch.options import JobOptions, make_spec


@click.command("local")
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=FILE_OR_FOLDER)
@job_options
@bounds_option
@reading_options()
def command(paths: tuple[Path, ...], k: str | None, out: Path | None, **options: Any) -> None:
    """Cluster your own files, through one real node process for each.

    The sites are named p1, p2, ... To set a reading option for one file alone, put its site before the
    value: --missing p3:chol=0. A sealed job on two files gets a third node, with no data, to deal.
    """
    bounds = options.pop("bounds")
    if bounds and options["privacy"] != "dp":
        raise click.UsageError("--bounds goes with --privacy dp")
    settings = [own | {"bounds": bounds} for own in take_settings(options, len(paths))]
    spec = make_spec(DATASET, k, cast(JobOptions, options))
    require_writable(out or Path())
    tables = [own | {"path": path} for own, path in zip(settings, paths, strict=True)]
    require_distinct(tables)
    if out is not None and out.exists():
        from skmeans_node.report.output import require_room  # slow to import, and a new folder needs no look

        require_room(out, spec, site_names(len(paths)))
    with consortium(with_dealer(tables, spec)) as sites:
        with showing_progress() as on_progress:
            job_id = sites.run(spec, on_progress)
        from skmeans_node.cli.summary import deliver  # slow to import, so not before the nodes have started

        deliver(job_id, sites.clients, out)

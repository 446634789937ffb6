from pathlib import Path
from typing import Any

import click

from skmeans_node.cli.job_options import click_options, study_option
from skmeans_node.cli.options import FILE_OR_FOLDER, comma_list, out_option
from skmeans_node.cli.reading import bounds_option, reading_options, take_settings
from skmeans_node.cli.summary import announce, announce_compiling, deliver, load_for_the_report, showing_progress
from skmeans_node.files import require_writable
from skmeans_node.report.html import compile_templates
from skmeans_node.report.output import require_room
from skmeans_node.report.result import Result
from skmeans_node.report.study import read_study
from skmeans_node.service.local.consortium import consortium
from skmeans_node.service.local.sites import (
    DATASET,
    checked_names,
    local_dataset,
    names_after,
    own_settings,
    require_distinct,
    site_names,
    site_settings,
    with_dealer,
    with_levels,
    with_levels_to_describe,
)
from skmeans_node.service.options import make_spec
from skmeans_node.spec.wire import printable


class _Local(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """`--names` may stand alone, and must not then take the next file for its value."""

        def is_list(following: list[str]) -> bool:
            return (
                bool(following) and "," in following[0] and not (following[0][0] == "-" or Path(following[0]).exists())
            )

        bare = [at for at, word in enumerate(args) if word == "--names" and not is_list(args[at + 1 : at + 2])]
        return super().parse_args(ctx, ["--names=" if at in bare else word for at, word in enumerate(args)])


@click.command("local", cls=_Local)
@click.argument("paths", metavar="FILE...", nargs=-1, type=FILE_OR_FOLDER)
@click_options(lambda option: option.name not in ("cohort", "sites"))
@study_option
@out_option
@click.option("--names", metavar="[A,B]", help="Name the sites after their files, or as listed.  [default: p1,p2,...]")
@bounds_option
@reading_options()
def command(paths: tuple[Path, ...], k: str | None, out: Path | None, names: str | None, **options: Any) -> None:
    """Cluster your own files, through one real node process for each.

    To set a reading option for one file alone, put its site before the value: --missing p3:chol=0.
    A sealed job on two large files gets a third node, with no data, to deal.
    """
    bounds = options.pop("bounds")
    tables = _tables(paths, names, {"bounds": bounds} if bounds else {}, options)
    spec = make_spec(DATASET, k, options)
    if bounds and not spec.is_paid_from_budget:
        raise click.UsageError("--bounds goes with --privacy dp")
    require_writable(out or Path())
    require_distinct(list(tables.values()), list(tables))
    tables = dict(zip(tables, with_levels(list(tables.values()), spec), strict=True))
    if out is not None and out.exists():
        require_room(out, spec, tables)
    shown = paths or [table["path"] for table in tables.values()]
    click.echo("\n".join(printable(f"Site {name}: {path}") for name, path in zip(tables, shown, strict=True)))
    announce(spec, has_allowance=False)
    compile_templates()  # while the nodes are not up yet
    datasets = with_dealer(with_levels_to_describe(list(tables.values()), spec), spec)
    with consortium(datasets, names=list(tables), on_compiling=announce_compiling) as sites:
        load_for_the_report(spec)
        with showing_progress() as on_progress:
            job_id = sites.run(spec, on_progress)
        settings = {name: own_settings(local_dataset(table)) for name, table in tables.items()}
        deliver(Result.fetch(job_id, sites.clients).with_tables(settings), out)


def _tables(
    paths: tuple[Path, ...], listed: str | None, shared: dict[str, Any], options: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    """Each site's settings, by its name. It takes the reading options out of `options`."""
    study = read_study(options["study"])
    names = site_names(study, len(paths))
    if listed is not None:
        files = paths or [Path(table["path"]) for table in site_settings(study, [{}] * len(names))]
        names = checked_names(comma_list(listed), len(names)) if listed else names_after(files)
    given = [own | shared for own in take_settings(options, names)]
    for own, path in zip(given, paths, strict=False):
        own["path"] = path
    return dict(zip(names, site_settings(study, given), strict=True))

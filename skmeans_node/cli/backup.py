from pathlib import Path

import click

from skmeans_node.cli.options import site_option
from skmeans_node.node.settings.folder import SiteFolder


@click.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@site_option
def command(file: Path, folder: SiteFolder) -> None:
    """Write this site's keys, settings and stored state to a tar file. The node may be running."""
    from skmeans_node.node.backup import back_up  # slow to import, and `skmeans --help` loads this file

    n_files = back_up(folder, file)
    click.echo(
        f"Wrote {file}: {n_files:,} files. It holds the site's keys and labels, so keep it as private as they are."
    )
    click.echo(f"To restore it: stop the node, move state/ away, and run `tar -xpf {file.name}` in the site's folder.")

import csv
import io
import tempfile
from pathlib import Path
from typing import Any

import click

from skmeans_node import files
from skmeans_node.cli.summary import announce_compiling, showing_progress
from skmeans_node.report import terminal
from skmeans_node.service.local.consortium import consortium
from skmeans_node.service.local.sites import DATASET
from skmeans_node.service.options import make_spec
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.fields import Privacy

_SITES = ("p1", "p2", "p3")
_K = 2


@click.command("demo")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Keep the default job's files here.")
@click.option(
    "--write-data",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Only write the three sites' tables, as DIR/SITE/patients.csv.",
)
def command(out: Path | None, write_data: Path | None) -> None:
    """Cluster real data through three real nodes, and compare with pooled k-means."""
    from sklearn.datasets import load_breast_cancer  # slow to import, and `skmeans --help` loads this file

    from skmeans_node.cli.summary import print_model
    from skmeans_node.report.output import require_room, write_result
    from skmeans_node.report.result import Result

    data = load_breast_cancer()
    if write_data is not None:
        click.echo("\n".join(map(str, _write_tables(data, write_data))))
        return
    if out is not None:
        require_room(out, make_spec(DATASET, _K, {}), _SITES)
    console = terminal.console()
    console.print(f"The Wisconsin breast-cancer data, {len(data.data)} patients, split over three node processes.")
    levels: tuple[Privacy, ...] = ("blurred", "exact")
    with tempfile.TemporaryDirectory(prefix="skmeans-") as scratch:
        tables = [{"path": path, "id": "patient"} for path in _write_tables(data, Path(scratch))]
        with consortium(tables, on_compiling=announce_compiling) as sites, showing_progress() as on_progress:
            jobs = [sites.run(make_spec(DATASET, _K, {"privacy": level}), on_progress) for level in levels]
            results = [Result.fetch(job_id, sites.clients).in_memory() for job_id in jobs]
    print_model(console, results[0].models[0])
    console.print()
    terminal.show(console, _comparison(data, results))
    console.print("No row left its site. Next, try your own files: skmeans local FILE... -k 2..8")
    if out is not None:
        write_result(results[0], out)
        console.print(f"The model, report.html and the labels are in {out}")


def _write_tables(data: Any, folder: Path) -> list[Path]:
    paths, share = [], -(-len(data.data) // len(_SITES))
    for at, site in enumerate(_SITES):
        path, text = folder / site / "patients.csv", io.StringIO()
        writer = csv.writer(text)
        writer.writerow(["patient", *data.feature_names])
        rows = data.data[at * share : (at + 1) * share].tolist()
        writer.writerows([f"{site}-{number:03}", *row] for number, row in enumerate(rows, 1))
        if files.target_of(path).exists() and path.read_bytes() != text.getvalue().encode():
            raise SkmeansError(f"{path} holds other data, so it is left alone; name another folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write(path, text.getvalue(), files.PUBLIC)
        paths.append(path)
    return paths


def _comparison(data: Any, results: list[Any]) -> Any:
    """Every line is measured on the pooled rows, which only a demo has."""
    import numpy as np
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(data.data)
    rows = scaler.transform(data.data)
    pooled = KMeans(_K, n_init=10, random_state=0).fit(rows)
    lines = {"pooled k-means (scikit-learn)": (pooled.cluster_centers_, pooled.labels_)}
    for result, title in zip(results, ("skmeans, blurred (the default)", "skmeans, exact"), strict=True):
        labels = [batch["cluster"].to_numpy() for batches in result.labels.values() for batch in batches()]
        lines[title] = scaler.transform(np.array(result.models[0].centers)), np.concatenate(labels)

    def agreement(left: Any, right: Any) -> str:
        same = float(np.mean(left == right))
        return f"{max(same, 1 - same):.1%}"  # two clusters can be numbered either way

    table = terminal.table("", "inertia, uncapped", "labels as pooled", "labels as diagnosis", numbers_from=1)
    for title, (centers, labels) in lines.items():
        inertia = np.square(rows - centers[labels]).sum()
        table.add_row(title, f"{inertia:,.1f}", agreement(labels, pooled.labels_), agreement(labels, data.target))
    return table

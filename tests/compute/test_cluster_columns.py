"""What only all the files of a Dask table together can show."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from skmeans_node.compute.cluster import open_cluster_table
from skmeans_node.tables import distinct
from skmeans_node.tables.source import TableSource
from tests.compute.test_cluster import Site

N = np.arange(20)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("dask"))) as site:
        site.hire("one")
        yield site.address


def opened(folder, address, parts, **settings):
    for number, part in enumerate(parts):
        pq.write_table(pa.table(part), folder / f"{number}.parquet")
    with closing(open_cluster_table(TableSource(path=str(folder), **settings), folder, address)) as table:
        return table


def test_ids_and_tiny_values_are_judged_over_all_files(tmp_path, address, monkeypatch):
    monkeypatch.setattr(distinct, "BUCKET_ROWS", 25)
    parts = [
        {"patient_id": 7 * N + at, "visit_id": N * 2, "p": N * (0.01 if at else 1e-120), "tiny": N * 1e-120}
        for at in range(3)
    ]
    columns = opened(tmp_path, address, parts).columns
    assert [column.name for column in columns if column.is_identifier] == ["patient_id"]
    assert [column.name for column in columns if column.job_problem] == ["tiny"]

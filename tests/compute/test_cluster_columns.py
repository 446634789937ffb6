"""What only all the files of a Dask table together can show."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from skmeans_node.compute.cluster import open_cluster_table
from skmeans_node.spec.errors import TableError
from skmeans_node.tables.source import TableSource
from tests.compute.test_cluster import Site

pytestmark = pytest.mark.slow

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


def test_ids_and_tiny_values_are_judged_over_all_files(tmp_path, address):
    parts = [
        {"patient_id": 7 * N + at, "visit_id": N * 2, "p": N * (0.01 if at else 1e-120), "tiny": N * 1e-120}
        for at in range(3)
    ]
    columns = opened(tmp_path, address, parts).columns
    assert [column.name for column in columns if column.is_identifier] == ["patient_id"]
    assert [column.name for column in columns if column.job_problem] == ["tiny"]


def test_codes_units_and_limits_are_judged_over_all_files(tmp_path, address):
    parts = [
        {"age": np.r_[30 + N[1:], 999], "crp": ["<1 " + unit, *(f"{n} {unit}" for n in N[1:])], "fee": ["$5"] * 20}
        for unit in ("mg/L", "mg/dL")
    ]
    age, crp, fee = opened(tmp_path, address, parts).columns
    assert "age = [999]" in str(age.job_problem)
    assert "mixes units" in crp.job_problem.public and crp.n_limits == 2
    assert (fee.unit, fee.job_problem) == ("$", None)


def test_an_id_may_not_return_in_another_file(tmp_path, address):
    parts = [{"ward": [ward] * 20, "bed": N, "x": N * 2} for ward in "ab"]
    assert opened(tmp_path, address, parts, id=["ward", "bed"]).id_name == "ward, bed"
    assert opened(tmp_path, address, parts, id="bed", repeated_ids=True).n_rows == 40
    with pytest.raises(TableError, match=r"data rows \d+ and \d+ have the same id in 'bed', and 20 rows"):
        opened(tmp_path, address, parts, id="bed")

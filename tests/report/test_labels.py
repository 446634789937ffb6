"""Ids of several columns and kept columns, from a site's file to its labels."""

import csv
import io

import numpy as np
import pyarrow as pa
import pytest

from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.node.rows import LocalRows
from skmeans_node.node.store.labels import write_joint_labels
from skmeans_node.report.labels import write_labels_csv
from skmeans_node.report.output import is_ours
from skmeans_node.service.holder import open_labels
from skmeans_node.tables.load import load_table
from skmeans_node.tables.source import TableSource
from tests.support import blobs, dealt, skmeans

OWN = ["cluster", "distance", "missing", "outlier"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    (folder / "model.json").write_text(simulate(dealt(blobs(90), 3), 2).model.to_json())
    (folder / "a.csv").write_text(
        'ward,bed,c1,c2,note,missing\nA,007,1.50,2,"=1+1, x",no\nA,8,,,,yes\nB,8,3,4,fine,no\n'
    )
    return folder


def predicted(folder, *options):
    skmeans("predict", "model.json", "a.csv", "--out", "labels/a.csv", *options, cwd=folder)
    return list(csv.reader((folder / "labels/a.csv").read_text().splitlines()))


def test_ids_come_first_and_kept_columns_last_as_they_were_written(folder):
    header, *lines = predicted(folder, "--id", "ward,bed", "--keep", "note,c1,missing")
    assert header == ["ward", "bed", *OWN, "note", "c1", "missing_kept", "margin"]
    assert [line[:2] + line[6:-1] for line in lines] == [
        ["A", "007", "'=1+1, x", "1.50", "no"],
        ["A", "8", "", "", "yes"],
        ["B", "8", "fine", "3", "no"],
    ]
    assert is_ours(folder, "labels/a.csv")


def test_without_an_id_a_blank_row_keeps_its_number(folder):
    header, *lines = predicted(folder, "--keep", "ward")
    assert header == ["row", *OWN, "ward", "margin"]
    assert ([line[0] for line in lines], lines[1]) == (["1", "2", "3"], ["2", "", "", "2", "", "A", ""])


@pytest.mark.parametrize("header", ["mine,row,cluster,distance", "row,cluster,distance,missing,outlier,mine"])
def test_labels_with_an_added_column_are_the_users(folder, header):
    (folder / "edited.csv").write_text(f"{header}\n")
    assert not is_ours(folder, "edited.csv")


def test_joint_labels_carry_the_same_columns_for_the_matched_rows(folder):
    table = load_table(TableSource(path="a.csv", id=["ward", "bed"], keep=["note"]), folder)
    write_joint_labels(folder / "joint.arrow", LocalRows(table), np.array([-1, 1, 0], np.int32))
    written = io.BytesIO()
    with open_labels(folder / "joint.arrow") as file:
        write_labels_csv(written, pa.ipc.open_stream(file))
    assert written.getvalue().decode().splitlines() == ['ward,"bed",cluster,"note"', '"A","8",1,""', '"B","8",0,"fine"']

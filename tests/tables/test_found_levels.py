"""Levels that are taken from the files, for someone who holds them all."""

import pytest

from skmeans_node.spec.errors import SkmeansError
from skmeans_node.tables.readers import splitter
from skmeans_node.tables.suggestion import with_found_levels
from tests.tables.helpers import one_column


def found(folder, *columns, **settings):
    tables = [{"path": folder / f"{at}.csv", **settings} for at in range(len(columns))]
    for table, cells in zip(tables, columns, strict=True):
        table["path"].write_text(one_column(*cells))
    return [table.get("categories") for table in with_found_levels(tables, ["X", "y", "absent"])]


@pytest.mark.parametrize(
    ("columns", "levels"),
    [
        ([["", "b", "NA", "x"], ["A", "a ", "c"], ["", ""]], ["A", "b", "c"]),
        ([["yes", "no"], ["maybe", "yes"]], ["maybe", "no", "yes"]),
        ([["yes", "no"], ["no", "no"]], None),
        ([["a", "b"], [1, 2]], None),
    ],
)
def test_levels_are_pooled_only_where_no_table_holds_numbers(tmp_path, monkeypatch, columns, levels):
    monkeypatch.setattr(splitter, "BLOCK_CHARS", 1)
    assert found(tmp_path, *columns, missing={"x": ["x"]}) == [levels and {"X": levels}] * len(columns)


def test_declared_levels_stay_and_names_are_no_category(tmp_path):
    assert found(tmp_path, ["a", "b"], categories={"x": ["a"]}) == [{"x": ["a"]}]
    with pytest.raises(SkmeansError, match="more than 50 different values"):
        found(tmp_path, [f"p{n}" for n in range(60)])

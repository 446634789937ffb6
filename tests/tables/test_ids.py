"""One row for each id, ids of several columns, and columns that are carried along."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.readers import splitter
from skmeans_node.tables.store import repeats
from tests.tables.helpers import SECRET, cells, read, refusal

VISITS = f"ward,bed,note,x\na,{SECRET},new,1\na,2,,2.50\nb,{SECRET},old,3\n"


@pytest.mark.parametrize("block_chars", [1, splitter.BLOCK_CHARS])
def test_a_repeated_id_is_refused_without_telling_other_sites_why(tmp_path, monkeypatch, block_chars):
    monkeypatch.setattr(splitter, "BLOCK_CHARS", block_chars)
    message = refusal(read, tmp_path, VISITS, id="bed")
    assert "data rows 1 and 3 have the same id in 'bed'" in message and "repeated_ids = true" in message
    with pytest.raises(TableError) as caught:
        read(tmp_path, VISITS, id="bed")
    assert caught.value.public == TableError("").public
    assert read(tmp_path, VISITS, id="bed", repeated_ids=True).n_rows == 3


def test_rows_with_no_id_are_not_one_person(tmp_path):
    assert read(tmp_path, "a,b,x\n,,1\n,,2\np,,3\n,p,4\n", id=["a", "b"]).n_rows == 4


def test_several_columns_make_one_id_and_others_are_carried_as_written(tmp_path):
    table = read(tmp_path, VISITS, id=["ward", "bed"], keep=["x", "BED", "note"])
    assert table.carried().column_names == ["ward", "bed", "x", "note"]
    assert table.carried().to_pylist()[1] == {"ward": "a", "bed": "2", "x": "2.50", "note": ""}
    assert (table.n_id_columns, len(set(table.ids().to_pylist()))) == (2, 3)
    assert cells(table, "x") == [1, 2.5, 3]
    assert table.digest == read(tmp_path, VISITS, id=["ward", "bed"]).digest


def test_columns_are_carried_without_an_id_and_without_being_offered(tmp_path):
    table = read(tmp_path, VISITS, keep=["note"], columns=["x"])
    assert (table.ids(), table.carried()["note"].to_pylist()) == (None, ["new", "", "old"])


@pytest.mark.parametrize("settings", [{"id": "record_id"}, {}])
def test_redcaps_extra_rows_are_named_as_the_cause(tmp_path, settings):
    header = "record_id,redcap_repeat_instrument,redcap_repeat_instance,x\n"
    assert "repeating instruments" in refusal(read, tmp_path, header + "1,,,5\n1,lab,1,\n2,,,6\n", **settings)
    assert cells(read(tmp_path, header + "1,,,5\n2,,,6\n", **settings), "x") == [5, 6]


@given(st.lists(st.text("aé\0", max_size=11), max_size=12), st.integers(1, 5), st.booleans())
def test_repeats_are_found_across_chunks_and_equal_keys_alone_prove_nothing(texts, step, collide):
    chunks = [pa.array(texts, pa.string()).slice(start, step) for start in range(0, len(texts), step)]
    filled = list(filter(None, texts))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(repeats, "_SLICE_KEYS", step)
        if collide:
            patch.setattr(repeats, "text_keys", lambda chunk: np.array(list(map(len, chunk.to_pylist())), np.uint64))
        found = repeats.first_repeat(lambda: chunks)
    assert (found is None) == (len(set(filled)) == len(filled))
    if found:
        assert found[1] < found[2] and texts[found[1]] == texts[found[2]]
        assert collide or found[0] == len(filled) - len(set(filled))

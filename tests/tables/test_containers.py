"""A file is read whole and alone, or refused with the cause."""

import re
import shlex

import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

from tests.tables.helpers import cells, column, load, read, refusal

ROWS = pd.DataFrame({name: [at + 0.5 for at in range(100)] for name in ("age", "bmi", "crp")})
CLEAN = "id,age,bmi\n" + "".join(f"r{at},{30 + at},{20 + at / 4}\n" for at in range(9))
QUESTIONS, ANSWERS = "Respondent,How old are you?,Body mass\n", "Response,Open-ended,Open-ended\n"
IMPORT_IDS = ",".join(f'"{{""ImportId"":""QID{at}""}}"' for at in range(3)) + "\n"


def transport(path, version):
    pyreadstat.write_xport(ROWS, path, file_format_version=version)
    return path.read_bytes()


@pytest.mark.parametrize("version", [5, 8])
def test_a_transport_file_with_two_tables_is_refused(tmp_path, version):
    content = transport(tmp_path / "t", version)
    (tmp_path / "t").write_bytes(content + content[240:])
    assert "holds 2 tables" in refusal(load, tmp_path / "t")


@pytest.mark.parametrize(("version", "n_records"), [(5, 1), (5, 2), (5, 29), (5, 33), (8, 1), (8, 3), (8, 30)])
def test_a_transport_file_that_lacks_whole_records_is_refused(tmp_path, version, n_records):
    """Three records hold ten rows, and only version 8 says how many there should be."""
    (tmp_path / "t").write_bytes(transport(tmp_path / "t", version)[: -80 * n_records])
    assert "cut short" in refusal(load, tmp_path / "t")


def test_an_arrow_stream_is_refused_wherever_it_is_cut_or_if_another_follows(tmp_path):
    table, sink = pa.table(ROWS[:4]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema.remove_metadata()) as stream:
        stream.write_table(table, max_chunksize=2)
    content, path = sink.getvalue().to_pybytes(), tmp_path / "t"
    for end in range(8, len(content), 4):
        path.write_bytes(content[:end])
        assert "cut short" in refusal(load, path)
    path.write_bytes(content * 2)
    assert "goes on after the end" in refusal(load, path)
    path.write_bytes(content)
    assert load(path).n_rows == 4


@pytest.mark.parametrize(
    ("encoding", "word"), [("euc-kr", "나이"), ("euc_jp", "年齢"), ("sjis", "年齢"), ("macroman", "âges")]
)
def test_a_statistical_file_is_read_in_any_spelling_of_its_encoding(tmp_path, encoding, word):
    pyreadstat.write_sav(ROWS, tmp_path / "t", column_labels={"age": "QQQQ"})
    (tmp_path / "t").write_bytes((tmp_path / "t").read_bytes().replace(b"QQQQ", word.encode(encoding)))
    assert column(load(tmp_path / "t", encoding=encoding), "age").label == word
    assert "set encoding" in (message := refusal(load, tmp_path / "t")) and "damaged" not in message
    assert "cannot be read as hz" in refusal(load, tmp_path / "t", encoding="hz")


def test_a_name_that_is_not_in_the_given_encoding_is_refused_with_that_cause(tmp_path):
    pyreadstat.write_sav(ROWS.rename(columns={"age": "성별"}), tmp_path / "t")
    assert "set encoding" in refusal(load, tmp_path / "t", encoding="euc-kr")


@pytest.mark.parametrize(("encoding", "name"), [("shift_jis", "年齢"), ("gbk", "年龄")])
def test_east_asian_text_is_not_advised_a_european_code_page(tmp_path, encoding, name):
    content = CLEAN.replace("age", name).encode(encoding)
    (caution,) = read(tmp_path, content).cautions
    assert "only a guess" in caution and encoding in caution and "--encoding cp" not in caution
    assert cells(read(tmp_path, content, encoding=encoding), name)[0] == 30


def under_header(rows):
    return CLEAN.replace("\n", "\n" + rows, 1)


@pytest.mark.parametrize("rows", [QUESTIONS + IMPORT_IDS, IMPORT_IDS])
def test_the_rows_that_qualtrics_adds_are_skipped(tmp_path, rows):
    assert read(tmp_path, under_header(rows), id="id").digest == read(tmp_path, CLEAN, id="id").digest


@pytest.mark.parametrize("rows", [QUESTIONS, QUESTIONS + ANSWERS, QUESTIONS + ANSWERS * 2])
def test_the_first_advice_on_other_rows_under_the_header_settles_them(tmp_path, rows):
    _, count = shlex.split(re.search(r"\((--.*?)\)", refusal(read, tmp_path, under_header(rows)))[1])
    assert read(tmp_path, under_header(rows), skip_under_header=count).digest == read(tmp_path, CLEAN).digest
    assert "holds data" in refusal(read, tmp_path, under_header(rows), skip_under_header=int(count) + 1)

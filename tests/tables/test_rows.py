"""Which lines are the header, which are data, and which are neither."""

import pytest

from skmeans_node.tables.readers import splitter
from tests.tables.helpers import SECRET, cells, read, refusal

HEADER = "id,x,y\n"
BODY = "p1,3,10\np2,5,20\np3,4,35\np4,9,40\np5,2,50\n"
X = [3, 5, 4, 9, 2]


@pytest.fixture(params=[1, splitter.BLOCK_CHARS])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(splitter, "BLOCK_CHARS", request.param)


@pytest.mark.parametrize(
    "first",
    [f"{SECRET},1,2", f"{SECRET},NA,?", f"{SECRET},,", f"{SECRET},<0.1,>5", f"{SECRET},true,false", "?,?,?"],
)
def test_a_row_of_data_is_never_taken_for_the_header(tmp_path, first):
    assert "header = false (--no-header)" in refusal(read, tmp_path, f"{first}\n{BODY}")


def test_a_headerless_table_of_words_is_not_given_a_header(tmp_path):
    assert "--no-header" in refusal(read, tmp_path, f"{SECRET},male\nbob,male\neve,female\n")
    table = read(tmp_path, "name,sex\nbob,male\n", categories={"sex": ["female", "male"]})
    assert cells(table, "sex") == [1]


def test_without_a_header_a_sparse_first_row_is_data(tmp_path):
    table = read(tmp_path, "p0,,\n" + BODY, header=False, id="c1", rename={"c2": "x"})
    assert cells(table, "x") == [None, *X]


@pytest.mark.parametrize("first", [HEADER, "Report\n", "Report,,\n"])
def test_without_a_header_a_heading_is_refused(tmp_path, first):
    assert "line 1" in refusal(read, tmp_path, first + BODY, header=False)
    assert cells(read(tmp_path, first + BODY, header=False, skip_rows=1), "c2") == X


def test_names_that_look_like_data(tmp_path):
    assert "--numeric-names" in refusal(read, tmp_path, "id,2019,2020\n" + BODY)
    assert cells(read(tmp_path, "id,2019,2020\n" + BODY, numeric_names=True), "2019") == X
    assert cells(read(tmp_path, "id,2019,2020\n" + BODY, columns=["2019", "2020"]), "2019") == X
    assert cells(read(tmp_path, "id,Na\np1,140\n"), "Na") == [140]


def test_a_row_of_data_that_equals_a_declared_name_is_still_no_header(tmp_path):
    assert "--no-header" in refusal(read, tmp_path, f"{SECRET},1,NA\n{BODY}", columns=["1"])


@pytest.mark.parametrize("units", [",cm,kg", ",-,-", "text,[m],%"])
def test_a_row_of_units(tmp_path, units):
    content = f"{HEADER}{units}\n{BODY}"
    assert "line 2: the row under the header" in refusal(read, tmp_path, content)
    assert cells(read(tmp_path, content, units_row=True), "x") == X


def test_units_row_never_drops_a_row_of_numbers(tmp_path):
    assert "line 2" in refusal(read, tmp_path, HEADER + BODY, units_row=True)


def test_a_row_of_group_names(tmp_path):
    content = "Who,Values,\n" + HEADER + BODY
    assert "--skip-rows 1" in refusal(read, tmp_path, content)
    assert cells(read(tmp_path, content, skip_rows=1), "x") == X


@pytest.mark.usefixtures("any_block_size")
@pytest.mark.parametrize("totals", ["Total,23,155", "Grand total:,23,", "Mean,4.6,31", ",23,155", "p6,23,155"])
def test_a_row_of_totals(tmp_path, totals):
    content = f"{HEADER}{BODY}{totals}\n\n,,\n"
    message = refusal(read, tmp_path, content, id="id")
    assert "line 7 looks like totals" in message and "--skip-last-rows 1" in message
    assert cells(read(tmp_path, content, skip_last_rows=1), "x") == X
    assert read(tmp_path, content, keep_all_rows=True).n_rows == 6


def test_subtotals_and_headings_between_rows(tmp_path):
    assert "line 7 looks like totals" in refusal(read, tmp_path, f"{HEADER}{BODY}Subtotal,23,155\n{BODY}")
    assert "line 7 looks like a remark" in refusal(read, tmp_path, f"{HEADER}{BODY}Ward B,,\n{BODY}")


@pytest.mark.usefixtures("any_block_size")
@pytest.mark.parametrize("footer", [f"Source: {SECRET}", f"Source: {SECRET},,", "Confidential,,", "(5 rows)"])
def test_footers(tmp_path, footer):
    content = f"{HEADER}{BODY}\n{footer}\n*{footer}\n"
    assert "--skip-last-rows" in refusal(read, tmp_path, content)
    assert cells(read(tmp_path, content, skip_last_rows=2), "x") == X


def test_rows_that_only_resemble_totals_are_data(tmp_path):
    assert read(tmp_path, "rating,x\ngood,1\naverage,2\naverage,3\n").n_rows == 3
    assert read(tmp_path, "knee,x\npartial,1\ntotal,2\n", categories={"knee": ["partial", "total"]}).n_rows == 2
    assert read(tmp_path, HEADER + BODY + "p6,900,9000\n").n_rows == 6


def test_missing_cells_never_drop_a_row(tmp_path):
    assert cells(read(tmp_path, f"{HEADER}{BODY}p6,,\nNA,NA,NA\n?,,\np9,,\n"), "x") == X + [None] * 4
    assert cells(read(tmp_path, 'x\n1\n""\n\n \nNA\n3\n'), "x") == [1, None, None, 3]
    assert cells(read(tmp_path, "x,y\n1,1\n,2\n3,3\n", columns=["x"]), "x") == [1, None, 3]


@pytest.mark.usefixtures("any_block_size")
@pytest.mark.parametrize(("row", "n_fields"), [(f"{SECRET},1", 2), (f"{SECRET},1,5,2", 4), ("p6,1,5,", 4)])
def test_short_and_long_rows(tmp_path, row, n_fields):
    message = refusal(read, tmp_path, f"{HEADER}{BODY}{row}\n{BODY}", skip_last_rows=1)
    assert f"line 7 has {n_fields} fields where 3 are expected" in message


def test_rows_longer_than_the_header_do_not_shift_the_columns(tmp_path):
    assert "line 2 has 3 fields where 2 are expected" in refusal(read, tmp_path, "x,y\n" + BODY)


def test_one_column_of_decimal_commas(tmp_path):
    assert "--separator" in refusal(read, tmp_path, "x\n1,5\n2,5\n")
    assert cells(read(tmp_path, "x\n1,5\n2,5\n", separator=";"), "x") == [1.5, 2.5]


@pytest.mark.usefixtures("any_block_size")
@pytest.mark.parametrize("rest", ["", "2,b\n", '2,b\n3,"c\n4,d\n'])
def test_a_stray_quote_does_not_swallow_rows(tmp_path, rest):
    content = "x,note\n" + "0,a\n" * 250 + f'1,"{SECRET}\n{rest}'
    assert "line 252: a quotation mark" in refusal(read, tmp_path, content)


@pytest.mark.parametrize("content", ["", "\n\n", HEADER, HEADER + ",,\n"])
def test_no_rows(tmp_path, content):
    assert "no rows" in refusal(read, tmp_path, content)

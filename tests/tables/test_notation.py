"""Money, units, detection limits, and words for 1 and 0."""

import pytest

from skmeans_node.tables.column import named_as
from skmeans_node.tables.names import unit_in_header, unit_key
from skmeans_node.tables.readers import splitter
from tests.tables.helpers import SECRET, cells, column, one_column, problem, read, refusal


@pytest.fixture(autouse=True, params=[1, splitter.BLOCK_CHARS])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(splitter, "BLOCK_CHARS", request.param)


@pytest.mark.parametrize(
    ("written", "unit"),
    [
        (["$1,234.50", "($30.00)"], "$"),
        (["$ 1,234.50", "$ (30.00)"], "$"),
        (["+$1234.5", "-$30"], "$"),
        (["£1,234.50", "£-30"], "£"),
        (["1.234,50 €", "-30,00\u00a0€"], "€"),
        (["1 234,50€", "30,00- €"], "€"),
        (["1.234,5 EUR", "30 €-"], "EUR"),
        (["CHF 1'234.50", "CHF −30.00"], "CHF"),
        (["1.234,50", "30,00-"], None),
        (["1,234.50", "(30)"], None),
        (["1234.5%", "(30 %)"], "%"),
        (["1234.5 mg/L", "-30mg/l"], "mg/L"),
        (["1.2345e3 µmol/L", "-30 umol/L"], "µmol/L"),
        (["1234.5 10^9/L", "-30 x10^9/L"], "10^9/L"),
        (["1234.5 mL/min/1.73m2", "-30 mL/min/1.73 m²"], "mL/min/1.73m2"),
        (["1234.5 Stück", "-30 Stück"], "Stück"),
        (["1234.5°C", "-30 °C"], "°C"),
    ],
)
def test_a_number_is_read_with_its_sign_and_its_unit(tmp_path, written, unit):
    table = read(tmp_path, one_column(*written, "NA", 0))
    assert cells(table, "x") == [1234.5, -30, None, 0]
    assert column(table, "x").unit == unit


def test_money_follows_the_rules_for_decimal_marks(tmp_path):
    assert "--decimal" in problem(read(tmp_path, one_column("$1,234", "$5")), "x")
    assert cells(read(tmp_path, one_column("$1,234", "($5.50)")), "x") == [1234, -5.5]


@pytest.mark.parametrize(
    "written", [["1 mg/L", "2 mg/L", "3 mg/dL"], ["$1", "$2", "3 €"], ["1%", "2%", "0.03"], ["1", "2", "3 kg"]]
)
def test_a_mixture_of_units_is_an_error(tmp_path, written):
    table = read(tmp_path, one_column(*written))
    assert "line 4, column 'x'" in problem(table, "x")
    assert column(table, "x").problem.public == "its column 'x' mixes units"


def test_a_stated_unit_covers_the_cells_that_lack_it(tmp_path):
    assert cells(read(tmp_path, one_column(1, "2 kg"), units={"x": "KG"}), "x") == [1, 2]
    assert cells(read(tmp_path, "x (kg),y\n1,1\n2 kg,1\n"), "x") == [1, 2]
    assert cells(read(tmp_path, one_column("1 kg", -9, "<2"), missing={"x": [-9]}), "x") == [1, None, 2]


@pytest.mark.parametrize(
    "written",
    [
        ["12A", "14B", "3C"],
        ["1st", "2nd", "3rd"],
        ["5 Jan", "7 Feb", "9 Jan"],
        ["10:30", "2024-01-31", "2024Q1"],
        ["5 pm", "7 am", "9 pm"],
        ["<18", ">65", "<18", "18-65"],
        ["<50", ">=50"],
        ["No", "No", "No", "Mild"],
        ["Yes", "No", "No internet service"],
        ["N", "N", "S"],
        ["No", "No", "3"],
    ],
)
def test_words_that_resemble_numbers_stay_text(tmp_path, written):
    table = read(tmp_path, one_column(*written))
    assert column(table, "x").is_text and "line 0" not in problem(table, "x")


@pytest.mark.parametrize(("yes", "no"), [("Yes", "no"), ("Y", "N"), ("Checked", "Unchecked"), ("yes", "FALSE")])
def test_answers_are_one_and_zero(tmp_path, yes, no):
    assert cells(read(tmp_path, one_column(yes, no, "", "Unknown")), "x") == [1, 0, None, None]
    assert cells(read(tmp_path, f"smoker\n{no}\n{yes}\n"), "smoker") == [0, 1]


def test_an_answer_among_numbers_is_an_error(tmp_path):
    assert "line 4, column 'x': yes or no" in problem(read(tmp_path, one_column(5, 7, "No")), "x")


def test_detection_limits_count_as_the_limit(tmp_path):
    table = read(tmp_path, one_column("<0.5", 7, "> 1000", "≤0.2", ">=900", "<-1", "<99"), missing={"x": [99]})
    assert cells(table, "x") == [0.5, 7, 1000, 0.2, 900, -1, None]
    assert [c.n_limits for c in table.columns] == [5, 0]
    assert cells(read(tmp_path, one_column("<0.5", "<0.3")), "x") == [0.5, 0.3]


def test_a_column_too_small_for_a_float_is_not_one_of_zeros(tmp_path):
    assert "too small" in str(column(read(tmp_path, one_column("1e-400", "3e-400")), "x").job_problem)


@pytest.mark.parametrize("row", ["$5,7 mg/L", "Yes,No", "<1,45%"])
def test_such_cells_are_never_taken_for_names(tmp_path, row):
    content = "".join(f"{name},{row}\n" for name in (SECRET, "b", "c"))
    assert "--no-header" in refusal(read, tmp_path, content)
    assert read(tmp_path, content, header=False).values.shape == (3, 2)


def test_names_that_resemble_such_cells_are_names(tmp_path):
    assert [c.name for c in read(tmp_path, "24h,N,Y\n1,2,3\n").columns] == ["24h", "N", "Y"]


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("chol (mmol/L),y\n2,1\n", {}),
        ("chol（mmol/L）,y\n2,1\n", {}),
        ("chol[mmol/L],y\n2,1\n", {}),
        ("Cholesterin (mmol/L),y\n2,1\n", {"rename": {"cholesterin": "chol"}}),
        ("Cholesterin (mmol/L),y\n2,1\n", {"rename": {"Cholesterin (mmol/L)": "chol"}}),
        ("chol,y\n[mmol/L],-\n2,1\n", {"units_row": True}),
        ("chol,y\n2 mmol/L,1\n", {}),
    ],
)
def test_a_unit_comes_from_the_source_and_a_factor_replaces_it(tmp_path, content, settings):
    def chol(**more):
        table = read(tmp_path, content, **settings, **more)
        return column(table, "chol").unit, cells(table, "chol")

    assert chol() == ("mmol/L", [2])
    assert chol(multiply={"chol": 38.67}) == (None, [77.34])
    assert chol(multiply={"chol": 38.67}, units={"chol": "mg/dL"}) == ("mg/dL", [77.34])
    assert "--multiply chol=" in problem(read(tmp_path, content, **settings, units={"chol": "mg/dL"}), "chol")
    twice = read(tmp_path, content, **settings, units={"chol": "mmol/L"}, multiply={"chol": 2})
    assert "already 'mmol/L'" in problem(twice, "chol")


def test_a_source_that_contradicts_itself(tmp_path):
    assert "stands above" in problem(read(tmp_path, "x (kg),y\n1 lb,1\n"), "x")
    assert "stands above" in problem(read(tmp_path, "x (kg),y\nlb,m\n1,1\n", units_row=True), "x")


def test_codes_are_taken_out_before_the_factor_and_the_range_is_checked_after(tmp_path):
    assert cells(read(tmp_path, one_column(-9, 2), missing={"x": [-9]}, multiply={"x": 10}), "x") == [None, 20]
    assert "beyond" in problem(read(tmp_path, one_column("1e99"), multiply={"x": 100}), "x")


def test_a_header_keeps_its_unit_where_the_short_name_would_not_do(tmp_path):
    content = "neut (%),neut (10^9/L),hr (min),hr (max),age (years),bmi (kg/m²)\n1,2,3,4,5,6\n"
    table = read(tmp_path, content, missing={"AGE (years)": [5]})
    assert cells(table, "age") == [None]
    assert [c.name for c in read(tmp_path, content, columns=["age (years)", "bmi"]).columns] == ["age (years)", "bmi"]
    renamed = read(tmp_path, "Alter,y\n1,2\n", rename={"Alter": "age (years)"}).columns
    assert (renamed[0].name, named_as(renamed, ["age (years)"])[0].name) == ("age", "age (years)")
    assert [c.name for c in table.columns] == [
        "neut (%)",
        "neut (10^9/L)",
        "hr (min)",
        "hr (max)",
        "age",
        "bmi",
    ]
    assert named_as(table.columns, ["BMI (kg/m²)"])[-1].name == "bmi (kg/m²)"


def test_what_is_a_unit():
    assert not any(
        map(unit_in_header, ["visit(s)", "sex (m/f)", "smoker (y/n)", "weight (before)", "x (2024)", "(kg)"])
    )
    assert unit_key("yrs") == unit_key("Years") != unit_key("months")
    assert unit_key("mcg/L") == unit_key("μg/l") != unit_key("mg/L")
    assert unit_key("10⁹/L") == unit_key("x10^9/L") != unit_key("10^6/L")

"""A model in a real browser: applied from the console's form, and as a calculator."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.applied_studies import COLUMNS, PREPARING, customers, labelled, run
from tests.support import read_model, skmeans

ROWS = customers(1_500, 0).assign(score=lambda rows: rows.time**2, weight=lambda rows: 50 + 4 * rows.time)
TRANSFORMS = PREPARING["transform"] | {"income": "log", "claims": "log1p", "weight": "clip:5,95", "score": "sqrt"}
EVERY_KIND = PREPARING | {"columns": [*COLUMNS, "score", "weight"], "transform": TRANSFORMS}


def model_of(rows, k, **options):
    """On a thread, since the browser's loop runs on this one."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run, rows, k, **options).result().model


@pytest.fixture
def calculator(browser, tmp_path):
    def open_for(model):
        (tmp_path / "model.json").write_text(model.to_json())
        skmeans("calculator", tmp_path)
        page.goto((tmp_path / "calculator.html").as_uri())
        return page

    with browser.new_context(offline=True) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: request.url.endswith("calculator.html") or problems.append(request.url))
        yield open_for
    assert problems == []


def type_in(page, model, row):
    for at, column in enumerate(model.inputs):
        field, value = page.locator(f"#field-{at}"), row[column.name]
        text = "" if pd.isna(value) else value if column.levels else f"{value:.17g}"
        (field.select_option if column.levels or column.name in (model.two_valued or ()) else field.fill)(text)
    return page.locator("#result").evaluate("element => ({...element.dataset})")


@pytest.mark.parametrize("fill", ["none", "mean"])
def test_the_calculator_agrees_with_predict(calculator, fill):
    model = model_of(ROWS, 4, **EVERY_KIND, fill=fill)
    rows = ROWS[:25].assign(weight=ROWS.weight[:25] * np.linspace(0.5, 2, 25), hour=ROWS.hour[:25] - 30)
    rows = rows.mask(np.random.default_rng(0).random(rows.shape) < np.linspace(0, 0.7, 25)[:, None])
    rows.loc[0, "score"], rows.loc[1, "region"], rows.loc[2, "fraud"] = 9_000.0, "west", 1.0
    page, expected = calculator(model), labelled(model, rows).to_pandas()
    found = pd.DataFrame([type_in(page, model, row) for _, row in rows.iterrows()])
    assert found.cluster.astype(int).tolist() == expected.cluster.tolist() and expected.cluster.nunique() > 2
    for name in ("distance", "margin"):
        assert found[name].astype(float).tolist() == pytest.approx(expected[name].tolist(), abs=1e-9)
    assert (found.outlier == "true").tolist() == expected.outlier.tolist() and expected.outlier.any()


def test_the_calculator_speaks_plainly_and_keeps_text_as_text(calculator):
    markup = "</script><img src=x>"
    rows = ROWS.rename(columns={"age": markup}).replace({"region": {"east": markup}})
    model = model_of(rows, 2, columns=[markup, "income", "region"], transform={"income": "log"}, title=markup)
    page = calculator(model.with_names({0: markup, 1: "high"}))
    age, income, result = page.locator("#field-0"), page.get_by_label("income"), page.get_by_role("status")
    expect(page.get_by_text("For research only")).to_be_visible()
    expect(result).to_contain_text("Type at least one value")
    age.fill(f"{model.centers[0][0]:.1f}".replace(".", ","))
    expect(result).to_contain_text(f"0: {markup}")
    expect(result).to_contain_text("rests on 1 of 3 values")
    for text, remark in (
        ("41", "Out of the ordinary"),
        ("-20", "only numbers above 0"),
        ("41,000", "thousands"),
        ("x", "plain number"),
    ):
        income.fill(text)
        expect(page.locator("#remark-1")).to_contain_text(remark)
        expect(result).to_contain_text("The margin is" if text == "41" else "Correct income")
    page.get_by_role("button", name="Clear").click()
    expect(result).to_contain_text("Type at least one value")
    assert page.locator("img").count() == 0


def test_no_calculator_holds_a_persons_row_or_replaces_a_file(tmp_path):
    rows = ROWS[["age", "claims"]].assign(claims=np.where(ROWS.index == 0, 1e6, 1.0 * ROWS.index))
    (tmp_path / "model.json").write_text(model_of(rows, 2, privacy="exact").to_json())
    assert "would hold those people's values" in skmeans("calculator", tmp_path, ok=False).output
    (tmp_path / "model.json").write_text(model_of(rows, 2).to_json())
    assert "left alone" in skmeans("calculator", tmp_path, "--out", tmp_path / "model.json", ok=False).output


def test_a_model_is_applied_from_the_form(sites, console):
    sites.run("genf", "run", "data", "-k", "2..3", "--out", "made")
    page = console(sites.alice)
    page.goto(f"/jobs/{read_model(sites.root / 'genf/made')['attestation']['job']}")
    page.get_by_role("link", name="Apply this model").click()
    expect(page.get_by_label("Number of clusters", exact=True)).to_be_hidden()
    page.locator("#apply").select_option(index=2)
    page.locator("#against-typed").fill((sites.root / "genf/made/models/k3.json").read_text())
    page.get_by_role("button", name="Submit").click()
    expect(page.get_by_role("link", name="flow.svg")).to_be_visible()
    expect(page.locator("#request")).to_contain_text("2 clusters on c1, c2")
    expect(page.locator("#request")).to_contain_text("has verified that known sites signed")
    expect(page.frame_locator("iframe").get_by_role("heading", name="Do the two models agree?")).to_be_visible()

    page.get_by_role("link", name="Change and submit again").click()
    page.get_by_label("Also cluster afresh").check()
    page.get_by_role("button", name="Submit").click()
    expect(page.get_by_role("alert")).to_contain_text("not both")
    page.locator("#against-typed").fill("")
    page.get_by_role("button", name="Submit").click()
    expect(page.frame_locator("iframe").get_by_role("heading", name="Do the clusters come back here?")).to_be_visible()

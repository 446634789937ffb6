"""A report on paper, on a phone, and its table in a word processor."""

import re
import subprocess
import zipfile
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from tests.outcome_studies import study
from tests.report.pages import section_of, table_of, text_of
from tests.support import SHARED_DATA, needs_shared_data, program, skmeans

LONG = {
    "age": "Age in whole years on the day of the first visit to the outpatient clinic",
    "crp": "c_reactive_protein_in_the_first_blood_sample_after_admission",
}
HEART = ["age", "sex", "pain", "pressure", "chol", "sugar", "ecg", "peak_rate", "angina", "st_depression"]


def local(folder, tables, *options):
    paths = [folder / f"{at}.csv" for at in range(len(tables))]
    for path, table in zip(paths, tables, strict=True):
        table.to_csv(path, index=False)
    skmeans("local", *paths, *options, "--out", folder / "out")
    return folder / "out"


def made_up(folder, *options):
    rows = study(3_000, 3, 0).rename(columns=LONG).assign(cost=lambda rows: rows.cost * 1_000)
    return local(folder, [own.drop(columns=["site", "group"]) for _, own in rows.groupby("site")], *options)


@pytest.fixture(scope="module")
def twelve(tmp_path_factory):
    """Twelve clusters with long names, on columns with long names and long numbers."""
    columns = ",".join(["x", "y", "cost", *LONG.values()])
    options = ["--columns", columns, "--transform", f"{LONG['crp']}=log", "--survival", "time,died"]
    out = made_up(tmp_path_factory.mktemp("twelve"), "-k", "12", *options, "--profile", "relapse")
    skmeans("name", out, "0=Older, inflamed and expensive", "11=Younger_and_otherwise_healthy")
    return out


def assert_all_is_on_paper(browser, report):
    page = browser.new_page()
    page.goto(report.as_uri())
    page.pdf(path=report.with_suffix(".pdf"), format="A4")
    cells = page.locator(".scroll td:not(.text)").all_inner_texts()
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 703, "height": 900})
    assert page.evaluate("document.documentElement.scrollWidth") == 703  # else the browser would shrink or cut it
    page.close()
    paper = subprocess.check_output([program("pdftotext"), "-raw", report.with_suffix(".pdf"), "-"], text=True)
    paper = re.sub(r"\s", "", paper)
    cells = pd.Series([re.sub(r"\s", "", cell) for cell in cells]).value_counts()
    assert len(cells) > 50 and [text for text, count in cells.items() if paper.count(text) < count] == []
    return paper


@needs_shared_data
@pytest.mark.parametrize("k", [5, 12])
def test_every_cluster_of_the_heart_study_is_on_paper(browser, tmp_path, k):
    paths = sorted((SHARED_DATA / "heart").glob("*.data"))
    tables = [pd.read_csv(path, names=HEART, usecols=range(10), na_values="?") for path in paths]
    tables = [table.replace({"chol": 0, "pressure": 0}, np.nan) for table in tables]
    paper = assert_all_is_on_paper(browser, local(tmp_path, tables, "-k", k, "--profile", "angina") / "report.html")
    table_1 = paper.partition("Theclusterscompared")[2].partition("Distributionsbycluster")[0]
    assert set(re.findall(r"Cluster(\d+)", table_1)) == set(map(str, range(k)))


def test_long_names_and_numbers_lose_nothing_on_paper(browser, twelve):
    assert_all_is_on_paper(browser, twelve / "report.html")


def test_a_wide_matrix_of_correlations_loses_nothing_on_paper(browser, tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(600, 5)) @ rng.normal(size=(5, 24))).add_prefix("measurement ")
    out = local(tmp_path, [rows[at::3] for at in range(3)], "--describe", "--privacy", "exact")
    assert_all_is_on_paper(browser, out / "report.html")


def test_a_phone_shows_numbers_beside_long_names_and_labels_that_can_be_read(browser, twelve):
    page = browser.new_page(viewport={"width": 360, "height": 740})
    page.goto((twelve / "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    widths = page.locator(".scroll tbody th:not([colspan])").evaluate_all("all => all.map(each => each.offsetWidth)")
    assert max(widths) < 180
    size = (
        "each => parseFloat(getComputedStyle(each).fontSize) * Math.hypot(each.getScreenCTM().a, each.getScreenCTM().b)"
    )
    assert min(page.locator("svg:visible text").evaluate_all(f"all => all.map({size})")) >= 9
    for width in (360, 1_200):
        page.set_viewport_size({"width": width, "height": 740})
        assert all(name in page.locator("#cluster_map").inner_text() for name in LONG.values())
    colors = page.locator("#sizes .bar").evaluate_all("all => all.map(each => each.style.background)")
    assert len(set(colors)) == len(colors) == 12
    page.close()


def test_a_geometric_mean_is_marked_and_so_is_the_plain_one_beside_it(twelve):
    report = (twelve / "report.html").read_text()
    geometric = float(table_of(report, "averages")[f"{LONG['crp']} (geometric mean)"][0])
    plain = float(table_of(report, "comparison")["arithmetic mean (SD)"][0].split()[0])
    values = study(3_000, 3, 0).crp
    assert (geometric, plain) == pytest.approx((np.exp(np.log(values).mean()), values.mean()), rel=0.05)


def test_a_word_processor_keeps_table_1_as_the_report_has_it(twelve, tmp_path):
    profile = f"-env:UserInstallation={tmp_path.as_uri()}"
    conversion = ["--infilter=HTML (StarWriter)", "--convert-to", "docx", "--outdir", tmp_path]
    subprocess.run([program("soffice"), profile, "--headless", *conversion, twelve / "table1.html"], check=True)
    document = ElementTree.fromstring(zipfile.ZipFile(tmp_path / "table1.docx").read("word/document.xml"))
    kept = [
        [" ".join("".join(cell.itertext()).split()) for cell in row.iterfind("{*}tc")]
        for row in document.iterfind(".//{*}tr")
    ]
    rows = re.findall(r"<tr.*?</tr>", section_of((twelve / "report.html").read_text(), "comparison"), re.S)
    shown = [list(map(text_of, re.findall(r"<t[hd].*?</t[hd]>", row, re.S))) for row in rows]
    assert len(kept) == len(shown) > 50 and "0: Older, inflamed and expensive" in kept[0]
    assert [row for row in kept if row[1:]] == [row for row in shown if row[1:]]

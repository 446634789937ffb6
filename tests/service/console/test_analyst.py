"""An analyst's work in the console: a whole study, its mistakes, its cost, and that nothing typed is lost."""

import csv
import json
import re

import pytest
from playwright.sync_api import expect

from skmeans_node import api
from tests.outcome_studies import study
from tests.service.conftest import TABLES, Served
from tests.service.console.conftest import offer_everywhere, sign_in, submit, tab_to
from tests.support import blobs, dealt, read_model, wait_for, write_csv

with_and_without_script = pytest.mark.parametrize("has_script", [True, False])


def job_of(page):
    page.wait_for_url("**/jobs/*")
    return re.search(r"/jobs/(\w+)", page.url)[1]


@with_and_without_script
def test_a_whole_study_by_keyboard(sites, console, has_script):
    def press(target, key="Enter"):
        tab_to(page, target)
        page.keyboard.press(key)

    def follow(role, name):
        with page.expect_navigation():
            press(page.get_by_role(role, name=name).first)

    def type_in(label, text):
        tab_to(page, page.get_by_label(label, exact=True))
        page.keyboard.type(text)

    def download(name):
        with page.expect_download() as started:
            press(page.get_by_role("link", name=name, exact=True))
        return started.value.suggested_filename, started.value.path().read_text()

    def run_it():
        follow("button", "Submit")
        job = job_of(page)
        if not has_script:
            wait_for(lambda: page.locator("iframe").count() or follow("link", "Refresh"))
        expect(page.locator("iframe")).to_be_visible()
        return job, page.frame_locator("iframe").locator("body")

    rows, columns = study(900, 3, 0), ["x", "y", "age", "time", "died"]
    for site, name in enumerate(sites.names):
        rows[rows.site == site][columns].to_csv(sites.root / name / "data.csv", index=False)
    offer_everywhere(sites, columns=columns, max_jobs=40)
    page = console(sites.lena, java_script_enabled=has_script)

    follow("link", "New study")
    press(page.get_by_label("Only describe"), "Space")
    expect(page.get_by_label("Number of clusters", exact=True)).to_be_hidden()
    expect(run_it()[1]).to_contain_text("with 5 columns")

    follow("link", "New study")
    for name in ("x", "y"):
        press(page.locator(f"input[name=columns][value={name}]"), "Space")
    type_in("Number of clusters", "2..5")
    type_in("Survival time and event", "time, died")
    if not has_script:
        follow("button", "Only check it")
    expect(page.locator("#cost")).to_contain_text("It will use 5 jobs of this site's allowance. The dataset has 39 of")
    job, report = run_it()
    expect(report).to_contain_text(re.compile("in 3 clusters.*Kaplan-Meier", re.S))
    expect(page.locator("#cost")).to_contain_text("It has used 5 jobs of this site's allowance. The dataset has 34 of")
    expect(page.locator("main")).to_contain_text("submitted by lena at genf")
    assert download("outcomes.csv")[0] == f"skmeans-{job}-outcomes.csv"

    follow("link", "k = 4")
    expect(report).to_contain_text("in 4 clusters")
    name, labels = download("labels/genf.csv")
    assert name == f"skmeans-{job}-k4-labels-genf.csv"
    assert {line["cluster"] for line in csv.DictReader(labels.splitlines())} == set("0123")
    assert "Cluster 3" in download("table1.html")[1]

    follow("link", "Apply this model")
    expect(page.get_by_label("Number of clusters", exact=True)).to_be_hidden()
    expect(run_it()[1]).to_contain_text("in a model's 4 clusters")
    assert len(json.loads(download("applied.json")[1])["sizes"]) == 4


def test_the_files_of_another_k_are_those_of_the_command(sites):
    sites.run("genf", "run", "data", "-k", "2..5", "--out", "best")
    job = read_model(sites.root / "genf/best")["attestation"]["job"]
    sites.run("genf", "result", job, "-k", "4", "--out", "four")
    with sites.http(sites.lena) as http:
        names = http.get(f"/api/v1/jobs/{job}/files?k=4").json()
        assert {"report.html", "table1.html", "labels/genf.csv", "model.json"} <= set(names)
        for name in names:
            fetched = http.get(f"/api/v1/jobs/{job}/files/{name}?k=4").content
            assert fetched == (sites.root / "genf/four" / name).read_bytes(), name
        assert http.get(f"/api/v1/jobs/{job}/files/model.json?k=4").json()["k"] == 4
        lacking = http.get(f"/api/v1/jobs/{job}/files/model.json?k=9")
        assert lacking.status_code == 404 and "only for k = 2, 3, 4, 5" in lacking.json()["error"]


def test_every_mistake_shows_at_once_beside_its_field(sites, console):
    offer_everywhere(sites)
    page = console(sites.alice, java_script_enabled=False)
    page.goto("/new")
    page.get_by_text("More options").click()
    mistakes = {
        "k": ("5000", "give 1,000 or less"),
        "title": ("x" * 201, "use at most 200 characters"),
        "transform": ("c1=cube\nc2=root", "'c2=root' names no transform"),
        "weight": ("c9=2", "c9"),
        "where": ("c1 > 0", "“Rows to use” may not name 'c1'"),
        "stability": ("many", "give a whole number"),
        "by": ("c8", "no site offers the column 'c8'"),
        "survival": ("c6, c7", "no site offers the columns 'c6', 'c7'"),
        "tol": ("-1", "give 0 or more"),
        "init": ("c1, c2\n1", "each line needs one number for each column"),
    }
    for name, (text, _) in mistakes.items():
        page.locator(f"#{name}").fill(text)
    page.get_by_role("radio", name="Exact").check()
    page.get_by_role("button", name="Submit").click()
    for name, (text, cause) in mistakes.items():
        expect(page.locator(f"#{name}-fault")).to_contain_text(cause)
        expect(page.locator(f"#{name}")).to_have_value(text)
    expect(page.locator("#privacy-fault")).to_contain_text("privacy exact is not allowed")
    assert page.locator(".fault").count() == len(mistakes) + 1
    assert not re.search("should|--[a-z]", page.get_by_role("alert").inner_text())
    assert sites.status("genf")["jobs"] == []


@with_and_without_script
def test_a_k_that_is_too_large_returns_to_the_form_with_what_it_cost(sites, console, has_script):
    page = console(sites.alice, java_script_enabled=has_script)
    page.goto("/new")
    submit(page, "40")
    if not has_script:
        wait_for(lambda: "/new" in page.url or not page.reload())
    expect(page.locator("#k-fault")).to_contain_text("at most a tenth of the rows")
    expect(page.get_by_role("alert")).to_contain_text("failed. It has used 1 job of this site's allowance.")


@with_and_without_script
def test_tabs_back_and_an_ended_session_keep_what_was_typed(tmp_path, console, link_for, has_script):
    def is_kept(title):
        expect(page.get_by_label("Title")).to_have_value(title)
        expect(page.get_by_label("Number of clusters", exact=True)).to_have_value("3")
        expect(page.locator("input[name=columns][value=c1]")).to_be_checked()

    names = ["bern", "genf", "chur", "sion", "brig"]
    cohorts = {"west": ["bern", "genf", "chur"], "south": ["bern", "sion", "brig"]}
    tables = dict(zip(names, dealt(blobs(500), 5), strict=True))
    with Served(tmp_path, tables, settings={"columns": ["c1", "c2"]}, cohorts=cohorts) as sites:
        for name in names:
            config = sites.folder(name).config
            config.write_text(config.read_text() + '\n[datasets.more]\npath = "data.csv"\n')
        anna = sites.add_user("bern", "anna", "analyst")
        sites.start()
        wait_for(lambda: all(sites.status(name) for name in names))
        page = console(anna, java_script_enabled=has_script)
        page.get_by_role("link", name="New study", exact=True).click()
        page.get_by_label("Title").fill("One")
        page.get_by_label("Number of clusters", exact=True).fill("3")
        page.locator("input[name=columns][value=c1]").check()
        page.get_by_role("link", name="See what each site offers").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Datasets")
        page.go_back()
        is_kept("One")
        for tab in ("south", "more"):
            page.get_by_role("button", name=re.compile(f"^{tab}")).click()
            expect(page.get_by_role("button", name=re.compile(f"^{tab}"), pressed=True)).to_be_visible()
            is_kept("One")

        page.get_by_label("Title").press("Enter")
        job = job_of(page)
        assert [sites.call("bern", "job", job=job)[name] for name in ("dataset", "cohort")] == ["more", "south"]
        page.go_back()
        is_kept("One")
        expect(page.locator("main")).to_contain_text(f"You have submitted this as job {job}")

        for title, come_back in (("Two", lambda: sign_in(page, anna)), ("Three", lambda: page.goto(link_for(anna)))):
            sites.kill("bern")  # which ends every session, and loses every draft
            sites.start("bern")
            wait_for(lambda: sites.status("bern"))
            page.get_by_label("Title").fill(title)
            page.get_by_role("button", name="Submit").click()
            expect(page.get_by_role("alert")).to_contain_text("Your session had ended, so nothing was recorded")
            come_back()
            expect(page.get_by_role("alert")).to_contain_text("Nothing was recorded")
            is_kept(title)
        assert len(sites.status("bern")["jobs"]) == 1


def test_submitting_again_keeps_the_model_that_the_clusters_are_numbered_like(sites, console):
    sites.run("genf", "run", "data", "-k", "3", "--out", "first")
    first = read_model(sites.root / "genf/first")["attestation"]["job"]
    (job := api.connect(sites.root / "genf").submit("data", 3, like=sites.root / "genf/first", seed=1)).result()
    sites.run("genf", "delete", first)
    page = console(sites.alice)
    page.goto(f"/jobs/{job.id}")
    page.get_by_role("link", name="Change and submit again").click()
    expect(page.locator("#like option:checked")).to_have_text(f"As before: the model of job {first}")
    submit(page, "4")
    expect(page.frame_locator("iframe").locator("#movement")).to_contain_text(f"numbered after those of job {first}")


def test_people_of_one_site_see_whose_job_it_is_and_why_labels_are_stale(sites, console):
    (done := api.connect(sites.root / "genf", sites.alice).submit("data", 2)).result()
    write_csv(sites.root / "genf/data.csv", TABLES["genf"][::-1])
    sites.offer("chur", approval="manual")
    cancelled = api.connect(sites.root / "genf", sites.alice).submit("data", 3)
    sites.run("genf", "cancel", cancelled.id, "--credential", sites.stefan)
    page = console(sites.lena)
    expect(page.locator(f"#job-{cancelled.id}")).to_contain_text(re.compile("by stefan.*alice at genf", re.S))
    page.goto(f"/jobs/{done.id}")
    expect(page.locator("#outcome")).to_contain_text("Do not join labels/genf.stale.csv to the table: the labels go by")
    assert re.search("alice at genf.*cancelled by stefan", sites.run("genf", "status", cancelled.id).stdout, re.S)
    wait_for(lambda: len(sites.status("bern")["jobs"]) == 2)
    assert not re.search("alice|stefan", json.dumps(sites.status("bern")))


def test_a_second_click_on_submit_makes_no_second_job(sites):
    sites.offer("genf", approval="manual")
    with sites.http(sites.alice) as http:
        form, origin = {"dataset": "data", "k": "2"}, {"Origin": str(http.base_url).rstrip("/")}
        places = {http.post("/new?draft=one", data=form, headers=origin).headers["location"] for _ in range(2)}
    assert len(places) == len(sites.status("genf")["jobs"]) == 1

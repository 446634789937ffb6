"""The console as analysts and stewards use it."""

import json
import re
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from skmeans_node import api
from tests.outcome_studies import study
from tests.service.conftest import TABLES, Served
from tests.service.console.conftest import offer_everywhere, submit, tab_to
from tests.support import blobs, dealt, wait_for, write_csv

pytestmark = pytest.mark.slow

PHONE = {"width": 360, "height": 740}
MARKUP = '<img src=x onerror="alert(1)"><b>{{7*7}}'


def test_a_study_from_form_to_report_by_keyboard_at_a_phones_width(sites, console):
    def fits(page):
        page.wait_for_load_state()  # its text can be found before its stylesheet has come
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], page.url

    def press(page, role, name, key="Enter"):
        target = page.get_by_role(role, name=name).first
        expect(target).to_be_visible()
        fits(page)
        tab_to(page, target)
        page.keyboard.press(key)

    offer_everywhere(sites)
    sites.offer("genf", max_jobs=1_000, columns=["c1", "c2"], approval="manual")
    analyst, steward = console(sites.lena, viewport=PHONE), console(sites.stefan, viewport=PHONE)
    press(analyst, "link", "New study")
    press(analyst, "checkbox", "c2", "Space")
    press(analyst, "textbox", "Number of clusters", "3")
    analyst.keyboard.press("Enter")
    expect(analyst.get_by_role("status").last).to_contain_text("genf needs its steward's approval")
    assert analyst.get_by_role("button", name="Approve").count() == 0

    expect(steward.locator("#attention")).to_contain_text("waits for your decision")  # with no reload
    press(steward, "link", "data, k = 3")
    expect(steward.locator("#request")).to_contain_text(re.compile(r"Columns to use\s+c2\b.*formal guarantee", re.S))
    press(steward, "button", "Approve")

    expect(analyst.frame_locator("iframe").locator("h1")).to_contain_text("3 clusters")
    with analyst.expect_download() as download:
        press(analyst, "link", "labels/genf.csv")
    assert len(download.value.path().read_text().splitlines()) == 1 + len(TABLES["genf"])

    press(steward, "link", "Its audit entries")
    expect(steward.locator("main")).to_contain_text(
        re.compile(r"intact.*fetched\s+by lena.*accepted\s+by stefan", re.S)
    )
    fits(steward)


def test_a_study_in_one_cohort_of_five_sites_while_another_site_is_down(tmp_path, console):
    names = ["zurich", "basel", "bern", "geneva", "lugano"]
    cohorts = {"heart": ["zurich", "basel", "bern"], "lung": ["bern", "geneva", "lugano"]}
    tables = dict(zip(names, dealt(blobs(500), 5), strict=True))
    with Served(tmp_path, tables, settings={"columns": ["c1", "c2"]}, cohorts=cohorts) as sites:
        sites.offer("lugano", columns=["c1", "c2"], approval="manual")
        people = sites.add_user("bern", "anna", "analyst"), sites.add_user("lugano", "sofia", "steward")
        sites.start(*names)
        wait_for(lambda: all(sites.status(name) for name in names))
        sites.kill("zurich")  # the first of the roster, and the other cohort's coordinator

        analyst, steward = map(console, people)
        expect(analyst.get_by_role("row", name=re.compile("^zurich"))).to_contain_text("down")
        analyst.get_by_role("link", name="Datasets").click()
        expect(analyst.locator("main")).to_contain_text(
            re.compile("no answer from zurich.*Cohort lung\\s+A study can use c1, c2", re.S)
        )
        analyst.get_by_role("link", name="New study", exact=True).click()
        expect(analyst.locator("form.study")).to_contain_text("will have to wait for zurich")
        analyst.get_by_role("button", name="lung").click()
        analyst.get_by_label("Title").fill("Kinds of asthma")
        analyst.get_by_label("Purpose").fill("To plan\na trial")
        analyst.locator("#field-columns").get_by_role("checkbox", name="c1").check()
        submit(analyst, "3")

        steward.locator("#attention").get_by_role("link", name="Kinds of asthma").click()
        expect(steward.locator("#request")).to_contain_text(re.compile("bern, geneva, lugano.*To plan a trial", re.S))
        steward.get_by_role("button", name="Approve").click()

        report = analyst.frame_locator("iframe").locator("body")
        expect(report).to_contain_text(re.compile("Kinds of asthma.*at 3 sites, in 3 clusters", re.S))
        assert "asked" not in [entry["event"] for entry in sites.audit("basel")]

        earlier = re.search(r"/jobs/(\w+)", analyst.url)[1]
        analyst.get_by_role("link", name="Change and submit again").click()
        analyst.get_by_label("Number the clusters like").select_option(earlier)
        submit(analyst, "2")
        expect(analyst.locator("#request")).to_contain_text(re.compile(f"cohort lung.*job {earlier}", re.S))


def test_a_refusal_appears_beside_its_field_and_nothing_typed_is_lost(sites, console):
    offer_everywhere(sites)
    sites.offer("chur", max_jobs=1_000, max_k=5)
    page = console(sites.alice)
    page.goto("/new")
    page.locator("#field-columns").get_by_role("checkbox", name="c1").check()
    submit(page, "many")
    expect(page.locator("#field-k")).to_contain_text("give a number")
    submit(page, "6")
    expect(page.locator("#field-k")).to_contain_text("chur refused the job: k=6 is over its limit of 5")
    expect(page.locator("#field-columns").get_by_role("checkbox", name="c1")).to_be_checked()

    expect(page.get_by_label("Epsilon")).to_be_hidden()
    page.get_by_role("radio", name="Differential privacy").check()
    submit(page, "3")
    expect(page.locator("#field-epsilon")).to_contain_text("needs “Epsilon”")
    page.get_by_label("Epsilon").fill("1")
    page.get_by_role("radio", name="Exact").check()
    submit(page, "3")
    expect(page.locator("#field-privacy")).to_contain_text("privacy exact is not allowed")
    assert page.locator(".faulty").count() == 1


def test_the_form_and_the_datasets_page_show_what_the_other_sites_offer(sites, console):
    offer_everywhere(sites, units={"c1": "kg"}, privacy=["blurred", "exact"])
    sites.offer("chur", max_jobs=1_000, columns=["c1"], units={"c1": "lb"})
    sites.offer("genf", max_jobs=1_000, approval="manual", privacy=["blurred", "exact"])  # it lists no columns
    page = console(sites.alice, viewport=PHONE)
    page.goto("/datasets")
    expect(page.get_by_role("row", name=re.compile("^genf"))).to_contain_text("not listed")
    expect(page.locator("dl")).to_contain_text(re.compile(r"c1\s+has different units\s+kg\s+bern\s+lb\s+chur"))
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    page.get_by_role("link", name="New study on data").click()
    expect(page.locator("#field-columns").get_by_role("checkbox", name="c1 kg the sites' units differ")).to_be_visible()
    expect(page.locator("#field-columns").get_by_role("checkbox", name="c2 not offered at chur")).to_be_visible()
    expect(page.get_by_role("radio", name=re.compile("^Exact.*Not allowed at chur"))).to_be_visible()
    page.locator("#field-columns").get_by_label("you can name others here").fill("height")
    submit(page, "2")
    expect(page.locator("#field-columns .fault")).to_contain_text("not every site offers the column 'height'")
    expect(page.locator("#field-columns").get_by_label("you can name others here")).to_have_value("height")


def test_a_first_look_and_then_a_prepared_study_reach_the_steward_and_the_files(sites, console):
    def download(name):
        with analyst.expect_download() as started:
            analyst.get_by_role("link", name=name, exact=True).click()
        return started.value.path().read_text()

    def approve_after_reading(words):
        analyst.wait_for_url("**/jobs/*")
        steward.goto(re.search(r"/jobs/\w+", analyst.url)[0])
        expect(steward.locator("#request")).to_contain_text(re.compile(words, re.S))
        steward.get_by_role("button", name="Approve").click()

    offer_everywhere(sites, filters=["c1"])
    sites.offer("genf", max_jobs=1_000, columns=["c1", "c2"], filters=["*"], approval="manual")
    analyst, steward = console(sites.alice), console(sites.stefan)
    analyst.goto("/new")
    expect(analyst.locator("#field-where")).to_contain_text("The stewards allow it on c1.")
    analyst.get_by_label("Number of clusters", exact=True).fill("3")
    analyst.get_by_label("Only describe").check()
    expect(analyst.get_by_role("heading", name="The clusters")).to_be_hidden()
    analyst.get_by_role("button", name="Submit").click()
    approve_after_reading(r"Only describe the columns\s+yes.*histogram and quartiles")
    assert "Number of clusters" not in steward.locator("#request").inner_text()
    assert list(json.loads(download("describe.json"))["columns"]) == ["c1", "c2"]

    analyst.get_by_role("link", name="Change and submit again").click()
    analyst.get_by_label("Only describe").uncheck()
    analyst.locator("#field-columns").get_by_role("checkbox", name="c1").check()
    analyst.locator("#field-profile").get_by_role("checkbox", name="c2").check()
    analyst.get_by_label("Transforms").fill("c1=clip:1,99")
    analyst.get_by_label("Resamples").fill("5")
    analyst.get_by_label("Weights").fill("c1=2")
    analyst.get_by_role("radio", name="Robust").check()
    analyst.get_by_label("Rows to use").fill("c2 > 0")
    submit(analyst, "2")
    expect(analyst.locator("#field-where .fault")).to_contain_text("“Rows to use” may not name 'c2'")
    analyst.get_by_label("Rows to use").fill("c1 > -100")
    submit(analyst, "2")
    approve_after_reading(
        r"c1 > -100.*c1=clip:1,99.*c1=2.*Robust.*compare by cluster\s+c2.*in 5 resamples.*Through the filter"
    )
    assert '\n"c2",' in download("profile.csv")
    study = tomllib.loads(download("study.toml"))
    asked = {"where": "c1 > -100", "transform": ["c1=clip:1,99"], "weight": ["c1=2"], "scale": "robust"}
    assert study.items() >= (asked | {"profile": ["c2"], "stability": 5}).items()
    assert len(json.loads(download("model.json"))["validity"]["stability"]) == 2


def test_a_steward_deletes_a_job_after_confirming(sites, console):
    (job := api.connect(sites.root / "genf").submit("data", 2)).result()
    analyst, steward = console(sites.alice), console(sites.stefan, java_script_enabled=False)
    for page in (analyst, steward):
        page.goto(f"/jobs/{job.id}")
    assert analyst.get_by_text("Delete").count() == 0
    steward.get_by_text("Delete at this site").click()
    expect(steward.get_by_text("This cannot be undone")).to_be_visible()
    assert analyst.reload().status == 200
    steward.get_by_role("button", name="Yes, delete it").click()
    expect(steward.get_by_role("heading", level=1)).to_have_text("Jobs")
    assert analyst.reload().status == 404
    assert sites.audit("genf", "--job", job.id)[-1].items() >= {"event": "deleted", "by": "stefan"}.items()


def test_text_from_users_and_other_sites_stays_text(sites, console):
    for name, rows in TABLES.items():
        write_csv(sites.root / name / "odd.csv", rows, ['"{}"'.format(MARKUP.replace('"', '""')), "c2"])
    offer_everywhere(sites, path="odd.csv", columns=[MARKUP, "c2"])
    page, node = console(sites.stefan), api.connect(sites.root / "bern")
    (done := node.submit("data", 2, columns=[MARKUP])).result()
    sites.offer("genf", max_jobs=1_000, path="odd.csv", columns=[MARKUP, "c2"], approval="manual")
    denied = node.submit("data", 3, columns=[MARKUP])
    sites.await_approval("genf", denied.id)
    page.goto(f"/jobs/{denied.id}")
    page.get_by_label("reason").fill(MARKUP)
    page.get_by_role("button", name="Deny").click()
    expect(page.locator("#progress")).to_contain_text(MARKUP)
    of_jobs = f"/new?again={denied.id}", f"/jobs/{MARKUP}", f"/jobs/{done.id}"
    for path in ("/", "/datasets", "/jobs", "/new", "/audit", *of_jobs):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main img, main b").count() == 0, path
    expect(page.frame_locator("iframe").locator("body")).to_contain_text(MARKUP)


def test_a_steward_confirms_a_column_whose_unit_is_in_doubt(sites, console):
    write_csv(sites.root / "genf/grams.csv", TABLES["genf"] * [1, 1_000] + [0, 50_000])
    offer_everywhere(sites, confirmed_units=["c2"])  # seen from them, it is they who differ
    sites.offer("genf", max_jobs=1_000, path="grams.csv")
    page, job = console(sites.stefan), api.connect(sites.root / "bern").submit("data", 2)
    sites.await_approval("genf", job.id)
    page.goto(f"/jobs/{job.id}")
    expect(page.locator("#decision")).to_contain_text("values of c2 lie far")
    page.get_by_label("c2 is in the right unit").check()
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator("#progress")).to_contain_text("done")
    assert page.get_by_role("link", name="labels/").count() == 0


def test_an_analyst_and_another_sites_page_reach_nothing_of_a_stewards(sites, console):
    sites.offer("genf", max_jobs=1_000, approval="manual")
    job = api.connect(sites.root / "bern").submit("data", 2)
    sites.await_approval("genf", job.id)
    analyst, steward = console(sites.alice), console(sites.stefan)
    assert analyst.goto("/audit").status == 403
    for path in (*(f"/jobs/{job.id}/{act}" for act in ("approve", "deny", "delete")), "/datasets/data/renew"):
        assert analyst.evaluate("path => fetch(path, {method: 'POST'}).then(r => r.status)", path) == 403
    approve = f"/jobs/{job.id}/approve"
    assert steward.context.request.post(approve).status == 403  # the cookie, but no origin
    assert steward.context.request.post(f"/api/v1{approve}").status == 401

    class Elsewhere(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<form method=post action="{steward.origin}{approve}"><button>Go</button>'.encode())

    # Another port of the same host, to which the browser does send the cookie.
    with ThreadingHTTPServer(("127.0.0.1", 0), Elsewhere) as elsewhere:
        threading.Thread(target=elsewhere.serve_forever, daemon=True).start()
        other = steward.context.new_page()
        other.goto(f"http://127.0.0.1:{elsewhere.server_port}/")
        other.get_by_role("button").click()
        expect(other.locator("main")).to_contain_text("no request from another site's page")
        elsewhere.shutdown()
    assert "accepted" not in [entry["event"] for entry in sites.audit("genf", "--job", job.id)]
    job.cancel()


def test_a_link_works_once_and_a_session_ends_with_its_credential(sites, console):
    credential = sites.add_user("bern", "carla", "analyst")
    page = console(credential, java_script_enabled=False)
    expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
    assert json.loads(credential.read_text())["token"] not in str(page.context.cookies()) + page.link
    page.get_by_role("button", name="Sign out").click()
    assert page.goto(page.link).status == 401

    for path, heading in ((sites.alice, "Sign in"), (credential, "Overview")):
        page.get_by_label("Your credential").set_input_files(path)
        with page.expect_navigation():
            page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("heading", level=1)).to_have_text(heading)
    sites.run("bern", "user", "remove", "carla")
    assert page.goto("/jobs").status == 401


def test_the_overview_follows_a_site_that_goes_and_comes_back(sites, console):
    page = console(sites.alice)
    row = page.locator("#sites").get_by_role("row", name=re.compile("^chur"))
    sites.kill("chur")
    expect(row).to_contain_text("down")
    assert page.locator(".ring .hop.down").count() == 2
    sites.start("chur")
    wait_for(lambda: sites.status("chur"))
    expect(row).to_contain_text("bern: direct")
    sites.await_links()


def test_outcomes_from_the_form_to_the_curves(sites, console):
    rows, columns = study(900, 3, 0), ["x", "y", "age", "time", "died"]
    for site, name in enumerate(sites.names):
        rows[rows.site == site][columns].to_csv(sites.root / name / "data.csv", index=False)
    offer_everywhere(sites, columns=columns)
    page = console(sites.alice)
    page.get_by_role("link", name="New study").first.click()
    page.get_by_label("Survival time and event").fill("time, died")
    page.locator("input[name=adjust][value=age]").check()
    for name in ("time", "died"):
        page.locator(f"input[name=columns][value={name}]").uncheck()
    submit(page, "3")
    expect(page.get_by_role("link", name="survival.svg")).to_be_visible()
    page.goto(page.get_by_role("link", name="report.html").get_attribute("href"))
    expect(page.get_by_role("img", name="Kaplan-Meier curves by cluster")).to_be_visible()
    expect(page.get_by_role("img", name="Forest plot")).to_contain_text("adjusted for age and site")

"""What a steward is asked and told, and that no click answers another question than the one on screen."""

import re
import signal

import pytest
from playwright.sync_api import expect

from skmeans_node import api
from tests.service.conftest import TABLES
from tests.service.console.conftest import offer_everywhere
from tests.support import wait_for, write_csv

MANUAL = {"max_jobs": 1_000, "columns": ["c1", "c2"], "approval": "manual"}


def waiting_job(sites, k=2, **options):
    job = api.connect(sites.root / "bern").submit("data", k, **options)
    sites.await_approval("genf", job.id)
    return job


def events(sites, job):
    return [entry["event"] for entry in sites.audit("genf", "--job", job.id)]


@pytest.fixture
def in_grams(sites):
    """A job that waits for approval, and will then be held for the unit of c2."""
    write_csv(sites.root / "genf/grams.csv", TABLES["genf"] * [1, 1_000] + [0, 50_000])
    offer_everywhere(sites, confirmed_units=["c2"])
    sites.offer("genf", path="grams.csv", **MANUAL)
    return waiting_job(sites)


def approve_until_held(sites, job):
    sites.run("genf", "approve", job.id)
    wait_for(lambda: sites.call("genf", "job", job=job.id)["doubted_columns"])


@pytest.mark.parametrize("has_script", [True, False])
def test_a_stale_approve_gets_the_new_question(sites, console, in_grams, has_script):
    page = console(sites.stefan, java_script_enabled=has_script)
    page.goto(f"/jobs/{in_grams.id}")
    page.get_by_role("button", name="Approve").hover()
    approve_until_held(sites, in_grams)
    if has_script:
        expect(page.locator("#connection")).to_contain_text("There is news")
    page.mouse.down()
    page.mouse.up()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("Nothing was recorded.*'c2' may be in another unit"))
    expect(page.locator("#decision")).to_contain_text("A confirmation lasts")
    expect(page.locator("#progress")).to_contain_text("held for this site's steward, since c2 may be in another unit")
    expect(page.locator("#cost")).to_contain_text("It has used 1 job of this site's allowance. Going on uses no more.")
    page.get_by_role("button", name="Confirm").click()  # with no tick
    assert "confirmed" not in events(sites, in_grams)

    page.get_by_label("c2 is in the right unit").check()
    page.get_by_role("button", name="Confirm").click()
    in_grams.result()
    assert [entry["by"] for entry in sites.audit("genf", "--event", "confirmed")] == ["stefan"]


def test_a_decision_names_its_question_over_http_and_on_the_command_line(sites, in_grams):
    assert "held for no column" in sites.run("genf", "approve", in_grams.id, "--confirm", "c2", ok=False).stderr
    approve_until_held(sites, in_grams)
    sites.offer("genf", path="grams.csv", **MANUAL | {"max_jobs": 1})  # used up by this job, which has paid
    for line in (["approve", in_grams.id], ["approve", in_grams.id, "--confirm", "c1"]):
        assert f"`skmeans approve {in_grams.id} --confirm c2`" in sites.run("genf", *line, ok=False).stderr
    with sites.http(sites.stefan) as http:
        for body in (None, {"confirm": []}, {"confirm": ["c1", "c2"]}):
            assert http.post(f"/api/v1/jobs/{in_grams.id}/approve", json=body).status_code == 409
    assert "confirmed" not in events(sites, in_grams)
    assert "confirmation lasts" in sites.run("genf", "approve", in_grams.id, "--confirm", "C2").stdout
    in_grams.result()


def test_updates_keep_a_half_typed_reason_and_enter_denies_nothing(sites, console, in_grams):
    page = console(sites.stefan)
    page.goto(f"/jobs/{in_grams.id}")
    page.get_by_label("reason").focus()
    page.keyboard.press("Enter")
    page.keyboard.type("not in the")
    approve_until_held(sites, in_grams)
    expect(page.locator("#decision")).to_contain_text("values of c2 lie far")
    page.keyboard.type(" plan")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#progress")).to_contain_text("its steward denied it: not in the plan")
    expect(page.locator("#progress")).to_contain_text("approved by steward, and denied by stefan")


def test_the_list_of_jobs_neither_swallows_a_click_nor_moves_under_it(sites, console):
    sites.offer("genf", **MANUAL)
    first, page = waiting_job(sites, title="First"), console(sites.stefan)
    page.goto("/jobs")
    link = page.get_by_role("link", name="First")
    link.focus()
    waiting_job(sites, title="Second")
    expect(page.get_by_role("link", name="Second")).to_be_visible()
    expect(link).to_be_focused()

    link.hover()
    page.mouse.down()
    waiting_job(sites, title="Third")
    expect(page.locator("#connection")).to_contain_text("There is news")
    page.mouse.up()
    page.wait_for_url(f"**/jobs/{first.id}")


def test_a_repeat_is_free_and_a_job_that_no_longer_fits_offers_renewal(sites, console):
    sites.offer("genf", **MANUAL | {"max_jobs": 1})
    first, other, page = waiting_job(sites), waiting_job(sites, 3), console(sites.stefan)
    page.goto(f"/jobs/{first.id}")
    expect(page.locator("#cost")).to_contain_text(
        "It will use 1 job of this site's allowance. The dataset has 1 of its"
    )
    page.get_by_role("button", name="Approve").click()
    first.result()

    repeat = waiting_job(sites)
    page.goto(f"/jobs/{repeat.id}")
    expect(page.locator("#cost")).to_contain_text("It repeats an earlier job, so it is free")
    page.get_by_role("button", name="Approve").click()
    repeat.result()
    page.reload()
    expect(page.locator("#cost")).to_contain_text("It was a repeat, so it used none")

    page.goto(f"/jobs/{other.id}")
    expect(page.locator("#obstacle")).to_contain_text("has served 1 of its 1 jobs")
    assert page.get_by_role("button", name="Approve").count() == 0
    assert "nothing was approved" in sites.run("genf", "approve", other.id, ok=False).stderr
    page.get_by_text("Renew the allowance").click()
    page.get_by_role("button", name="Yes, renew it").click()
    page.get_by_role("button", name="Approve").click()
    other.result()


def test_a_typo_in_the_settings_is_named_and_kills_no_waiting_job(sites, console):
    sites.offer("genf", **MANUAL)
    job, page = waiting_job(sites), console(sites.stefan)
    sites.offer("genf", max_job=5, **MANUAL)
    for path in ("/", "/datasets", "/new"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text("site.toml cannot be read")
        assert not re.search("offers no dataset|No dataset", page.locator("main").inner_text())
    page.goto(f"/jobs/{job.id}")
    expect(page.locator("#obstacle")).to_contain_text("max_job: there is no such setting")
    assert page.get_by_role("button", name="Approve").count() == 0
    assert "max_job" in sites.run("genf", "approve", job.id, ok=False).stderr
    sites.offer("genf", **MANUAL)
    page.get_by_role("button", name="Approve").click()
    job.result()


def test_the_shares_of_a_budget_add_up(sites, console):
    offer_everywhere(sites, privacy=["dp"], bounds={"*": [-40, 40]}, epsilon_budget=6)
    page = console(sites.alice)
    page.goto("/new")
    page.get_by_label("Number of clusters", exact=True).fill("2")
    page.get_by_role("radio", name="Differential privacy").check()
    page.get_by_label("Epsilon").fill("3")
    expect(page.locator("#cost")).to_contain_text("Its epsilon of 3 takes")
    price = float(re.search(r"takes ([\d.]+)%", page.locator("#cost").inner_text())[1])
    page.get_by_role("button", name="Submit").click()
    expect(page.locator("#progress")).to_contain_text("done")
    used = float(re.search(r"has spent ([\d.]+)%", page.locator("#cost").inner_text())[1])
    page.goto("/")
    for text in (page.locator("#datasets").inner_text(), sites.run("genf", "status").stdout):
        spent, left = map(float, re.search(r"([\d.]+)% is spent and ([\d.]+)% is left", text).groups())
        assert 25 < spent == used <= price < 33 and spent + left == pytest.approx(100)
        assert "Shares add up, and epsilons do not" in text


def test_the_overview_of_a_node_that_hangs_shows_no_site_as_up(sites, console):
    page = console(sites.alice)
    states = page.locator("#sites .badge")
    expect(states).to_have_text(["up"] * 3)
    sites.processes["genf"].send_signal(signal.SIGSTOP)
    expect(states).to_have_text(["unknown"] * 3)
    expect(page.locator("#connection")).to_contain_text("does not answer")
    expect(page.locator(".ring")).to_be_hidden()
    sites.processes["genf"].send_signal(signal.SIGCONT)
    expect(states).to_have_text(["up"] * 3)
    expect(page.locator("#connection")).to_be_hidden()


def test_the_audit_log_is_filtered_and_names_titles_and_filters(sites, console):
    def shown(**chosen):
        page.goto("/audit")
        page.get_by_label("Job", exact=True).fill(chosen.pop("job", ""))
        for label, value in chosen.items():
            page.get_by_label(label).select_option(value)
        with page.expect_navigation():
            page.get_by_role("button", name="Show").click()
        return [text.split()[0] for text in page.locator("tbody th").all_inner_texts()]

    offer_everywhere(sites, filters=["c1"])
    jobs = [
        api.connect(sites.root / "genf", who).submit("data", 2, **options)
        for who, options in ((sites.alice, {"title": "Adults", "where": "c1 > -99"}), (sites.lena, {}))
    ]
    for job in jobs:
        job.result()
    page = console(sites.stefan)
    assert sorted(shown(job=jobs[0].id[:6].upper())) == ["accepted", "asked", "charged", "done", "summed"]
    expect(page.locator("tbody")).to_contain_text("the study “Adults” on data, with the rows where “c1 > -99”")
    expect(page.locator("tbody")).to_contain_text(f"and {events(sites, jobs[0]).count('summed') - 1} more")
    assert shown(Person="alice") == ["asked"]
    assert shown(Person="lena", Kind="fetched") == ["fetched"]
    assert shown(Kind="done") == ["done", "done"]
    with sites.http(sites.stefan) as http:
        found = http.get("/api/v1/audit", params={"job": jobs[1].id[:6], "by": "lena", "event": "asked"}).json()
    assert found["entries"] == sites.audit("genf", "--by", "lena", "--event", "asked") != []

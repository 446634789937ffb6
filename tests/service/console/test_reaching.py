"""Other ways to the console: a host name with the organisation's certificate, Firefox, and after time has passed."""

import os
import subprocess
from contextlib import closing

import pytest
from playwright.sync_api import Error, expect
from selenium import webdriver
from selenium.common import WebDriverException
from selenium.webdriver import Keys

from skmeans_node import api
from tests.service.console.conftest import HOST_NAME, PATIENCE_MS, launch, offer_everywhere, sign_in, submit
from tests.support import free_ports, program, wait_for


def test_direct_https_under_a_host_name_with_a_trusted_certificate(stopped, playwright, tmp_path):
    def run(line):
        subprocess.run(line.split(), cwd=tmp_path, check=True, capture_output=True)

    new = f"{program('openssl')} req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30"
    run(f"{new} -subj /CN=Hospital -keyout ca.key -out ca.pem")
    extensions = f"-addext subjectAltName=DNS:{HOST_NAME} -addext basicConstraints=CA:FALSE"
    run(f"{new} -subj /CN=node -keyout node.key -out node.pem -CA ca.pem -CAkey ca.key {extensions}")
    (tmp_path / ".pki/nssdb").mkdir(parents=True)
    run(f"{program('certutil')} -d sql:.pki/nssdb -N --empty-password")
    run(f"{program('certutil')} -d sql:.pki/nssdb -A -t C,, -n Hospital -i ca.pem")
    (port,), config = free_ports(1), stopped.folder("genf").config
    url = f"https://{HOST_NAME}:{port}"
    config.write_text(
        f'control_listen = "127.0.0.1:{port}"\ncontrol_url = "{url}"\ncontrol_certificate = "{tmp_path}/node.pem"\n'
        f'control_key = "{tmp_path}/node.key"\n{config.read_text()}'
    )
    stopped.start().await_links()

    with closing(launch(playwright)) as stranger, pytest.raises(Error, match="CERT_AUTHORITY_INVALID"):
        stranger.new_page().goto(url)
    with closing(launch(playwright, env=os.environ | {"HOME": str(tmp_path)})) as browser:
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.goto(f"{url}/new?dataset=data")
        sign_in(page, stopped.alice)
        submit(page, "3")
        expect(page.frame_locator("iframe").locator("h1")).to_contain_text("3 clusters")
        assert [(each["secure"], each["httpOnly"]) for each in page.context.cookies()] == [(True, True)]


@pytest.fixture
def move_clock(stopped, tmp_path):
    """Of the node of the three people. It is a real one, whose clocks libfaketime moves."""
    offset = tmp_path / "offset"

    def move(text):
        offset.with_suffix(".new").write_text(text)
        offset.with_suffix(".new").replace(offset)

    move("+0")
    library = subprocess.check_output([program("faketime"), "-m", "-f", "+0", "printenv", "LD_PRELOAD"], text=True)
    settings = [f"LD_PRELOAD={library.strip()}", f"FAKETIME_TIMESTAMP_FILE={offset}", "FAKETIME_NO_CACHE=1"]
    settings.append("FAKETIME_DONT_FAKE_MONOTONIC=0")
    stopped.wrappers["genf"] = ["env", *settings]
    return move


def test_links_sessions_and_waiting_jobs_expire(move_clock, sites, console, link_for):
    sites.offer("genf", approval="manual")
    job = api.connect(sites.root / "bern").submit("data", 2, wait=7 * 24 * 3600)  # or a leap would seem a silence
    sites.await_approval("genf", job.id)
    early, late = link_for(sites.stefan), link_for(sites.stefan)
    page = console(sites.stefan, java_script_enabled=False)
    move_clock("+5m")
    assert page.context.request.get(early).status == 200
    move_clock("+11m")
    page.goto(late)
    expect(page.get_by_role("alert")).to_contain_text("This link has been used, or is too old")

    move_clock("+11h")
    assert page.goto(f"/jobs/{job.id}").status == 200
    page.get_by_label("reason").fill("too vague")
    move_clock("+13h")
    page.get_by_role("button", name="Deny").click()
    expect(page.get_by_role("alert")).to_contain_text("nothing was recorded")
    sign_in(page, sites.stefan)
    expect(page.get_by_label("reason")).to_have_value("too vague")
    assert job.status()["state"] == "waiting"

    move_clock("+169h")
    page.reload()
    sign_in(page, sites.stefan)
    wait_for(lambda: page.reload() and page.locator(".badge.refused").count())
    expect(page.locator("#progress")).to_contain_text("did not decide within a week")
    expect(page.locator("#cost")).to_contain_text("It used none")


def test_signing_in_leads_to_no_other_site(genf):
    with genf.http(genf.alice) as http:
        origin = {"Origin": str(http.base_url).rstrip("/")}
        for back, led_to in [("/jobs?x=1", "/jobs?x=1"), ("//other.test", "/"), ("/\\other.test", "/"), ("http:", "/")]:
            credential = {"credential": genf.alice.read_bytes()}
            answer = http.post("/sign-in", params={"back": back}, files=credential, headers=origin)
            assert answer.headers["location"] == led_to


@pytest.mark.parametrize("has_script", [True, False])
def test_a_study_in_firefox(sites, link_for, has_script):
    def found(selector, text=""):
        def look():
            try:
                return next(
                    (each for each in firefox.find_elements("css selector", selector) if text in each.text), None
                )
            except WebDriverException:  # the page changed meanwhile
                return None

        return wait_for(look)

    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox-esr")
    options.add_argument("--headless")
    (closed_port,) = free_ports(1)  # as the proxy for all but loopback, so that it reaches nothing else
    proxy = {"type": 1, "http": "127.0.0.1", "ssl": "127.0.0.1", "http_port": closed_port, "ssl_port": closed_port}
    for name, value in proxy.items():
        options.set_preference(f"network.proxy.{name}", value)
    options.set_preference("network.proxy.failover_direct", False)
    options.set_preference("javascript.enabled", has_script)
    offer_everywhere(sites)
    sites.offer("genf", columns=["c1", "c2"], approval="manual")
    with webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver"))) as firefox:
        firefox.get(link_for(sites.stefan))
        found("nav a", "New study").send_keys(Keys.ENTER)
        found("#title").send_keys("In Firefox")
        wait_for(lambda: not found("#field-epsilon").is_displayed())
        found("#k").send_keys("many", Keys.ENTER)
        found("#k-fault", "give a number")
        found("main a", "See what each site offers").send_keys(Keys.ENTER)
        found("h1", "Datasets")
        firefox.back()
        assert found("#title").get_property("value") == "In Firefox"
        found("#k").clear()
        found("#k").send_keys("2..4", Keys.ENTER)
        if not has_script:
            job = wait_for(lambda: sites.status("genf")["jobs"])[0]["id"]
            sites.await_approval("genf", job)
            found("noscript a", "Refresh").send_keys(Keys.ENTER)
        found("button", "Approve").send_keys(Keys.ENTER)
        if not has_script:
            api.connect(sites.root / "genf").job(job).result()
            firefox.refresh()
        found(".tabs a", "k = 4").send_keys(Keys.ENTER)
        found("h2", "Files for k = 4")
        firefox.switch_to.frame(found("iframe"))
        found(".lead", "in 4 clusters")

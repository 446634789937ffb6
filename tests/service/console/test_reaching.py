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
from tests.deployment.surroundings import issue_certificate, movable_clock
from tests.service.console.conftest import HOST_NAME, PATIENCE_MS, launch, offer_everywhere, sign_in, submit
from tests.support import free_ports, program, wait_for


@pytest.fixture
def trusting_home(tmp_path):
    """A home folder whose browser trusts the authority of node.pem."""
    issue_certificate(tmp_path, HOST_NAME)
    (tmp_path / ".pki/nssdb").mkdir(parents=True)
    for step in ("-N --empty-password", "-A -t C,, -n Hospital -i ca.pem"):
        subprocess.run([program("certutil"), "-d", "sql:.pki/nssdb", *step.split()], cwd=tmp_path, check=True)
    return os.environ | {"HOME": str(tmp_path)}


def assert_a_study_runs(playwright, home, url, credential):
    with closing(launch(playwright, env=home)) as browser:
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.goto(f"{url}/new?dataset=data")
        sign_in(page, credential)
        submit(page, "3")
        expect(page.frame_locator("iframe").locator("h1")).to_contain_text("3 clusters")
        assert [(each["secure"], each["httpOnly"]) for each in page.context.cookies()] == [(True, True)]


def test_behind_nginx_with_its_default_headers(stopped, playwright, trusting_home, tmp_path):
    (inner, outer), config = free_ports(2), stopped.folder("genf").config
    url = f"https://{HOST_NAME}:{outer}"
    config.write_text(f'control_listen = "127.0.0.1:{inner}"\ncontrol_url = "{url}"\n{config.read_text()}')
    folders = "".join(
        f"{kind}_temp_path {tmp_path}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (tmp_path / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {tmp_path}/nginx.pid; error_log stderr; events {{}}
        http {{ access_log off; {folders} server {{
            listen 127.0.0.1:{outer} ssl; ssl_certificate {tmp_path}/node.pem; ssl_certificate_key {tmp_path}/node.key;
            location / {{ proxy_pass https://127.0.0.1:{inner}; proxy_ssl_protocols TLSv1.3; }}
        }} }}""")
    with subprocess.Popen([program("nginx"), "-e", "stderr", "-c", tmp_path / "nginx.conf"]) as nginx:
        try:
            stopped.start().await_links()
            assert_a_study_runs(playwright, trusting_home, url, stopped.alice)
        finally:
            nginx.terminate()
    with stopped.http(stopped.stefan) as http:
        for origin, status in ((url, 200), (f"https://{HOST_NAME}", 403), (url.replace("https", "http"), 403)):
            answer = http.post(f"https://127.0.0.1:{inner}/api/v1/datasets/data/renew", headers={"Origin": origin})
            assert answer.status_code == status


def test_direct_https_under_a_host_name_with_a_trusted_certificate(stopped, playwright, trusting_home, tmp_path):
    (port,), config = free_ports(1), stopped.folder("genf").config
    url = f"https://{HOST_NAME}:{port}"
    config.write_text(
        f'control_listen = "127.0.0.1:{port}"\ncontrol_url = "{url}"\ncontrol_certificate = "{tmp_path}/node.pem"\n'
        f'control_key = "{tmp_path}/node.key"\n{config.read_text()}'
    )
    stopped.start().await_links()

    with closing(launch(playwright)) as stranger, pytest.raises(Error, match="CERT_AUTHORITY_INVALID"):
        stranger.new_page().goto(url)
    assert_a_study_runs(playwright, trusting_home, url, stopped.alice)


@pytest.fixture
def move_clock(stopped, tmp_path):
    """Of the node of the three people."""
    stopped.wrappers["genf"], move = movable_clock(tmp_path)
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
            found("noscript a", "Refresh")
            firefox.refresh()  # unlike a key on that link, it waits for the new page
        found("button", "Approve").send_keys(Keys.ENTER)
        if not has_script:
            api.connect(sites.root / "genf").job(job).result()
            firefox.refresh()
        found(".tabs a", "k = 4").send_keys(Keys.ENTER)
        found("h2", "Files for k = 4")
        firefox.switch_to.frame(found("iframe"))
        found(".lead", "in 4 clusters")

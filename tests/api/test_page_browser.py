"""The page in real Chromium, served by the real daemon."""

import pytest

from tests.support import needs
from tests.support.fake_nvml import Driver
from tests.support.waiting import wait_for

needs.package("playwright")

from playwright.sync_api import expect, sync_playwright  # noqa: E402

expect.set_options(timeout=30_000)

MARKUP = "<img src=x onerror=alert(1)>"
STEPPING = f"""
import threading, time
vitalsd.instrument.install()
def work():
    while True:
        vitalsd.step()
        time.sleep(0.02)
threading.Thread(target=work, daemon=True).start()
for i in range(150):
    vitalsd.vital("Many").gauge(f"g{{i}}").set(i)
vitalsd.set_vital("Note", "text", {MARKUP!r})
pause()
raise ValueError({MARKUP!r})
"""


@pytest.fixture(scope="module")
def browser():
    chromium = needs.program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    """A test fails if the page's script raised, or the page broke its own security policy."""
    page, complaints = browser.new_page(), []
    page.on("pageerror", complaints.append)
    page.on("console", lambda said: "Security Policy" in said.text and complaints.append(said.text))
    yield page
    page.close()
    assert not complaints


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_page_follows_a_job_and_keeps_the_readers_place(page, start_daemon, start_program):
    daemon, asked = start_daemon(), []
    page.on("request", lambda request: asked.append(request.url))
    policy = page.goto(daemon.url).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    expect(page.locator("#workloads")).to_contain_text("No workload is recording")

    program = start_program(STEPPING, VITALSD_WORKLOAD="tuning")
    expect(page.locator("#workloads")).to_contain_text("at step")
    expect(page.locator("#charts .series").first).to_have_text("tuning rank 0")
    page.locator("#events summary").click()
    search, rows = page.get_by_role("searchbox"), page.locator("#vitals tbody tr")
    expect(rows).to_have_count(100)
    search.fill("onerror")
    expect(rows.locator(".value")).to_have_text([MARKUP])
    search.fill("many.g1")
    expect(rows).to_have_count(61)
    page.locator(".results").evaluate("box => box.scrollTop = 300")
    place = search.bounding_box()["y"]

    program.resume()
    expect(page.locator("#verdict")).to_have_class("workload")
    expect(page.locator("#findings")).to_contain_text(f"ValueError: {MARKUP}")
    assert page.locator("main img").count() == 0
    assert page.locator("#marks .finding_opened").count() == 1
    expect(search).to_be_focused()
    expect(search).to_have_value("many.g1")
    expect(rows).to_have_count(61)
    assert search.bounding_box()["y"] == pytest.approx(place, abs=2)
    assert page.locator(".results").evaluate("box => box.scrollTop") == 300
    assert page.locator("#events").evaluate("details => details.open")

    page.get_by_role("link", name="5 min", exact=True).click()
    expect(page.locator("#charts h2")).to_contain_text("Last 5 minutes")
    page.reload()
    expect(page.locator("#charts h2")).to_contain_text("Last 5 minutes")
    expect(search).to_have_value("many.g1")
    assert all(url.startswith(daemon.url + "/") for url in asked)


def test_a_lost_gpu_shows_in_light_and_dark_and_on_a_phone(page, start_daemon, tmp_path):
    driver = Driver(tmp_path, gpus=2)
    driver.set(0, utilization=97, power_mw=650_000, temperature=None)
    daemon = start_daemon(**driver.environment)
    page.goto(daemon.url)
    for shown in ("97%", "650 W of 700 W"):
        expect(page.locator("#gpu-0 .meters")).to_contain_text(shown)
    expect(page.locator("[aria-label='GPU power'] .series")).to_have_text(["GPU 0", "GPU 1"])
    expect(page.locator("[aria-label='GPU temperature'] .series")).to_have_text(["GPU 1"])

    driver.xid(1, 79)
    wait_for(lambda: daemon.items("/v1/xids"))
    driver.lose(1)
    expect(page.locator("#findings h3").first).to_have_text("device_lost")
    expect(page.locator("#verdict")).to_have_class("device")
    expect(page.locator("#gpu-1")).to_contain_text("Xid 79")
    assert page.locator("#gpu-1 .meters").count() == 0
    assert page.locator("#marks .xid").count() == 1

    brightness = "+getComputedStyle(document.body).{}.match(/\\d+/)[0]"
    for scheme, sign in (("light", 1), ("dark", -1)):
        page.emulate_media(color_scheme=scheme)
        ground, text = (page.evaluate(brightness.format(n)) for n in ("backgroundColor", "color"))
        assert sign * (ground - text) > 150
    page.locator("#gpu-0 summary").click()
    for width in (320, 1000):
        page.set_viewport_size({"width": width, "height": 700})
        assert fits(page)


def test_behind_a_proxy_the_page_says_when_it_has_lost_the_daemon(page, start_daemon):
    daemons = [start_daemon()]
    front = f"{daemons[0].url}/nodes/a/"

    def forward(route):
        if daemons[-1].process.poll() is not None:
            return route.abort()
        assert route.request.url.startswith(front)
        answer = daemons[-1].http.get(route.request.url.removeprefix(front))
        return route.fulfill(body=answer.content, content_type=answer.headers["content-type"])

    page.route("**/*", forward)
    page.goto(front)
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.locator("header")).to_have_css("display", "flex")

    daemons[0].stop()
    expect(page.get_by_role("alert")).to_contain_text("Lost the daemon")
    expect(page).to_have_title("Lost the daemon · vitalsd")

    daemons.append(start_daemon())
    expect(page.get_by_role("alert")).to_be_hidden()
    assert "Lost" not in page.title()

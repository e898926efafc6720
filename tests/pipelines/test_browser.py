import re
import shutil
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.pipelines.support import (
    CLASSES,
    alive,
    family,
    finish,
    free_port,
    kill_tree,
    listening,
    sockets,
    start,
    wait_for,
)

pytestmark = pytest.mark.slow
_FLAGS = [
    "--disable-background-networking",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture
def page():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_FLAGS)
        expect.set_options(timeout=30_000)
        yield browser.new_page(viewport={"width": 1400, "height": 1000})
        browser.close()


def test_the_report_stands_alone_and_names_stay_text(pipeline, page, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(shutil.copy(pipeline.root / "results/report.html", tmp_path / "report.html").as_uri())
    page.screenshot(path=tmp_path / "report.png", full_page=True)
    expect(page.locator("#runs")).to_contain_text("hybrid (small)")
    expect(page.locator("#photo_to_labels")).to_contain_text(CLASSES[1])
    for picture in ("against the number of pairs", "against one λ", "validation curve", "main: test scenes", "worst"):
        assert page.get_by_alt_text(picture).first.evaluate("image => image.naturalWidth") > 0
    assert page.locator("script").count() == 0
    assert [url for url in requests if not url.startswith("data:")] == [page.url]


def test_the_dashboard_shows_a_run_after_the_workspace_has_moved(pipeline, moved, page, tmp_path):
    port, hidden = free_port(), pipeline.root.with_name("hidden")
    pipeline.root.rename(hidden)
    ui = start(moved, "fewpair", "ui", "--port", port, "--no-browser")
    try:
        wait_for(lambda: listening(port), ui)
        page.goto(re.search(r"http://\S+", ui.stdout.readline()).group())
        expect(page.get_by_role("link", name="sweep of main, depth")).to_be_visible()
        page.screenshot(path=tmp_path / "runs.png")
        page.get_by_role("link", name="main", exact=True).click()
        page.get_by_role("tab", name="Model metrics").click()
        page.get_by_placeholder("Search metric charts").fill("val/photo_to_labels/miou")
        expect(page.locator(".js-plotly-plot .js-line").first).to_be_attached()
        page.screenshot(path=tmp_path / "curve.png")
        page.get_by_placeholder("Search metric charts").fill("samples_labels_to_photo")
        picture = page.locator("main img[src^='blob:']").first

        def step_on():
            page.get_by_role("slider").first.press("ArrowRight")
            page.wait_for_timeout(1000)
            return picture.count() and picture.evaluate("image => image.naturalWidth")

        assert wait_for(step_on, timeout=60) > 100
        picture.scroll_into_view_if_needed()
        page.screenshot(path=tmp_path / "pictures.png")

        members = family(ui)
        assert sockets(ui) == {"127.0.0.1"}
        ui.send_signal(signal.SIGINT)
        finish(ui, timeout=20)
        wait_for(lambda: not alive(members), timeout=10)
    finally:
        kill_tree(ui)
        hidden.rename(pipeline.root)

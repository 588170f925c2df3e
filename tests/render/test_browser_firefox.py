"""The main browser tests again, in Firefox."""

import base64
import re
import shutil
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest
from pages import LOG, build_site, wide_rows
from support import missing

from reportgen.analysis.smoothing import centred_average

try:
    with warnings.catch_warnings(action="ignore"):
        from marionette_driver import By
        from marionette_driver.keys import Keys
        from marionette_driver.marionette import Marionette
except ImportError:
    missing("marionette_driver")
if not (FIREFOX := shutil.which("firefox-esr") or shutil.which("firefox")) or not shutil.which("pdftotext"):
    missing("firefox and pdftotext on PATH")

# Mozilla's client leaves files open and uses deprecated calls.
pytestmark = pytest.mark.filterwarnings("ignore")
# The pages are files, so every request for the network goes to a closed port of this machine.
OFFLINE = {
    "network.proxy.type": 1,
    "network.proxy.socks": "127.0.0.1",
    "network.proxy.socks_port": 9,
    "network.proxy.socks_remote_dns": True,
    "network.proxy.failover_direct": False,
}


@pytest.fixture(scope="module")
def visit(tmp_path_factory):
    site = build_site(tmp_path_factory.mktemp("site"))
    browser = Marionette(bin=FIREFOX, port=0, headless=True, prefs=OFFLINE, gecko_log=str(site / "firefox.log"))
    browser.start_session()
    browser.set_window_rect(width=1280, height=900)

    def opened(name):
        browser.navigate((site / name / "report.html").as_uri())
        return browser

    yield opened
    browser.cleanup()


def find(page, selector):
    return page.find_element(By.CSS_SELECTOR, selector)


def test_after_zooming_and_smoothing_the_read_out_is_still_the_log(visit):
    page, losses = visit("fp16-finetune"), [row["loss"] for row in LOG if "loss" in row]
    plot = find(page, "#figure-loss .plot")
    mouse = page.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
    mouse.pointer_move(0, 0, origin=plot).pointer_down().pointer_move(60, 0, origin=plot).pointer_up().perform()
    assert find(page, "#figure-grad-norm .redrawn").is_displayed()
    assert find(page, "#figure-loss .reset").is_displayed()
    slider = find(page, "#figure-loss [type=range]")
    slider.send_keys(Keys.PAGE_DOWN)
    weight = float(slider.get_property("value"))
    if find(page, "#figure-loss [type=checkbox]").get_property("checked"):
        average = np.exp(centred_average(np.log(losses), weight))
    else:
        average = centred_average(np.array(losses), weight)
    for _ in range(5):
        plot.send_keys(Keys.ARROW_LEFT)
        step, loss, smoothed = re.match(
            r"step ([\d,]+),.*loss logged (\S+), smoothed (\S+)", find(page, "#figure-loss .readout").text, re.DOTALL
        ).groups()
        row = int(step.replace(",", "")) // 10 - 1
        assert (float(loss), float(smoothed)) == (losses[row], pytest.approx(average[row], rel=1e-4))


def test_a_finding_jumps_to_its_value_and_the_theme_survives_a_reload(visit):
    page = visit("nan-logged-as-zero")
    find(page, "#finding-non-finite a").click()
    assert "step 230" in find(page, "#figure-grad-norm .readout").text
    find(page, ".theme").click()
    page.refresh()
    assert find(page, ".theme").text == "Light theme"


def test_every_value_of_a_wide_folded_table_is_on_the_paper(visit):
    printed = visit("wide")._send_message("WebDriver:Print", {"shrinkToFit": False}, key="value")
    Path("wide.pdf").write_bytes(base64.b64decode(printed))
    text = subprocess.check_output(["pdftotext", "wide.pdf", "-"], text=True)
    assert {f"{value:.4f}" for row in wide_rows() for key, value in row.items() if key != "step"} <= set(text.split())

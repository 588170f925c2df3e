"""The pages in Chromium, opened from disk."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest
from support import CASES, EXAMPLES, falling, history, missing, write_state

import reportgen

try:
    from axe_playwright_python.sync_playwright import Axe
    from playwright.sync_api import sync_playwright
except ImportError:
    missing("playwright and axe-playwright-python")
if not (CHROMIUM := shutil.which("chromium")):
    missing("chromium on PATH")

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]
LOG = json.loads((EXAMPLES / "fp16-finetune/trainer_state.json").read_text())["log_history"]
ODD = "eval_</script><b>模型_loss"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    rows = history(every=1, loss=falling(20_000), **{ODD: [3, 1.5, 2]})
    rows += [{"step": 20_000, "=SUM(1)_loss": 2, "=SUM(1)_runtime": 1}]
    runs = [EXAMPLES, CASES / "nan-logged-as-zero.json", write_state(rows, folder / "long.json")]
    reportgen.build(
        runs, folder, formats=["html"], config={"notes": "See ![a plot](https://example.invalid/plot.png)."}
    )
    return folder


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def visit(browser, site):
    """Open a page, and fail afterwards if it made a request or logged anything."""
    contexts, noise = [], []

    def opened(name, width=1200, **options):
        contexts.append(browser.new_context(viewport={"width": width, "height": 800}, offline=True, **options))
        page, address = contexts[-1].new_page(), (site / (name if "." in name else f"{name}/report.html")).as_uri()
        page.on("request", lambda request: request.url == address or noise.append(request.url))
        page.on("console", lambda message: noise.append(message.text))
        page.on("pageerror", lambda error: noise.append(error))
        page.goto(address)
        return page

    yield opened
    for context in contexts:
        context.close()
    assert noise == []


def readout(page, figure):
    text = page.inner_text(f"#figure-{figure} .readout")
    step, epoch = re.match(r"step ([\d,]*\d)(?:, epoch (.*))?", text).groups()
    return (
        int(step.replace(",", "")),
        epoch and float(epoch),
        float(page.inner_text(f"#figure-{figure} .readout strong >> nth=0")),
    )


def test_pointing_shows_the_log_in_every_figure(visit):
    page = visit("fp16-finetune")
    page.hover("#figure-loss .plot", position={"x": 300, "y": 100})
    step, epoch, loss = readout(page, "loss")
    row = next(row for row in LOG if row["step"] == step)
    assert (loss, epoch) == (row["loss"], pytest.approx(row["epoch"], rel=1e-3))
    assert readout(page, "grad-norm") == (step, epoch, row["grad_norm"])
    assert readout(page, "learning-rate")[2] == pytest.approx(row["learning_rate"], rel=1e-6)
    assert page.locator("#figure-loss .cursor").bounding_box()["x"] - page.locator("#figure-loss .plot").bounding_box()[
        "x"
    ] == pytest.approx(300, abs=2)
    page.hover("h1")
    assert page.locator(".readout:visible").count() == 0


def test_the_cursor_lies_on_the_drawn_point(visit):
    page = visit("lyrics-lm")
    marker = page.locator('#figure-loss [data-curve="1"] use').first
    marker.scroll_into_view_if_needed()
    box = marker.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"])
    assert readout(page, "loss")[0] == 185
    assert page.locator("#figure-loss .cursor").bounding_box()["x"] == pytest.approx(box["x"] + box["width"] / 2, abs=1)


def test_keys_and_touch(visit):
    page = visit("fp16-finetune", width=390, has_touch=True)
    page.focus("#figure-loss .plot")
    for key, step in [("End", 6380), ("ArrowLeft", 6370), ("Home", 10), ("Shift+ArrowRight", 110)]:
        page.keyboard.press(key)
        assert readout(page, "loss")[0] == step
    page.tap("#figure-loss .plot")
    assert 2000 < readout(page, "loss")[0] < 4000


def test_a_thinned_series_shows_only_logged_points(visit):
    page, logged = visit("long"), falling(20_000)
    page.focus("#figure-loss .plot")
    for _ in range(10):
        page.keyboard.press("Shift+ArrowRight")
        step, _, loss = readout(page, "loss")
        assert loss == pytest.approx(logged[step - 1], rel=1e-6)
    assert ODD in page.inner_text("#figure-loss .readout") and page.locator("b").count() == 0


def test_a_legend_entry_hides_and_shows_its_series(visit):
    page = visit("lyrics-lm")
    for shown in (False, True):
        page.click("#figure-loss .legend button:has-text('eval_loss')")
        assert bool(page.locator('#figure-loss [data-curve="1"]:visible').count()) == shown
        assert page.locator('#figure-loss [data-curve="0"]:visible').count()


def test_a_finding_jumps_to_its_place(visit):
    page = visit("fp16-finetune")
    page.click("li:has-text('grad-spike') a")
    assert readout(page, "grad-norm")[::2] == (2650, pytest.approx(35.3, abs=0.05))
    assert 0 < page.locator("#figure-grad-norm .plot").bounding_box()["y"] < 800


def test_the_history_is_saved_as_csv_with_exact_values_and_no_formula(visit):
    page = visit("long")
    with page.expect_download() as download:
        page.click("text=Save as CSV")
    header, first, *_ = csv.reader(Path(download.value.path()).read_text(encoding="utf-8-sig").splitlines())
    assert header == ["Step", "loss", "'=SUM(1)_loss", ODD]
    assert first == ["6666", str(falling(20_000)[6665]), "", "3.0"]


def test_the_theme_switch_recolours_the_figures(visit):
    page = visit("lyrics-lm")

    def colours():
        return page.evaluate(
            "[getComputedStyle(document.body).color,"
            " getComputedStyle(document.querySelector('[data-curve] path')).stroke]"
        )

    light = colours()
    page.click("text=Dark theme")
    assert all(before != after for before, after in zip(light, colours(), strict=True))
    page.emulate_media(media="print")
    assert colours() == light


def test_the_index_sorts_by_number(visit):
    page = visit("index.html")
    for descending in (False, True):
        page.click("th button:text-is('Steps')")
        column = page.locator("th").all_inner_texts().index("Steps") + 1
        steps = [int(text.replace(",", "")) for text in page.locator(f"td:nth-child({column})").all_inner_texts()]
        assert steps == sorted(steps, reverse=descending) and len(steps) == 7


def test_the_page_is_complete_without_its_script(visit):
    page = visit("asr-wer-cer", java_script_enabled=False)
    assert page.locator("figure svg:visible").count() == page.locator(".legend li:visible").count() == 5
    assert "18.21%" in page.inner_text("#results") and page.locator("button").count() == 0


@pytest.mark.parametrize("name", ["asr-wer-cer", "speech-translation", "nan-logged-as-zero", "long", "index.html"])
def test_on_a_phone_and_for_assistive_technology(visit, name):
    page = visit(name, width=390)
    page.evaluate("document.querySelectorAll('details').forEach((details) => (details.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    size = "parseFloat(getComputedStyle(text).fontSize) * text.ownerSVGElement.getScreenCTM().a"
    assert min(page.eval_on_selector_all("svg text", f"(texts) => texts.map((text) => {size})")) >= 9
    ids = page.evaluate("[...document.querySelectorAll('[id]')].map((element) => element.id)")
    assert len(ids) == len(set(ids))
    assert set(
        page.evaluate(
            "[...document.querySelectorAll('[href^=\"#\"]')].map((link) => link.getAttribute('href').slice(1))"
        )
    ) <= set(ids)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        violations = Axe().run(page).response["violations"]
        assert [
            (one["id"], one["nodes"][0]["html"]) for one in violations if one["impact"] in ("serious", "critical")
        ] == []

"""The top of a run's page, its folds and its printed tables, in Chromium."""

import json
import re
import shutil
import subprocess
from collections import Counter

import pytest
from pages import wide_rows
from support import CASES, EXAMPLES, falling, history, missing, write_state

import reportgen
from reportgen.report.health import BEST_TO_WORST

try:
    from playwright.sync_api import sync_playwright
except ImportError:
    missing("playwright")
if not (CHROMIUM := shutil.which("chromium")) or not shutil.which("pdftotext"):
    missing("chromium and pdftotext on PATH")

PHONE = {"width": 390, "height": 700}
NOTES = "The speech is synthetic."
LEAST_CONTRAST = 4.5  # WCAG 2, level AA.


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first-screen")
    ward = shutil.copytree(EXAMPLES / "whisper-ward", folder / "runs/ward")
    record = ward / "training_record.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"dataset": "acme/ward"}))
    runs = [
        ward,
        CASES / "nan-logged-as-zero.json",
        CASES / "dpo-chosen-reward-falls.json",
        write_state(wide_rows(), folder / "runs/wide.json"),
        write_state(history(loss=falling()), folder / "runs/loss-only.json"),
        write_state(history(eval_f1=[0.51, 0.82, 0.93, 0.74, 0.45]), folder / "runs/worse.json"),
    ]
    config = {"notes": NOTES, "predictions": {"examples": 3}}
    reportgen.build(runs, folder / "site", formats="html", config=config)
    return folder / "site"


@pytest.fixture(scope="module")
def visit(site):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)

        def opened(name, **options):
            page = browser.new_page(viewport=PHONE, offline=True, **options)
            page.set_default_timeout(10_000)
            page.goto((site / name / "report.html").as_uri())
            return page

        yield opened


def luminance(colour):
    channels = [int(value) / 255 for value in re.findall(r"\d+", colour)[:3]]
    red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def test_the_top_names_the_model_the_dataset_and_the_checkpoint(visit):
    page = visit("ward")
    assert page.inner_text(".about") == "openai/whisper-tiny trained on acme/ward · 120 steps · 3 min"
    assert page.locator(".tiles .value").all_inner_texts() == ["1.31%", "1.56%", "183.71%"]
    assert "checkpoint-90" in page.inner_text(".result")
    assert page.get_by_text(NOTES).is_visible()


@pytest.mark.parametrize("name", ["ward", "nan-logged-as-zero", "loss-only", "worse"])
def test_the_top_fits_a_phone_and_gives_each_value_once(visit, name):
    page = visit(name)
    top = page.locator("header > div")
    box = top.bounding_box()
    assert box["y"] + box["height"] <= PHONE["height"]
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    values = Counter(re.findall(r"\d+\.\d+", top.inner_text()))
    assert set(values.values()) == {1}


def test_a_fault_comes_before_any_score(visit):
    page = visit("nan-logged-as-zero")
    assert "NaN" in page.inner_text(".verdict")
    assert page.locator(".verdict").bounding_box()["y"] < page.locator(".tiles").bounding_box()["y"]


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_each_status_has_a_readable_colour_of_its_own(visit, theme):
    status = visit("ward", color_scheme=theme).locator(".status")
    restyle = """(status, id) => {
        status.className = `status ${id}`;
        const style = getComputedStyle(status);
        return [style.color, style.backgroundColor];
    }"""
    pairs = [status.evaluate(restyle, health.id) for health in BEST_TO_WORST]
    assert len({background for _, background in pairs}) == len(BEST_TO_WORST)
    for pair in pairs:
        darker, lighter = sorted(map(luminance, pair))
        assert (lighter + 0.05) / (darker + 0.05) >= LEAST_CONTRAST


def test_removed_and_added_words_are_coloured(visit):
    page = visit("ward")
    colour = "(element) => getComputedStyle(element).color"
    assert len({page.locator(f"#predictions {tag}").first.evaluate(colour) for tag in ("del", "ins", "td")}) == 3
    assert "[-" not in page.text_content("#predictions")


def test_minor_figures_are_folded_until_the_reader_opens_them(visit):
    page = visit("dpo-chosen-reward-falls")
    folded = page.locator("#figures details figure").first
    assert not folded.is_visible()
    page.click("#figures summary")
    assert folded.locator("svg").first.bounding_box()["width"] > PHONE["width"] / 2


def test_each_printed_value_of_a_wide_history_is_on_the_line_of_its_step(visit):
    visit("wide").pdf(path="wide.pdf", format="A4")
    text = subprocess.check_output(["pdftotext", "-layout", "wide.pdf", "-"], text=True)
    printed = set()
    for words in map(str.split, text.splitlines()):
        printed.update((words[0], word) for word in words[1:])
    for row in wide_rows():
        assert {(str(row["step"]), f"{value:.4f}") for key, value in row.items() if key != "step"} <= printed

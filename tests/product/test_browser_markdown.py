"""A run's Markdown and its card, with GitHub's renderer and style sheet."""

import io
import re
import shutil
from pathlib import Path

import pytest
from github_view import THEMES, clipped_tables, open_on_github, wrapped_texts
from PIL import Image
from support import CASES, EXAMPLES, falling, history, missing, write_state

import reportgen

try:
    from playwright.sync_api import sync_playwright
except ImportError:
    missing("playwright")
if not (CHROMIUM := shutil.which("chromium")):
    missing("chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-background-networking"])


@pytest.fixture(scope="module")
def speech_run(tmp_path_factory):
    folder = shutil.copytree(EXAMPLES / "whisper-ward", tmp_path_factory.mktemp("model") / "whisper-ward")
    config = {"notes": "Only for the ward."}
    reportgen.card(folder, config=config)
    (report,) = reportgen.build(folder, folder.parent / "out", formats="md", config=config).reports
    return {"card": folder / "README.md", "report": report.folder / "report.md"}


def built(source, **config):
    (report,) = reportgen.build(source, "out", formats="md", config=config).reports
    return report.folder / "report.md"


@pytest.mark.parametrize("theme", THEMES)
@pytest.mark.parametrize("name", ["report", "card"])
def test_tables_fit_and_each_figure_has_its_caption(browser, speech_run, name, theme):
    with open_on_github(browser, speech_run[name], theme) as page:
        assert page.get_by_text("Only for the ward.").is_visible()
        page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
        assert clipped_tables(page) == []
        assert wrapped_texts(page, "td[align=right]") == []
        assert not any(re.match(r"Figure \d", text) for text in page.locator("h1, h2, h3").all_inner_texts())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        assert page.locator("p:has(img) + p > strong").count() == page.locator("img").count() > 0
    assert not re.search(r"&#?\w+;", speech_run[name].read_text(encoding="utf-8"))


def test_the_first_screen_names_the_model_and_gives_each_score_once(browser, speech_run):
    with open_on_github(browser, speech_run["report"]) as page:
        top = page.inner_text("body").partition("Figure 1")[0]
    assert [top.count(text) for text in ("openai/whisper-tiny", "checkpoint-90", "1.31%", "1.56%")] == [1, 1, 1, 1]


def test_a_lone_score_is_no_table(browser):
    rows = history(loss=falling(20), eval_accuracy=[0.5, 0.75], eval_samples=[400, 400])
    with open_on_github(browser, built(write_state(rows))) as page:
        assert "0.75" in page.inner_text("body").partition("Figure 1")[0]
        assert min(page.eval_on_selector_all("table", "all => all.map(table => table.rows[0].cells.length)")) > 1


def test_a_finding_links_to_its_figure(browser):
    with open_on_github(browser, built(CASES / "nan-logged-as-zero.json")) as page:
        target = page.locator("a[href^='#figure']").first.get_attribute("href")[1:]
        assert page.locator(f"a[name={target}] + img").count() == 1


@pytest.mark.parametrize("name", ["logo.png", "logo.svg"])
def test_a_dark_logo_shows_in_the_dark_theme(browser, name):
    Path("logo.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 9 9"><circle r="6"/></svg>')
    logo = Image.new("RGBA", (40, 40))
    logo.paste("black", (10, 10, 30, 30))
    logo.save("logo.png")
    with open_on_github(browser, built(write_state(history(loss=[2, 1])), logo=name), "dark") as page:
        shown = Image.open(io.BytesIO(page.get_by_alt_text("Logo").screenshot()))
    assert shown.convert("L").getextrema() == (0, 255)

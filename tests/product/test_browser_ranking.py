"""The ranking fits on GitHub, on a laptop and on a phone."""

import shutil

import pytest
from github_view import THEMES, clipped_tables, open_on_github, wrapped_texts
from support import falling, history, missing, write_arguments, write_state

import reportgen
from reportgen.report.comparison import index

try:
    from playwright.sync_api import sync_playwright
except ImportError:
    missing("playwright")
if not (CHROMIUM := shutil.which("chromium")):
    missing("chromium on PATH")


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    """A sweep with seeds, several settings and metrics, a run that was killed and one that has an error."""
    folder = tmp_path_factory.mktemp("sweep")
    settings = ("weight_decay", "warmup_steps", "max_grad_norm", "gradient_accumulation_steps")
    for number, rate in enumerate((3e-4, 3e-3), 1):
        for seed in (10, 11):
            score = number / 4 + seed / 100
            scores = {f"eval_{name}": [0.9, score] for name in ("f1", "accuracy", "precision", "recall")}
            fields = {"max_steps": 2000} if (number, seed) == (1, 10) else {}
            path = folder / f"runs/bert-lr{rate}-seed{seed}/trainer_state.json"
            loss = falling(20) + score
            if (number, seed) == (1, 11):
                loss[-5:] = float("nan")
            write_state(history(loss=loss, **scores), path, **fields)
            write_arguments(path.parent, learning_rate=rate, seed=seed, **dict.fromkeys(settings, number))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "_MOST_FIGURES", 0)  # Only the tables matter here.
        reportgen.build(folder / "runs", folder / "output", formats=["html", "md"], config={"max_other_figures": 0})
    return folder / "output"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


def visit(browser, output, width):
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    page.set_default_timeout(10_000)
    page.goto((output / "index.html").as_uri())
    return page


@pytest.mark.parametrize("theme", THEMES)
def test_on_github_every_table_fits_and_no_name_or_score_breaks(browser, output, theme):
    page = open_on_github(browser, output / "index.md", theme)
    page.eval_on_selector_all("details", "all => all.forEach(details => details.open = true)")
    assert page.locator("table").first.locator("th").last.inner_text() == "Findings"
    assert clipped_tables(page) == []
    assert wrapped_texts(page, "td a, td[align=right]") == []


def test_on_a_laptop_the_ranking_is_not_clipped(browser, output):
    box = visit(browser, output, 1280).locator(".scroll:has(.ranking)")
    assert box.evaluate("box => box.scrollWidth - box.clientWidth") == 0


def test_a_phone_shows_the_score(browser, output):
    score = visit(browser, output, 390).locator(".ranking td", has_text="±").first
    assert score.evaluate(
        "cell => cell.getBoundingClientRect().right <= cell.closest('.scroll').getBoundingClientRect().right"
    )

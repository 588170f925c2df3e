"""The pages in Chromium, opened from disk."""

import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from pages import LOG, ODD, build_site, wide_rows
from support import EXAMPLES, LOGS, falling, history, missing, until, watching, write_state

import reportgen
from reportgen.analysis.smoothing import centred_average

try:
    from axe_playwright_python.sync_playwright import Axe
    from playwright.sync_api import sync_playwright
except ImportError:
    missing("playwright and axe-playwright-python")
if not (CHROMIUM := shutil.which("chromium")) or not shutil.which("pdftotext"):
    missing("chromium and pdftotext on PATH")

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return build_site(tmp_path_factory.mktemp("site"))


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
        page.on("request", lambda request: request.url.endswith(".html") or noise.append(request.url))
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
    step, epoch = re.match(r"step ([\d,]*\d)(?:, epoch ([\d.]+))?", text).groups()
    return (
        int(step.replace(",", "")),
        epoch and float(epoch),
        float(page.inner_text(f"#figure-{figure} .readout strong >> nth=0").replace(",", "")),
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


def drag(page, figure, start, end):
    plot = page.locator(f"#figure-{figure} .plot")
    plot.scroll_into_view_if_needed()
    box = plot.bounding_box()
    page.mouse.move(box["x"] + start * box["width"], box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], box["y"] + 100)
    page.mouse.up()


def smoothed(page):
    return float(re.search(r"smoothed (\S+)", page.inner_text("#figure-loss .readout"))[1])


def test_after_zooming_and_smoothing_the_read_out_is_still_the_log(visit):
    page, rows = visit("fp16-finetune"), [row for row in LOG if "loss" in row]
    assert page.locator(".redrawn").count() == 0
    drag(page, "loss", 0.5, 0.6)
    assert page.locator(".redrawn").count() == page.locator(".reset:visible").count() == page.locator("figure").count()
    page.locator("#figure-loss [type=range]").fill("0.6")
    losses = np.array([row["loss"] for row in rows])
    is_log = page.is_checked("#figure-loss [type=checkbox]")
    average = np.exp(centred_average(np.log(losses), 0.6)) if is_log else centred_average(losses, 0.6)
    seen = set()
    for x in range(80, 560, 40):
        page.hover("#figure-loss .plot", position={"x": x, "y": 100})
        step, _, loss = readout(page, "loss")
        seen.add(step)
        assert loss == rows[step // 10 - 1]["loss"]
        assert smoothed(page) == pytest.approx(average[step // 10 - 1], rel=1e-4)
    assert len(seen) == 12
    assert max(seen) - min(seen) < 800
    page.click("#figure-grad-norm .reset")
    assert page.locator(".reset:visible").count() == 0
    assert page.locator(".redrawn").count() == 1


def test_a_long_series_is_read_and_smoothed_as_means(visit):
    page, logged = visit("long"), falling(20_000)
    page.hover("#figure-loss .plot", position={"x": 250, "y": 100})
    text = page.inner_text("#figure-loss .readout")
    first, last = (int(step.replace(",", "")) for step in re.search(r"mean of steps ([\d,]+)–([\d,]+)", text).groups())
    assert readout(page, "loss")[2] == pytest.approx(logged[first - 1 : last].mean(), rel=1e-4)
    assert ODD in text
    assert page.locator("b").count() == 0
    assert "mean and range" in page.inner_text("#figure-loss")


def test_the_pointer_lands_on_both_of_two_marked_steps(visit):
    page, seen = visit("fp16-finetune"), set()
    for x in range(240, 290):
        page.hover("#figure-fp16-scale .plot", position={"x": x, "y": 100})
        seen.add(page.inner_text("#figure-fp16-scale .readout").split(", ")[0])
    assert {"step 2,600", "step 2,650"} <= seen


def test_zoom_units_and_the_log_switch_by_keyboard(visit):
    page = visit("fp16-finetune")

    def labels():
        return page.locator("#figure-loss .redrawn text").all_text_contents()

    page.focus("#figure-loss .plot")
    for key in ("End", "+", "+"):
        page.keyboard.press(key)
    assert "6,200" in labels()
    assert "1,000" not in labels()
    page.keyboard.press("0")
    page.select_option("#figure-grad-norm select", "epoch")
    page.check("#figure-loss [type=checkbox]")
    assert {"epoch", "0.4"} <= set(labels())
    page.keyboard.press("Escape")
    assert page.locator(".readout:visible").count() == 0


def test_a_finger_zooms_sideways_and_the_read_out_stays_off_the_plot(visit):
    page = visit("fp16-finetune", width=390, has_touch=True)
    plot = page.locator("#figure-loss .plot")
    plot.scroll_into_view_if_needed()
    box, touch = plot.bounding_box(), page.context.new_cdp_session(page)
    for kind, x in [("touchStart", 120), ("touchMove", 180), ("touchMove", 240)]:
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": box["y"] + 60}]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_selector("#figure-loss .reset:visible")
    shown = page.locator("#figure-loss .readout").bounding_box()
    assert plot.bounding_box() == box
    assert shown["y"] + shown["height"] <= box["y"] + 1
    assert "pan-y" in plot.evaluate("(plot) => getComputedStyle(plot).touchAction")


@pytest.mark.parametrize("name", ["asr-wer-cer", "asr-tts-multitask", "speech-translation", "nan-logged-as-zero"])
def test_the_first_screen_tells_the_story(visit, name):
    for width, parts in ((1280, (".status", ".tiles > div", "figure .plot")), (390, (".status", ".answers"))):
        page = visit(name, width=width)
        boxes = [page.locator(part).first.bounding_box() for part in parts]
        assert all(box["y"] + box["height"] <= 800 for box in boxes)


@pytest.mark.parametrize("scripts", [True, False])
def test_every_value_of_a_wide_folded_table_is_on_the_paper(visit, scripts):
    visit("wide", java_script_enabled=scripts).pdf(path="wide.pdf", format="A4")
    text = subprocess.check_output(["pdftotext", "wide.pdf", "-"], text=True)
    assert {f"{value:.4f}" for row in wide_rows() for key, value in row.items() if key != "step"} <= set(text.split())


def test_on_a_phone_a_wide_table_keeps_its_header_and_steps(visit):
    page = visit("wide", width=390)
    page.click("#history summary")
    page.locator("#history .scroll").evaluate("(box) => { box.style.maxHeight = '200px'; box.scrollTo(500, 150); }")
    frame, header, step = (
        page.locator(f"#history {part}").first.bounding_box()
        for part in (".scroll", "th:last-child", "tbody tr:last-child td")
    )
    assert (header["y"], step["x"]) == (frame["y"], frame["x"])


def test_the_index_filters_its_runs_and_lifts_a_rows_curve(visit):
    page = visit("sweep/index.html")
    page.hover("tr.group:has-text('b')")
    assert page.locator("#figure-eval-loss .lifted path").count()
    page.select_option("[aria-label='Filter by finding']", "non-finite")
    assert page.locator("tbody tr:visible td:first-child").all_inner_texts() == ["b", "b-seed2"]
    page.select_option("[aria-label='Filter by finding']", "")
    page.fill("[type=search]", "A-SEED1")
    page.click("tbody a:visible")
    assert page.locator("a:text('All runs')").evaluate("(link) => link.href").endswith("/sweep/index.html")


def test_a_watched_page_reloads_and_keeps_its_place(browser):
    write_state(history(loss=falling(), eval_loss=falling(40)), max_steps=5000)
    with watching("run"):
        until(Path("output/.reportgen-live.js").exists)
        page = browser.new_page()
        page.goto(Path("output/run/report.html").resolve().as_uri())
        page.click("#history summary")
        page.evaluate("scrollTo(0, 700)")
        place = "Math.round(document.querySelector('#history').getBoundingClientRect().top)"
        before = page.evaluate(place)
        write_state(history(loss=falling(200), eval_loss=falling(40)), max_steps=5000)
        page.wait_for_selector("text=The log stops at step 2,000", timeout=120_000)
        page.wait_for_function(f"{place} === {before} && document.querySelector('#history details').open", timeout=5000)
    page.close()


def test_a_legend_entry_hides_and_shows_its_series(visit):
    page = visit("lyrics-lm")
    for shown in (False, True):
        page.click("#figure-loss .legend button:has-text('eval_loss')")
        assert bool(page.locator('#figure-loss [data-curve="1"]:visible').count()) == shown
        assert page.locator('#figure-loss [data-curve="0"]:visible').count()


def test_a_finding_jumps_to_its_value_and_back_returns(visit):
    page = visit("fp16-finetune")
    page.click("#finding-grad-spike summary")
    page.click("#finding-grad-spike a")
    assert readout(page, "grad-norm")[::2] == (2650, pytest.approx(35.3, abs=0.05))
    assert 0 < page.locator("#figure-grad-norm .plot").bounding_box()["y"] < 800
    page.go_back()
    page.wait_for_function("document.querySelector('#finding-grad-spike').getBoundingClientRect().top > 0")


def saved_csv(page):
    with page.expect_download() as download:
        page.click("text=Save as CSV")
    return list(csv.reader(Path(download.value.path()).read_text(encoding="utf-8-sig").splitlines()))


@pytest.mark.parametrize("name", ["nan-logged-as-zero", "wide", "fp16-finetune"])
def test_the_button_saves_what_the_csv_format_writes(visit, site, name):
    def numbers(rows):
        return [rows[0], *([cell and repr(float(cell)) for cell in row] for row in rows[1:])]

    written = list(csv.reader((site / name / "history.csv").read_text(encoding="utf-8").splitlines()))
    assert numbers(saved_csv(visit(name))) == numbers(written)


def test_the_button_says_what_it_leaves_out_and_saves_no_formula(visit):
    page = visit("long")
    titles, *rows = saved_csv(page)
    of_the_loss = [f"loss ({part} of 14 rows)" for part in ("mean", "lowest", "highest")]
    assert titles == ["step", "'=SUM(1)_loss", "'=SUM(1)_runtime", ODD, *of_the_loss]
    assert len(rows) > 20_000 // 14
    assert float(rows[0][4]) == pytest.approx(falling(20_000)[:14].mean(), rel=1e-4)
    assert "gives loss as the mean, lowest and highest value of each bin" in page.inner_text(".save")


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
    page.reload()
    assert colours() != light
    page.emulate_media(media="print")
    assert colours() == light


def test_the_index_sorts_by_number(visit):
    page = visit("index.html")
    for descending in (False, True):
        page.click("th button:text-is('Steps')")
        column = page.locator("th").all_inner_texts().index("Steps") + 1
        steps = [int(text.replace(",", "")) for text in page.locator(f"td:nth-child({column})").all_inner_texts()]
        assert steps == sorted(steps, reverse=descending)
        assert len(steps) == 10


def test_the_page_is_complete_without_its_script(visit):
    page = visit("asr-wer-cer", java_script_enabled=False)
    assert (page.locator("figure svg:visible").count(), page.locator(".legend li:visible").count()) == (3, 5)
    assert "18.21%" in page.inner_text("#results")
    assert page.locator("button").count() == 0


@pytest.mark.parametrize(
    "name", ["asr-wer-cer", "speech-translation", "nan-logged-as-zero", "long", "sweep/index.html"]
)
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


def built(source, **options):
    return str(reportgen.build(source, formats="html", **options).page.resolve())


def test_the_read_out_names_the_logged_value_and_that_of_the_drawn_line(visit):
    loss = falling(300, noise=0.2)
    loss[-1] = 1e6
    figures = {"loss": {"y_limits": [0, 3], "smoothing": 0.9, "scale": "linear"}}
    page = visit(built(write_state(history(loss=loss)), config={"figures": figures}))
    page.press("#figure-loss .plot", "End")
    assert page.inner_text("#figure-loss .readout").endswith("1,000,000")
    page.press("#figure-loss .plot", "ArrowLeft")
    assert smoothed(page) == pytest.approx(centred_average(loss[:-1], 0.9)[-1], rel=1e-3)


def test_a_clipped_axis_does_not_change_the_smoothed_value(visit):
    loss = falling(300, noise=0.2)
    figures = {"loss": {"y_limits": [0, 1.2], "smoothing": 0.9, "scale": "linear"}}
    page = visit(built(write_state(history(loss=loss)), config={"figures": figures}))
    page.press("#figure-loss .plot", "Home")
    assert loss[0] > 1.2
    assert smoothed(page) == pytest.approx(loss[0], rel=1e-3)


def test_a_changed_views_caption_keeps_digits_and_nan(visit):
    rows = history(loss=[*falling(17), *[float("nan")] * 3], loss_scale=[65_536] * 15 + [32_768] * 5)
    page = visit(built(write_state(rows)))
    drag(page, "loss", 0.3, 0.99)
    assert "NaN or infinite at" in page.inner_text("#figure-loss figcaption")
    assert "from 65,536 to 32,768" in page.inner_text("#figure-fp16-scale figcaption")


def test_the_slider_changes_the_drawn_line(visit):
    page, lines = visit("fp16-finetune"), set()
    for weight in ("0.3", "0.9"):
        page.locator("#figure-loss [type=range]").fill(weight)
        lines.add(
            tuple(page.locator("#figure-loss .redrawn path").evaluate_all("(all) => all.map((one) => one.outerHTML)"))
        )
    assert len(lines) == 2


def test_a_reload_keeps_the_view(visit):
    page = visit("fp16-finetune")
    drag(page, "loss", 0.5, 0.6)
    caption = page.inner_text("#figure-loss figcaption")
    page.reload()
    page.wait_for_selector("#figure-loss .reset")
    assert page.inner_text("#figure-loss figcaption") == caption
    assert caption.startswith("This view")


def test_a_long_axis_title_stays_inside_its_figure(visit):
    name = "eval_share_of_answers_that_follow_every_rule_of_the_requested_format"
    page = visit(built(write_state(history(loss=falling(), **{name: [0.1, 0.2, 0.3]}))))
    figure = page.locator("figure:has-text('requested')")
    frame = figure.locator(".plot").bounding_box()
    boxes = [text.bounding_box() for text in figure.locator(".plot text:visible").all()]
    assert all(frame["y"] - 1 <= box["y"] <= frame["y"] + frame["height"] - box["height"] + 1 for box in boxes)
    assert len(boxes) > 5


def test_no_figure_has_more_curves_than_colours(visit):
    sets = {f"eval_set{letter}_loss": [2 + number / 50, 1.5, 1] for number, letter in enumerate("abcdefghijkl")}
    timings = {name.replace("_loss", "_runtime"): [1, 1, 1] for name in sets}
    page = visit(built(write_state(history(**sets, **timings)), config={"metrics": {"max_variants": 12}}))
    entries = [figure.locator(".legend button").count() for figure in page.locator("figure").all()]
    assert max(entries) <= 8
    assert sum(entries) == 12


def test_a_large_confusion_matrix_keeps_its_rows_in_print(visit):
    names = {number: f"a class with a long name {number}" for number in range(20)}
    write_state(history(eval_accuracy=[0.5])).with_name("config.json").write_text(json.dumps({"id2label": names}))
    lines = [f"{label},{guess}" for label in names for guess in (label, 0)]
    Path("run/predictions.csv").write_text("\n".join(["label,prediction", *lines]))
    page = visit(built("run"), width=720)
    page.evaluate("document.querySelectorAll('details').forEach((fold) => (fold.open = true))")
    page.emulate_media(media="print")
    boxes = [cell.bounding_box() for cell in page.locator(".matrix tbody tr").first.locator("td").all()]
    assert len(boxes) > 10
    assert len({box["y"] for box in boxes}) == 1
    assert boxes[-1]["x"] + boxes[-1]["width"] <= 720


def test_a_dark_logo_has_a_light_ground_in_the_dark_theme(visit):
    Path("logo.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 9 9"><circle r="4"/></svg>')
    page = visit(built(write_state(history(loss=falling())), config={"logo": "logo.svg"}), color_scheme="dark")
    ground = page.locator(".logo").evaluate("(logo) => getComputedStyle(logo).backgroundColor")
    assert min(int(part) for part in re.findall(r"\d+", ground)) > 200


def test_after_back_a_table_keeps_its_place_and_the_filter_its_focus(visit):
    page = visit("index.html", width=390)
    page.fill("input[type=search]", "a")
    table = page.locator(".scroll").first
    table.evaluate("(box) => box.scrollTo(60, 0)")
    page.locator("a:text('asr-wer-cer')").first.dispatch_event("click")
    page.wait_for_url("**/report.html")
    page.go_back()
    page.wait_for_selector("input[type=search]:focus")
    assert table.evaluate("(box) => box.scrollLeft") == 60


def test_the_advice_for_a_crash_is_on_a_phones_first_screen(visit):
    box = visit(built(LOGS / "oom-crash"), width=360).locator("text=Try a smaller batch").first.bounding_box()
    assert box["y"] + box["height"] < 600


@pytest.mark.parametrize("block", ["start", "end"])
def test_on_a_phone_the_read_out_stays_on_the_screen_and_takes_a_tap(visit, block):
    page = visit("speech-translation", width=390, has_touch=True)
    page.locator("#figure-loss .plot").evaluate("(plot, block) => plot.scrollIntoView({block})", block)
    height = page.evaluate("document.documentElement.scrollHeight")
    page.tap("#figure-loss .plot")
    box = page.locator("#figure-loss .readout").bounding_box()
    assert 0 <= box["y"] <= 800 - box["height"] + 1
    assert page.evaluate("document.documentElement.scrollHeight") == height
    page.touchscreen.tap(box["x"] + 60, box["y"] + box["height"] / 2)
    page.locator("#figure-loss .readout").wait_for(state="hidden")
    assert page.locator("#figure-loss .legend [aria-pressed=false]").count() == 0


@pytest.mark.parametrize("share", [0.3, 0.5, 0.55, 0.6, 0.8])
def test_the_read_out_never_covers_its_point(visit, share):
    page = visit("long", width=900)
    plot = page.locator("#figure-loss .plot")
    plot.hover(position={"x": share * plot.bounding_box()["width"], "y": 100})
    shown, cursor = (page.locator(f"#figure-loss .{part}").bounding_box() for part in ("readout", "cursor"))
    assert not shown["x"] - 3 < cursor["x"] < shown["x"] + shown["width"] + 3


def test_labels_caption_and_print_follow_a_zoom(visit):
    page = visit(built(write_state(history(every=1000, loss=np.linspace(1, 2, 200) * 1e-2 + 1234))))
    as_drawn = page.inner_text("#figure-loss figcaption")
    for _ in range(2):
        drag(page, "loss", 0.6, 0.99)
    plot = page.locator("#figure-loss .plot").bounding_box()
    title, *_ = [text.bounding_box() for text in page.locator("#figure-loss .redrawn text[transform]").all()]
    for label in (text.bounding_box() for text in page.locator("#figure-loss .redrawn text:not([transform])").all()):
        assert title["x"] + title["width"] - 2 <= label["x"]
        assert label["x"] + label["width"] <= plot["x"] + plot["width"] + 1
    assert page.inner_text("#figure-loss figcaption").startswith("This view shows step 1")
    page.emulate_media(media="print")
    assert page.is_visible("#figure-loss .redrawn")
    assert not page.is_visible("#figure-loss [data-static]")
    page.emulate_media(media="screen")
    page.click("#figure-loss .reset")
    assert page.inner_text("#figure-loss figcaption") == as_drawn


def test_back_from_a_figure_returns_the_focus_to_the_link(visit):
    page = visit("fp16-finetune")
    page.click("#finding-grad-spike summary")
    page.press("#finding-grad-spike a", "Enter")
    page.wait_for_selector("#figure-grad-norm .plot:focus")
    page.go_back()
    page.wait_for_selector("#finding-grad-spike a:focus")


def test_no_printed_value_is_broken_across_lines(visit):
    page = visit("wide", width=420)
    page.emulate_media(media="print")
    lines = """(cells) => cells.map((cell) => {
        const range = document.createRange();
        range.selectNodeContents(cell);
        return new Set([...range.getClientRects()].map((box) => Math.round(box.bottom))).size;
    })"""
    assert set(page.locator(".on-paper td:not(.text)").evaluate_all(lines)) == {1}


def test_after_back_the_filter_is_applied(visit):
    page = visit("sweep/index.html")
    page.fill("input[type=search]", "a-seed")
    page.click("a:text('a-seed1')")
    page.go_back()
    assert page.input_value("input[type=search]") == "a-seed"
    assert page.inner_text("output") == "2 of 4 runs"


def test_a_watched_index_keeps_what_the_reader_has_set_until_one_run_is_left(browser):
    for name in "abc":
        write_state(history(loss=falling(seed=ord(name)), eval_f1=[0.1, ord(name) / 200]), f"runs/{name}.json")
    with watching("runs"):
        until(Path("output/.reportgen-live.js").exists)
        page, run_page = browser.new_page(), browser.new_page()
        run_page.goto(Path("output/a/report.html").resolve().as_uri())
        run_page.fill("#figure-loss [type=range]", "0.5")
        run_page.press("#figure-loss .plot", "+")
        page.goto(Path("output/index.html").resolve().as_uri())
        page.fill("input[type=search]", "a")
        page.click("th button:text-is('Run')")
        write_state(history(loss=falling(), eval_f1=[0.1, 0.777]), "runs/a.json")
        for one in (page, run_page):
            one.wait_for_selector("text=0.777", timeout=120_000)
        assert (page.inner_text("output"), page.inner_text("th[aria-sort]")) == ("1 of 3 runs", "Run")
        assert run_page.is_visible("#figure-loss .reset")
        assert run_page.input_value("#figure-loss [type=range]") == "0.5"
        for name in "bc":
            Path(f"runs/{name}.json").unlink()
        page.wait_for_selector("text=Comparison of 1 run", timeout=120_000)
    page.close()
    run_page.close()


def test_an_svg_logo_is_shown_and_runs_no_script_even_when_opened_by_itself(browser):
    script = "<script>console.log('ran')</script>"
    Path("logo.svg").write_text(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 60 20">{script}</svg>')
    result = reportgen.build(write_state(history(loss=[2, 1])), config={"logo": "logo.svg"})
    page, logged = browser.new_page(), []
    page.on("console", lambda message: logged.append(message.text))
    page.goto(result.page.resolve().as_uri())
    assert page.evaluate("document.querySelector('.logo').naturalWidth") == 60
    for file in (Path("output/run/figures/own-logo.svg"), Path("logo.svg")):
        page.goto(file.resolve().as_uri())
    assert logged == ["ran"]  # That is the user's own file.
    page.close()


def test_on_a_phone_the_scores_of_unrelated_runs_are_in_view(visit, tmp_path):
    reportgen.build(EXAMPLES, tmp_path / "examples", formats="html", config={"sections": ["results"]})
    page = visit(str(tmp_path / "examples/index.html"), width=390)
    boxes = [cell.bounding_box() for cell in page.locator(".ranking tbody td:nth-child(3)").all()]
    frame = page.locator(".scroll").first.bounding_box()
    padding = 8
    assert boxes
    assert max(box["x"] + box["width"] - padding for box in boxes) <= frame["x"] + frame["width"]


def test_the_labels_of_a_changed_view_do_not_cover_each_other(visit):
    rows = history(eval_wer=[0.9, 0.5, 0.3, 0.21], eval_wer_ortho=[0.92, 0.52, 0.31, 0.215])
    page = visit(built(write_state(rows)))
    page.locator("figure [type=checkbox]").first.click()
    boxes = [label.bounding_box() for label in page.locator(".redrawn .label", has_text="%").all()]
    upper, lower = sorted(boxes, key=lambda box: box["y"])
    assert upper["y"] + 0.8 * upper["height"] <= lower["y"]  # The rest of a box is the space between lines.

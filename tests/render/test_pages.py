import html
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support import EXAMPLES, falling, history, markdown_of, tree, write_state

import reportgen

HOSTILE = [
    "<script>alert(1)</script>",
    "</svg>",
    "a|b",
    "*bold*",
    "$x^$",
    "{{ 7*7 }}",
    "[red]",
    "../up",
    "=1+1",
    "_u_",
    "模型 é",
    "a\\b`c`",
]
MARKDOWN = MarkdownIt("commonmark").enable("table")


def with_template(name, text):
    Path("look").mkdir(exist_ok=True)
    Path("look", name).write_text(text)
    return reportgen.build(write_state([]), "out", config={"templates": "look"}).reports[0].folder


def test_both_pages_say_the_same():
    (report,) = reportgen.build(EXAMPLES / "asr-wer-cer").reports
    page, text = ((report.folder / name).read_text(encoding="utf-8") for name in ("report.html", "report.md"))
    pages = [re.sub(r"<(script|style|svg).*?</\1>|<wbr>", "", page, flags=re.DOTALL), MARKDOWN.render(text)]
    numbers = [set(re.findall(r"\d[\d,]*\.?\d+", html.unescape(re.sub(r"<[^>]+>", " ", one)))) for one in pages]
    counts_of_checks = set(re.findall(r"\d+", re.search(r"<summary>Checks .*?</details>", pages[0], re.DOTALL)[0]))
    assert numbers[0] - counts_of_checks == numbers[1] - counts_of_checks
    assert len(numbers[0]) > 100
    assert re.findall(r"<h2>(\w.*)</h2>", pages[0]) == re.findall("<h2>(.*)</h2>", pages[1])
    assert not re.search(r'https?://|src=|@import|href="(?!#|data:)', page)


@pytest.mark.parametrize(
    "rows", [[], [{"step": 0}], [{"step": 1, "loss": 2}], [{"step": 5, "eval_odd": 1}], [{"odd": 1}]]
)
def test_the_smallest_logs_build(rows):
    files = reportgen.build(write_state(rows)).reports[0].files
    assert {"report.html", "report.json", "report.md"} <= {file.name for file in files}


def test_sentinels_are_left_out():
    rows = [row | {"epoch": 0.5} for row in history(loss=[2, 1])]
    text = markdown_of(write_state(rows, num_train_epochs=2**63 - 1, epoch=0.5, total_flos=0, num_input_tokens_seen=0))
    assert not re.search(r"Epoch|epochs|Compute|tokens|9223|None", text)


def test_scores_that_exist_only_in_a_results_file_lead_the_report():
    write_state(history(loss=[2, 1])).with_name("eval_results.json").write_text('{"eval_wer": 0.125, "eval_loss": 1}')
    assert "WER: **12.50%**" in markdown_of("run").partition("##")[0]


def test_throughput_of_planned_steps_is_corrected():
    summary = {
        "step": 250,
        "train_loss": 1,
        "train_runtime": 10,
        "train_steps_per_second": 100,
        "train_samples_per_second": 800,
    }
    assert "200 samples/s, 25 steps/s" in markdown_of(write_state([summary], max_steps=1000))


@pytest.mark.parametrize(
    ("images", "address", "files"), [("svg", "figures/loss.svg", 1), ("embedded", "data:image/png;base64,iVBOR", 0)]
)
def test_other_kinds_of_image(images, address, files):
    assert f"]({address}" in markdown_of(write_state(history(loss=falling())), {"markdown": {"images": images}})
    assert len(list(Path("out/run").glob("figures/*"))) == files


@pytest.mark.parametrize("name", HOSTILE)
def test_names_stay_text_everywhere(cli, name):
    key = f"eval_{name}_loss"
    write_state(history(**{key: [3, 1, 2, 3], name: [1, 2, 3, 4]}))
    write_state(history(**{key: [3, 1]}), "other.json")
    Path("reportgen.yaml").write_text(
        json.dumps(
            {"runs": [{"path": "run", "name": name, "title": name}, "other.json"], "markdown": {"images": "svg"}},
            ensure_ascii=False,
        ),
        encoding="utf-8",
    )
    result = cli("build")
    assert result.code == 0
    assert result.out.startswith(f"{name}: ")
    assert key in cli("diagnose").out
    card = reportgen.card("run", task="t", dataset="d").text
    drawn = []
    for path, contents in (tree("output") | {"card.md": card.split("\n---\n")[1].encode()}).items():
        text = contents.decode()
        if path.endswith(".svg"):
            drawn += [element.text for element in ElementTree.fromstring(text).iter() if element.tag.endswith("text")]
        elif path.endswith(".html"):
            assert text.count("<script") == text.count("<figure") + 1 + text.count('id="log"')
            assert text.count("<svg") == text.count("</svg>")
            assert key in html.unescape(text.replace("<wbr>", ""))
        elif path.endswith(".md"):
            rendered = MARKDOWN.render(text)
            assert key in html.unescape(rendered)
            assert not re.search("<(script|em|code|/svg)", rendered)
            assert not re.search(r"(?<!\\)\$|\{\{", text)
    assert name in drawn
    assert key in drawn


def test_control_characters_reach_no_terminal_or_page(cli):
    write_state(history(**{"eval_\x1b[31m\nx_loss": [3, 1, 2, 3]}))
    output = cli("build", "run").out + cli("diagnose", "run").out
    assert "\x1b" not in output
    assert not any(b"\x1b[" in text for name, text in tree("output").items() if "png" not in name)


@pytest.mark.parametrize(
    "notes",
    [
        "**ok** <script>alert(1)</script>",
        "**ok** [x](javascript:alert(1))",
        '**ok** <img src=x onerror="alert(1)">',
        "**ok** <iframe src=//a.invalid>",
    ],
)
def test_notes_lose_active_content(notes):
    (report,) = reportgen.build(write_state([]), config={"notes": notes}).reports
    for name in ("report.html", "report.md"):
        text = (report.folder / name).read_text(encoding="utf-8")
        assert "<strong>ok</strong>" in text
        assert not re.search("alert|<img|<iframe", text)


def test_a_whole_template_can_be_replaced():
    assert (with_template("report.md", "Only {{ report.title }}") / "report.md").read_text() == "Only run\n"


@pytest.mark.parametrize(
    "block", ["headline", "findings", "notes", "results", "figures", "history", "details", "footer"]
)
@pytest.mark.parametrize("suffix", ["html", "md"])
def test_each_promised_block_can_be_overridden(block, suffix):
    template = (
        f'{{% extends "base.{suffix}" %}}{{% block {block} %}}{{{{ super() }}}}mine {{{{ version }}}}{{% endblock %}}'
    )
    assert f"mine {reportgen.__version__}" in (
        with_template(f"report.{suffix}", template) / f"report.{suffix}"
    ).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("{% if %}", "Expected an expression"),
        ("{{ report.nothing }}", "nothing"),
        ("{{ 1 / 0 }}", "division by zero"),
        ("{{ report.__class__.__init__ }}", "unsafe"),
        ('{% include "../run/trainer_state.json" %}', "there is no template"),
        ('{% include "report.html" %}', "includes or extends itself"),
    ],
)
def test_a_mistake_in_a_template_names_its_file_and_line(line, problem):
    with pytest.raises(reportgen.ReportgenError, match=rf"report\.html, line 2: .*{problem}"):
        with_template("report.html", f"fine\n{line}\n")


def test_the_result_shows_in_a_notebook():
    frame = reportgen.build(write_state([]))._repr_html_()
    assert html.unescape(re.search('srcdoc="(.*?)"', frame, re.DOTALL)[1]) == Path("output/run/report.html").read_text(
        encoding="utf-8"
    )


def test_rows_without_a_step_get_a_table():
    text = markdown_of(write_state([{"epoch": 1, "predict_f1": 0.5}, {"epoch": 2, "predict_f1": 0.75}]))
    assert "| Epoch | F1 (predict) <sub>predict_f1</sub> |" in text
    assert "| 2.00 | 0.7500 |" in text


@pytest.mark.parametrize("path", ["page.css", "styles/page.css"])
def test_a_style_sheet_is_replaced_by_its_name_alone(path):
    Path("look/styles").mkdir(parents=True)
    Path("look", path).write_text("h1 { color: tomato; }")
    (report,) = reportgen.build(write_state([]), config={"templates": "look"}).reports
    page = (report.folder / "report.html").read_text(encoding="utf-8")
    assert "color: tomato" in page
    assert ".kicker {" not in page

"""The logo, the choice of sections, and sentences that say what their numbers are."""

import re
from pathlib import Path

import pytest
from PIL import Image
from support import diagnosed, falling, history, markdown_of, write_state

import reportgen

ROWS = history(loss=falling(30), eval_loss=[2, 1])


def test_the_logo_is_embedded_in_html_and_copied_beside_markdown(cli):
    for name in "ab":
        write_state(ROWS, f"runs/{name}.json")
    Image.new("RGB", (4, 4), "teal").save("logo.png")
    Path("reportgen.yaml").write_text("logo: logo.png")
    assert cli("build", "runs").code == 0
    for page in (Path("output/a/report"), Path("output/index")):
        assert '<img class="logo" src="data:image/png;base64,' in page.with_suffix(".html").read_text(encoding="utf-8")
        address = re.match(r'<img src="([^"]+)"', page.with_suffix(".md").read_text(encoding="utf-8"))[1]
        assert (page.parent / address).read_bytes() == Path("logo.png").read_bytes()
    Image.new("RGB", (4, 4), "red").save("logo.png")
    assert cli("build", "runs", "--check").code == 1
    Path("logo.png").unlink()
    assert "logo.png cannot be read" in cli("build", "runs").err


@pytest.mark.parametrize("name", ["logo.png", "logo.svg"])
def test_a_file_that_only_has_an_images_suffix_is_no_logo(name):
    Path(name).write_text("Not found")
    with pytest.raises(reportgen.ReportgenError, match=name):
        reportgen.build(write_state([]), config={"logo": name})


def test_sections_are_chosen_and_ordered_also_with_an_overridden_block():
    Path("look").mkdir()
    for suffix in ("html", "md"):
        Path(f"look/report.{suffix}").write_text(
            f'{{% extends "base.{suffix}" %}}{{% block results %}}MINE{{% endblock %}}'
        )
    config = {"sections": ["details", "results", "findings"], "templates": "look"}
    (report,) = reportgen.build(write_state(ROWS), config=config).reports
    html, markdown = ((report.folder / f"report.{suffix}").read_text(encoding="utf-8") for suffix in ("html", "md"))
    assert re.findall(r'<section id="(\w+)"|(MINE)', html) == [("details", ""), ("", "MINE"), ("findings", "")]
    assert re.findall(r'<a href="#(\w+)"', html) == ["details", "findings"]
    assert "<figure" not in html
    assert re.findall(r"^## .*|MINE", markdown, re.MULTILINE) == ["## Run details", "MINE", "## Findings"]
    with pytest.raises(reportgen.ReportgenError, match="sections"):
        reportgen.build("run", config={"sections": ["result"]})


def test_a_log_that_is_cut_off_is_said_to_end_where_its_rows_do():
    path = write_state(history(loss=falling(40)))
    path.write_text(path.read_text().partition('"step": 270')[0])
    assert "The log is cut off after step 260" in reportgen.diagnose(path)["verdict"]


def test_a_perfect_share_does_not_look_cut_off():
    assert " 1.0 " in diagnosed(history(eval_accuracy=[0.5, 1]))["verdict"]


def test_a_preference_run_has_figures_of_its_own_and_no_rows_of_dashes():
    terms = {"accuracies": [0.5, 0.9], "margins": [0, 9], "chosen": [0, 2], "rejected": [0, -7]}
    logged = {f"{prefix}rewards/{term}": values for prefix in ("", "eval_") for term, values in terms.items()}
    text = markdown_of(write_state(history(**logged)))
    assert re.findall(r"figures/([\w-]+)", text) == ["reward-accuracy", "reward-margin", "chosen-and-rejected"]
    assert "| – |" not in text

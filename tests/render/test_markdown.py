"""The Markdown of a run's page and of the card, as text."""

import html
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support import falling, history, markdown_of, write_state

import reportgen
from reportgen.render.markdown_text import escape_markdown

MARKDOWN = MarkdownIt("commonmark").enable("table")


@pytest.mark.parametrize("text", ["p < 0.001", "a > b", "R&D", "Q & A", "n <= 3", "it's", "a -> b"])
def test_harmless_text_stays_as_it_is(text):
    assert escape_markdown(text) == text


@given(st.lists(st.sampled_from([*"<>&;#=/!?@ ab1*", "lt", "amp", "<b>", "<!--", "&#38;"]), min_size=1).map("".join))
def test_any_text_is_shown_as_it_is(text):
    rendered = re.sub("</?code>", "", MARKDOWN.render(escape_markdown(text.strip() + "z")))
    assert re.fullmatch("<p>[^<>]*</p>\n", rendered)
    assert html.unescape(rendered[3:-5]) == text.strip() + "z"


def test_the_card_says_where_the_published_weights_are():
    rows = history(loss=falling(40), eval_loss=[2, 1, 0.5, 0.6])
    write_state(rows, best_model_checkpoint="run/checkpoint-300", best_metric=0.5)
    assert "published weights" not in reportgen.card("run").text  # No file shows which weights were saved.
    text = reportgen.card("run", weights="best", force=True).text
    caption = text.partition(".png)\n\n")[2].splitlines()[0]
    assert "last 0.6 (step 400)" in caption
    assert caption.endswith("published weights (step 300).")


@pytest.mark.parametrize(
    ("logged", "units", "form"), [(0.512, {}, "0.512"), (51.2, {}, "51.2"), (0.512, {"accuracy": "auto"}, "51.20%")]
)
def test_predictions_give_a_score_the_form_of_the_logged_one(logged, units, form):
    write_state(history(loss=falling(20), eval_accuracy=[logged / 2, logged]))
    rows = [{"label": row % 2, "prediction": (row + (row >= 128)) % 2, "site": "ab"[row % 2]} for row in range(250)]
    Path("run/predictions.json").write_text(json.dumps(rows))
    text = markdown_of("run", {"metrics": {"units": units}, "predictions": {"by": ["site"]}})
    text = re.sub("### Scores by class[^<]*", "", text)  # Precision and recall are other scores.
    assert set(re.findall(r"0\.512|51\.20%|51\.2", text)) == {form}
    assert f"Accuracy is {form} on the 250 examples" in text


def test_the_card_marks_a_final_model_that_is_not_at_the_best_step():
    write_state(history(loss=falling(40), eval_loss=[2, 1, 0.5, 0.51]))
    text = reportgen.card("run", weights="last", config={"markdown": {"images": "svg"}}).text
    assert "“final model” marks the published weights (step 400)." in text
    assert ">final model<" in Path("run/report/figures/loss.svg").read_text(encoding="utf-8")

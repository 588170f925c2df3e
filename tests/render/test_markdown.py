"""The Markdown of a run's page and of the card, as text."""

import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support import falling, history, write_state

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

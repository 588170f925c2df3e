"""Whatever in a card is not ours stays: the author's text, and other people's scores."""

from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support import history, write_state

import reportgen
from reportgen.publish.card.text import split_card
from reportgen.sources.formats.card_file import END, START

README = Path("run/README.md")
PAIR = f"{START}\nthe author's words\n{END}\n"


def indented(text, by):
    return "".join(by + line for line in text.splitlines(keepends=True))


QUOTES = {
    "inline": f"Between `{START}` and `{END}`.\n",
    "fence": f"```\n{PAIR}```\n",
    "fence in a list": "1. Paste:\n\n" + indented(f"```md\n{PAIR}```\n", "   "),
    "four backticks": f"````\n```\n{PAIR}```\n````\n",
    "block quote": indented(PAIR, "> "),
    "indented": "Code:\n\n" + indented(PAIR, "    "),
    "pre": f"<pre>\n{PAIR}</pre>\n",
    "one-line fence": "```pip install it```\n",
}


def card(**options):
    return reportgen.card("run", config={"max_other_figures": 0, "figures": {"error-rate": {"hide": True}}}, **options)


def result_with(metrics, **fields):
    dataset = {"name": "D", "type": "d"} | fields.pop("dataset", {})
    return {"task": {"type": "t"}, "dataset": dataset, "metrics": metrics, **fields}


def write_results(*results):
    README.write_text(f"---\n{yaml.safe_dump({'model-index': [{'name': 'm', 'results': list(results)}]})}---\n")


def results():
    return yaml.safe_load(README.read_text(encoding="utf-8").split("---\n")[1])["model-index"][0]["results"]


@pytest.fixture(autouse=True)
def _state():
    write_state(history(eval_accuracy=[0.6, 0.8]))


@pytest.mark.parametrize("quote", QUOTES.values(), ids=QUOTES)
def test_quoted_markers_are_the_authors_text(quote):
    README.write_text(f"{quote}\n{START}\nold\n{END}\n\n{quote}")
    text = card().text
    assert text.startswith(quote)
    assert text.endswith(quote)
    assert "\nold\n" not in text
    assert card().diff == ""


blocks = st.lists(st.sampled_from([*QUOTES.values(), "# Title\n", "é | b\n", "<!-- c -->\n", "- item\n", "a`b\n"]))


@settings(max_examples=200)
@given(
    st.sampled_from(["", "---\na: 1\n---\n", "\ufeff"]), blocks, blocks, st.booleans(), st.sampled_from(["\n", "\r\n"])
)
def test_generated_cards_keep_their_text_and_a_second_run_changes_nothing(head, before, after, marked, newline):
    before, after = (
        (head + "\n".join([*before, ""])).replace("\n", newline),
        "\n".join(["", *after]).replace("\n", newline),
    )
    text = f"{before}{START}{newline}stale{newline}{END}{newline}{after}" if marked else before
    once = split_card(text.encode(), "card").with_section("new").encoded()
    assert split_card(once, "card").with_section("new").encoded() == once
    assert once.startswith(before.encode())
    assert once.count(b"new") == 1
    assert b"stale" not in once
    assert not marked or once.endswith(after.encode())


ACCURACY = {"name": "Accuracy", "type": "accuracy", "value": 71.25}
FOREIGN = {
    "test split": result_with([ACCURACY], dataset={"split": "test"}),
    "config": result_with([ACCURACY], dataset={"config": "de"}),
    "leaderboard": result_with([ACCURACY], source={"url": "https://example.org"}),
    "verified": result_with([ACCURACY | {"verified": True}]),
}


@pytest.mark.parametrize("theirs", FOREIGN.values(), ids=FOREIGN)
def test_another_measurement_is_left_and_ours_goes_beside_it(theirs):
    write_results(theirs)
    assert "--dataset-config" in card().notices[-1]
    assert results() == [theirs]
    card(task="t", dataset="d")
    assert results()[0] == theirs
    assert results()[1]["metrics"][0]["value"] == 0.8
    assert card(task="t", dataset="d").diff == ""


metrics = st.fixed_dictionaries(
    {"type": st.sampled_from(["accuracy", "f1"]), "value": st.sampled_from([0.5, 50, "50 ± 1"])},
    optional={"name": st.sampled_from(["Accuracy", "Top-5 Accuracy"]), "args": st.just({"k": 5})},
)


@settings(max_examples=25)
@given(st.lists(st.sampled_from(list(FOREIGN.values())), max_size=3), st.lists(metrics, min_size=1, max_size=3))
def test_generated_metadata_keeps_every_score_that_is_not_ours(foreign, listed):
    write_results(*(yaml.safe_load(yaml.safe_dump(result)) for result in [*foreign, result_with(listed)]))
    card(task="t", dataset="d")
    assert results()[:-1] == foreign
    assert card(task="t", dataset="d").diff == ""
    for old, new in zip(listed, results()[-1]["metrics"], strict=False):
        is_ours = old["type"] == "accuracy" and old.get("name", "Accuracy") == "Accuracy" and "args" not in old
        assert new == old or (is_ours and new == old | {"value": {0.5: 0.8, 50: 80}[old["value"]]})


def test_a_metric_of_the_same_type_under_another_name_is_another():
    write_results(result_with([ACCURACY | {"name": "Top-5 Accuracy"}]))
    card()
    assert [(one["name"], one["value"]) for one in results()[0]["metrics"]] == [
        ("Top-5 Accuracy", 71.25),
        ("Accuracy", 0.8),
    ]


@pytest.mark.parametrize(
    ("metric", "logged", "old", "new"),
    [
        ("accuracy", 0.8, 71.25, 80.0),
        ("accuracy", 80, 0.7, 80.0),
        ("wer", 0.24, 26, 24.0),
        ("perplexity", 1.2, 30, 1.2),
        ("wer", 28, 2.5, 28.0),
        ("wer", 0.03, 0.45, 0.03),
        ("wer", 0.03, 8, 0.03),
        ("wer", 0.08, 12, 8.0),
    ],
)
def test_a_value_is_converted_only_if_the_old_one_must_be_in_percent(metric, logged, old, new):
    write_state(history(**{f"eval_{metric}": [logged]}))
    write_results(result_with([{"type": metric, "value": old}]))
    assert card().notices == (f"model-index: {metric.title()} {old} -> {new}",)
    assert results()[0]["metrics"][0]["value"] == new
    assert card().diff == ""


def test_results_that_differ_only_in_their_config_can_be_chosen():
    write_results(*(result_with([dict(ACCURACY)], dataset={"config": name, "split": "dev"}) for name in ("de", "fr")))
    card(dataset_config="fr", split="dev")
    assert [result["metrics"][0]["value"] for result in results()] == [71.25, 80]


def test_metadata_may_end_in_an_alias():
    README.write_text("---\nlanguage: &l [en]\ntags: *l\n---\n")
    assert "tags: *l\nmodel-index:" in card(task="t", dataset="d").text


def test_only_the_set_of_the_split_is_published_and_never_the_training_set():
    write_state(history(eval_train_f1=[1], eval_val_f1=[0.7], eval_test_f1=[0.6]))
    card(task="t", dataset="d")
    card(task="t", dataset="d", split="test")
    assert [[one["value"] for one in result["metrics"]] for result in results()] == [[0.7], [0.6]]


def test_a_section_without_a_checksum_is_replaced_and_a_copy_is_kept():
    Path("run/README.md").write_text("<!-- reportgen:start -->\nNot for clinical use.\n<!-- reportgen:end -->\n")
    card(dry_run=True)
    assert list(Path("run").glob("*old-section*")) == []
    result = card()
    (copy,) = Path("run").glob("*old-section*")
    assert copy.read_text() == "Not for clinical use.\n"
    assert any(copy.name in notice for notice in result.notices)
    assert "clinical" not in result.text
    assert not any("copy" in notice for notice in card().notices)

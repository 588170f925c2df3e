"""What the first lines of a report say, and what only the terminal says."""

import html
import json
import re
import shutil
from pathlib import Path

import pytest
from support import CASES, EXAMPLES, diagnosed, falling, history, markdown_of, write_arguments, write_state

import reportgen
from reportgen.report.health import FAULTY, HAS_ERRORS, HEALTHY, HEALTHY_WITH_WARNINGS, UNCLEAR, health_of

NO_FIGURES = {"figure_defaults": {"hide": True}, "max_other_figures": 0}
HINT = re.compile(
    r"(?<![\w-])--[a-z]{3}|\b(metrics|predictions|comparison|findings)\.(main|units|roles|directions|by|file|comparable)\b"
    r"|save_state|ReportCallback|\bcallback\b|\b(the|your) config\b(?!\.json)|reportgen\.ya?ml|eval_on_start=",
    re.IGNORECASE,
)


@pytest.mark.parametrize(
    ("overall", "severities", "health"),
    [
        ("sound", ["info"], HEALTHY),
        ("sound", ["warning"], HEALTHY_WITH_WARNINGS),
        ("sound", ["warning", "error"], HAS_ERRORS),
        ("unclear", ["warning"], UNCLEAR),
        ("unclear", ["error"], HAS_ERRORS),
        ("faulty", ["warning"], FAULTY),
    ],
)
def test_health_is_never_better_than_the_findings(overall, severities, health):
    assert health_of(overall, severities) == health


def test_every_output_gives_the_same_health(cli):
    for name in "ab":
        write_state(history(loss=falling(), eval_f1=[0.2, 0.4, 0.5]), f"runs/{name}/trainer_state.json")
    Path("strict.yaml").write_text("expect: {eval_f1: {min: 0.9}}")
    printed = [cli(command, "runs", "--config", "strict.yaml").out for command in ("build", "diagnose")]
    pages = [Path("output", name).read_text(encoding="utf-8") for name in ("a/report.md", "a/report.html", "index.md")]
    card = reportgen.card("runs/a", config="strict.yaml").text
    for text in (*printed, *pages, card):
        assert HAS_ERRORS.word in text
    assert json.loads(Path("output/a/report.json").read_bytes())["assessment"]["overall"] == "sound"


@pytest.mark.parametrize(("last", "is_named"), [(0.899, False), (0.6, True)])
def test_a_better_step_is_named_only_if_the_gap_matters(last, is_named):
    verdict = diagnosed(history(eval_f1=[0.5, 0.8, 0.88, 0.9, last]))["verdict"]
    assert ("0.9 at step 40" in verdict) == is_named


@pytest.mark.parametrize(
    ("scores", "test_scores", "is_optimistic"),
    [
        ([0.5, 0.8, 0.7], {}, True),
        ([0.5, 0.8, 0.7], {"test_f1": 0.75}, False),
        ([0.8], {}, False),
        ([0.8, 0.8, 0.8], {}, False),
    ],
)
def test_a_score_is_optimistic_only_after_a_choice_and_without_a_test_score(scores, test_scores, is_optimistic):
    best_step = 10 * (scores.index(0.8) + 1)
    state = write_state(history(eval_f1=scores), best_metric=0.8, best_model_checkpoint=f"checkpoint-{best_step}")
    write_arguments(load_best_model_at_end=True)
    state.with_name("test_results.json").write_text(json.dumps(test_scores))
    assert ("optimistic" in markdown_of("run", NO_FIGURES)) == is_optimistic


@pytest.mark.parametrize(("examples", "are_far_apart"), [(10, False), (1000, True)])
def test_validation_and_test_are_far_apart_only_beyond_their_intervals(examples, are_far_apart):
    state = write_state(history(eval_accuracy=[0.5, 0.9]))
    state.with_name("eval_results.json").write_text(json.dumps({"eval_accuracy": 0.9, "eval_samples": examples}))
    state.with_name("test_results.json").write_text(json.dumps({"test_accuracy": 0.7, "test_samples": examples}))
    assert ("far apart" in reportgen.diagnose("run")["verdict"]) == are_far_apart


def test_no_page_has_a_hint_for_the_author(cli):
    shutil.copytree(CASES, "runs", ignore=shutil.ignore_patterns("labels.json", "expected.json"))
    shutil.copy(EXAMPLES / "asr-wer-cer/trainer_state.json", "runs/speech.json")
    logs = {
        "short": history(loss=[2, 1]),
        "unknown-unit": history(eval_wer=[1.5, 1.12]),
        "unknown-names": history(odd=[2, 1], eval_odd=[1, 2]),
        "flat": history(loss=[1, 1, 1], eval_f1=[0.5, 0.5, 0.5]),
    }
    for name, rows in logs.items():
        write_state(rows, f"runs/{name}.json")
    write_state(history(loss=falling()), "runs/unfinished/trainer_state.json", max_steps=5000)
    runs = sorted(Path("runs").iterdir())

    reportgen.build(runs, formats="html,md", config=NO_FIGURES)
    texts = {str(path): path.read_text(encoding="utf-8") for path in Path("output").rglob("*.md")}
    for path in Path("output").rglob("*.html"):
        page = re.sub(r"<(script|style|svg).*?</\1>|<[^>]+>", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
        texts[str(path)] = html.unescape(page)
    texts["card"] = reportgen.card("runs/unfinished", config=NO_FIGURES).text.partition("## Training report")[2]

    assert len(texts) > 2 * len(runs)
    assert {name: HINT.search(text)[0] for name, text in texts.items() if HINT.search(text)} == {}
    assert HINT.search(cli("diagnose", "runs/unfinished").out)

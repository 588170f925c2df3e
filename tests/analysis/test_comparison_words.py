"""The index and the diff give each run's status, and the hints for the author stay off the pages."""

import math
from pathlib import Path

from support import history, write_state

import reportgen
from reportgen.analysis.predictions.labels import score_labels
from reportgen.analysis.predictions.scored import Scored, unpack_scored
from reportgen.config.schema import Predictions
from reportgen.notices import for_author, for_readers, with_hint


def train(name, f1):
    write_state(history(loss=[2, 1, 0.5, 0.2], eval_f1=[0.3, 0.5, 0.6, f1]), f"runs/{name}/trainer_state.json")


def index():
    return Path("output/index.md").read_text(encoding="utf-8")


def test_a_run_that_misses_a_required_score_is_not_healthy_in_the_index():
    train("a", 0.9)
    train("b", 0.7)
    reportgen.build("runs", formats="md", config={"expect": {"eval_f1": {"min": 0.8}}})
    rows = {line[3]: line for line in index().splitlines() if line.startswith("| [")}
    assert "| Healthy |" in rows["a"]
    assert "Healthy" not in rows["b"]


def test_the_diff_gives_the_new_status_of_a_run_whose_score_is_better(cli):
    train("old", 0.7)
    write_state(history(loss=[2, 1, math.nan, math.nan], eval_f1=[0.3, 0.5, 0.6, 0.9]), "runs/new/trainer_state.json")
    assert "Faulty (was Healthy)" in cli("diff", "runs/old", "runs/new").out.splitlines()[0]


def test_the_hint_about_a_wrong_baseline_is_not_on_the_index():
    train("a", 0.9)
    train("b", 0.7)
    result = reportgen.build("runs", formats="md", baseline="c")
    assert "such as" in str(result.errors[0])
    assert "is not among these runs" in index()
    assert "such as" not in index()


def test_hints_stay_off_the_page_when_the_predictions_are_read_from_the_cache():
    notices = ("Plain.", with_hint("For the reader.", "Set this."), for_author("Set that."))
    scored = Scored("predictions.csv", Predictions(), 1, 0, {}, notices=notices)
    restored = unpack_scored(scored.packed())
    assert restored == scored
    assert for_readers(restored.notices) == ("Plain.", "For the reader.")


def test_hidden_classes_get_distinct_letters_with_the_largest_first():
    references = [f"user{number}" for number in range(28) for _ in range(5 + number)]
    labels = score_labels(references, references, {}, may_quote=False)
    assert list(labels.hidden) == labels.names
    assert labels.names[:2] + labels.names[-3:] == ["Class A", "Class B", "Class Z", "Class AA", "Class AB"]
    assert labels.support.tolist() == list(range(32, 4, -1))

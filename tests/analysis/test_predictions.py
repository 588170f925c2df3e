"""Saved predictions: how they are read, what they score, and that their text stays private."""

import json
import random

import pytest
from other_logs import save
from support import history, markdown_of, tree, write_state

import reportgen

SAID, HEARD = ["zebra quartz mango", "violin", "fjord fjord"], ["zebra <b>|quartz", "", "fjord fjord waltz"]
PAIRS = list(zip(SAID, HEARD, strict=True))


def scored(contents, name="predictions.json", config=None, **logged):
    write_state(history(**logged or {"eval_wer": [0.9]}))
    save(f"run/{name}", contents if isinstance(contents, str | bytes) else json.dumps(contents))
    return reportgen.diagnose("run", config=config)


def lines(reference, prediction):
    return "".join(json.dumps({reference: said, prediction: heard}) + "\n" for said, heard in PAIRS)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("predictions.json", [{"reference": said, "prediction": heard} for said, heard in PAIRS]),
        ("predictions.json", {"references": SAID, "predictions": HEARD}),
        ("generated_predictions.jsonl", lines("label", "predict")),
        ("test_predictions.json", lines("text", "pred_text")),
        ("predictions.csv", "Reference;Hypothesis\r\n" + "".join(f"{said};{heard}\r\n" for said, heard in PAIRS)),
        ("predictions.tsv", ("ref\tpred\n" + "".join(f"{said}\t{heard}\n" for said, heard in PAIRS)).encode("utf-16")),
    ],
    ids=range(6),
)
def test_the_usual_files(name, contents):
    found = scored(contents, name)["predictions"]
    counts = [found[key] for key in ("examples", "empty", "substitutions", "deletions", "insertions")]
    assert (found["kind"], found["wer"], found["matches"], counts) == ("transcripts", 4 / 6, None, [3, 1, 1, 2, 1])


def test_names_from_the_config(cli):
    config = {"predictions": {"file": "out/asr.jsonl", "reference": "a", "prediction": "b"}}
    assert scored(lines("a", "b"), "out/asr.jsonl", config)["predictions"]["examples"] == 3
    reportgen.build("run", config=config, formats="json")
    save("run/out/asr.jsonl", lines("b", "a"))
    assert reportgen.build("run", config=config, formats="json", check=True).stale


@pytest.mark.parametrize("seed", range(5))
def test_the_numbers_are_jiwers(seed):
    jiwer = pytest.importorskip("jiwer")
    choose = random.Random(seed)
    said, heard = (
        [" ".join(choose.choices(["a", "bé", "see", "d"], k=choose.randint(low, 9))) for _ in range(80)]
        for low in (1, 0)
    )
    theirs = jiwer.process_words(said, heard)
    report = scored({"references": said, "predictions": heard}, eval_wer=[100 * theirs.wer])
    ours = report["predictions"]
    assert (ours["wer"], ours["cer"]) == pytest.approx((theirs.wer, jiwer.cer(said, heard)))
    assert [ours[key] for key in ("substitutions", "deletions", "insertions")] == [
        theirs.substitutions,
        theirs.deletions,
        theirs.insertions,
    ]
    assert ours["matches"] == "eval_wer"
    assert ours["interval"][0] < ours["wer"] < ours["interval"][1]
    assert reportgen.diagnose("run") == report


def test_the_bootstrap_agrees_with_the_binomial_for_single_words():
    found = scored({"references": ["a"] * 1000, "predictions": ["a"] * 800 + ["b"] * 200})["predictions"]
    assert found["interval"] == pytest.approx([0.175, 0.225], abs=0.003)


def test_labels_get_their_names_and_a_row_for_each_true_class():
    save("run/config.json", '{"id2label": {"0": "spam", "1": "ham"}}')
    found = scored("y_true,y_pred\n0,0\n0,1\n0,1.0\n1,1\n", "predictions.csv", eval_accuracy=[0.5])["predictions"]
    assert (found["labels"], found["confusion"], found["matches"]) == (
        ["spam", "ham"],
        [[1, 2], [0, 1]],
        "eval_accuracy",
    )
    assert "| spam | 1.000 | 0.333 | 0.500 | 3 |" in markdown_of("run")


def test_the_matrix_of_200_classes_shows_those_with_the_most_mistakes():
    true = list(range(200)) * 2
    scored({"labels": true, "predictions": [*true[:-1], 150]}, eval_f1=[0.5])
    header = next(line for line in markdown_of("run").splitlines() if line.startswith("| True class"))
    assert header.count("|") == 15
    assert "| 150 | 199 | All others |" in header


@pytest.mark.parametrize("logged", [{"eval_wer": [0.9]}, {"eval_bleu": [30]}, {"eval_accuracy": [0.5]}], ids=str)
def test_no_word_of_the_dataset_is_published(logged):
    report = scored({"references": SAID, "predictions": HEARD}, **logged)
    assert report["predictions"]["kind"] == ("transcripts" if "eval_wer" in logged else "texts")
    reportgen.build("run", formats="html,md,json,csv,paper")
    published = b"".join(tree("output").values()) + reportgen.card("run", dry_run=True).text.encode()
    assert not any(word.encode() in published for word in ("zebra", "quartz", "violin", "fjord", "waltz"))


def test_generated_answers_that_are_no_class_stay_private():
    answers = {"label": ["yes", "no"] * 10, "predict": ["yes", "no"] * 9 + ["yes", "zebra"]}
    assert scored(answers, eval_loss=[1])["predictions"]["labels"] == ["Class A", "Class B", "(no class)"]


def test_examples_are_quoted_on_request_and_stay_text():
    config = {"predictions": {"examples": 1}}
    scored({"references": SAID, "predictions": HEARD})
    page = reportgen.build("run", config=config).page.read_text(encoding="utf-8")
    assert "<ins>&lt;b&gt;|quartz</ins>" in page
    assert "violin" not in page
    assert r"<ins>&lt;b>\|quartz</ins>" in markdown_of("run", config)


@pytest.mark.parametrize(
    ("name", "contents", "says"),
    [
        ("predictions.json", '[{"zebra', "not valid JSON"),
        ("predictions.json", "", "is empty"),
        ("predictions.csv", "zebra,quartz\na,b\n", "predictions.prediction"),
        ("predictions.json", {"predictions": [[1, 2]], "labels": [[1, 2]]}, "has a list"),
        ("predictions.json", {"predictions": [1], "labels": [1, 2]}, "1 prediction for 2 references"),
    ],
)
def test_a_file_that_cannot_be_used_costs_a_notice(name, contents, says):
    report = scored(contents, name)
    assert report["predictions"] is None
    assert says in report["notices"][0]
    assert "zebra" not in report["notices"][0]


def test_predictions_without_references_get_no_score():
    found = scored("a b\n\nc\n", "generated_predictions.txt")["predictions"]
    assert found == {"file": "generated_predictions.txt", "kind": "texts", "examples": 3, "matches": None, "empty": 1}

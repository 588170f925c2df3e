"""What an error rate is made of, who it fails, and whether a new model is really better."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from other_logs import save
from support import EXAMPLES, falling, faults, finding, history, markdown_of, tree, write_state

import reportgen

BY_SPEAKER = {"predictions": {"by": ["speaker"]}}


def scored(said, heard, config=None, folder="run", logged=None, **columns):
    write_state(history(loss=falling(), **logged or {"eval_wer": [0.6, 0.3]}), f"{folder}/trainer_state.json")
    save(f"{folder}/predictions.json", json.dumps({"references": said, "predictions": heard, **columns}))
    return reportgen.diagnose(folder, config=config)


def with_errors(counts, length=8):
    return [" ".join(["x"] * errors + list("abcdefgh"[errors:length])) for errors in counts]


@pytest.mark.parametrize("seed", range(3))
def test_the_normalised_rates_are_jiwers(seed):
    jiwer = pytest.importorskip("jiwer")
    choose, words = random.Random(seed), ["Go", "go", "left,", "left", "¿qué?", "it's", "नमस्ते।", "नमस्त", "น้ำ", "นา"]
    said, heard = ([" ".join(choose.choices(words, k=choose.randint(1, 7))) for _ in range(60)] for _ in range(2))
    plain = jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation()])
    found = scored(said, heard)["predictions"]["normalised"]
    expected = [rate(plain(said), plain(heard)) for rate in (jiwer.wer, jiwer.cer)]
    assert [found["wer"], found["cer"]] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("said", "heard", "errors"),
    [("a note book here", "a notebook here", 0), ("my notebook is red", "my note book is bed", 1), ("a b c d", "x", 4)],
)
def test_spacing_can_be_ignored(said, heard, errors):
    assert scored([said], [heard])["predictions"]["normalised"]["wer_ignoring_spaces"] == errors / 4


def test_the_example_is_mostly_spacing():
    found = reportgen.diagnose(EXAMPLES / "spoken-digits")["predictions"]
    assert (found["wer"], found["normalised"]["wer_ignoring_spaces"]) == (0.5275, 0.1775)
    assert "66% of the errors come from spacing." in markdown_of(EXAMPLES / "spoken-digits")


@pytest.mark.parametrize(
    ("said", "heard", "loops"),
    [
        ("turn left", "turn left left left left left left left", 1),
        ("thank you all", "thank you all for this. " * 4, 1),
        ("今天很热", "今天很热" + "很热" * 12, 1),
        ("no no no no no no", "no no no no no no no", 0),
        ("stop", "please stop the car at the next corner", 0),
    ],
)
def test_loops(said, heard, loops):
    assert scored([said], [heard])["predictions"]["loops"] == loops


def test_a_few_loops_are_blamed_on_decoding():
    logged = {"eval_wer": [0.5, 0.1, 0.11, 0.6], "eval_loss": [0.9, 0.5, 0.4, 0.3]}
    report = scored(["go left now"] * 20, ["go left now"] * 19 + ["go " * 36], logged=logged)
    assert faults(report) == ["decoding-loops"]
    assert "1 of 20" in finding(report, "decoding-loops")["message"]


@pytest.mark.parametrize(("said", "main"), [("今天天气很热", "eval_cer"), ("今天 天气 很 热", "eval_wer")])
def test_cer_leads_where_there_are_no_spaces(said, main):
    report = scored([said] * 9, [said[:-1]] * 9, logged={"eval_wer": [1, 0.9], "eval_cer": [0.6, 0.2]})
    assert report["result"]["main"] == main


def test_groups_come_worst_first_and_small_ones_last():
    speakers = ["ann"] * 20 + ["bob"] * 20 + ["cy"] * 3
    heard = with_errors([0, 1] * 10 + [3, 5] * 10 + [8] * 3)
    private = scored(with_errors([0] * 43), heard, speaker=speakers)
    assert private["predictions"]["groups"] == []
    assert "set predictions.by: [speaker]" in private["notices"][0]
    assert "bob" not in markdown_of("run")
    assert b"bob" not in b"".join(tree("out").values())
    groups = reportgen.diagnose("run", config=BY_SPEAKER)["predictions"]["groups"]
    assert [(one["name"], one["wer"]) for one in groups] == [("bob", 0.5), ("ann", 1 / 16), ("cy", 1)]
    assert "(bob), and the lowest" in markdown_of("run", BY_SPEAKER)


def test_the_intervals_of_groups_agree_with_scipy():
    stats, draw = pytest.importorskip("scipy.stats"), np.random.default_rng(0)
    errors = draw.binomial(8, draw.beta(1, 4, (15, 1)) * draw.uniform(0, 1, (15, 200)))
    speakers = [f"s{number}" for number in range(15) for _ in range(200)]
    found = scored(with_errors([0] * 3000), with_errors(errors.ravel()), BY_SPEAKER, speaker=speakers)["predictions"]

    def interval(rates):
        return tuple(stats.bootstrap([rates], np.mean, method="percentile", rng=draw).confidence_interval)

    worst = found["groups"][0]
    assert worst["interval"] == pytest.approx(interval(errors[int(worst["name"][1:])] / 8), abs=0.006)
    assert found["interval"] == pytest.approx(interval(errors.mean(axis=1) / 8), abs=0.004)


def paired(cli):
    for side in ("old", "new"):
        reportgen.build(side, f"{side}-reports", name="run", formats="json")
    return json.loads(cli("diff", "old-reports", "new-reports", "--json").out)["runs"][0]["paired"]


def test_transcripts_are_paired_as_scipy_does_it(cli):
    stats, draw = pytest.importorskip("scipy.stats"), np.random.default_rng(0)
    old = draw.integers(2, 6, 200)
    new = old + np.array([-1] * 10 + [-2] * 2 + [1] * 2 + [0] * 186)
    for side, errors in (("old", old), ("new", new)):
        scored(with_errors([0] * 200), with_errors(errors), folder=side)
    found = paired(cli)
    test = stats.permutation_test([(new - old)[:14]], np.sum, permutation_type="samples", n_resamples=np.inf)
    resampled = stats.bootstrap([(new - old) / 8], np.mean, method="percentile", rng=draw).confidence_interval
    assert (found["fixed"], found["broken"], found["p"]) == (12, 2, pytest.approx(test.pvalue, abs=0.003))
    assert found["interval"] == pytest.approx(tuple(resampled), abs=0.001)
    assert "better on 12 and worse on 2" in cli("diff", "old", "new").out
    assert (
        "p\xa0=\xa00.01"
        in reportgen.build(["old", "new"], config={"comparison": {"baseline": "old", "comparable": True}})
        .index[1]
        .read_text()
    )


def test_labels_are_paired_by_mcnemars_test_and_only_on_the_same_references(cli):
    stats, truth, logged = pytest.importorskip("scipy.stats"), [0, 1] * 50, {"eval_accuracy": [0.5, 0.8]}
    for side, wrong in (("old", range(20)), ("new", range(12, 22))):
        scored(truth, [label ^ (index in wrong) for index, label in enumerate(truth)], folder=side, logged=logged)
    found = paired(cli)
    assert found["p"] == pytest.approx(stats.binomtest(2, 14).pvalue)
    assert found["interval"][0] > 0
    scored(truth[::-1], truth, folder="new", logged=logged)
    assert paired(cli) is None


def test_a_clone_without_the_predictions_keeps_what_they_showed(cli):
    scored(["zebra quartz"] * 12, ["zebra"] * 12)
    quoting = save("quoting.yaml", "predictions: {examples: 3}")
    cli("build", "run"), cli("build", "run", "-c", quoting, "-o", "quoted")
    built = tree("output")
    Path("run/predictions.json").unlink()
    assert cli("build", "run", "--check").code == cli("build", "run", "--force").code == 0
    assert tree("output") == built
    assert "last build: predictions.json" in cli("build", "run", "-o", "quoted").err
    assert b"quartz" not in b"".join(tree("quoted").values())


def test_a_worst_group_within_the_noise_is_named_and_not_called_the_hardest():
    page = markdown_of(EXAMPLES / "whisper-ward", {"predictions": {"by": ["voice"]}})
    assert "errors come from" not in page
    assert "highest WER is 3.05% (en-us+whisper)" in page
    assert "intervals overlap" in page


WHITE_SPACE = [chr(code) for code in range(0x3001) if chr(code).isspace()]


@pytest.mark.parametrize("seed", range(5))
def test_every_kind_of_white_space_is_counted_as_jiwer_counts_it(seed):
    jiwer = pytest.importorskip("jiwer")
    choose = random.Random(seed)
    gaps = [" "] * 20 + ["\t"] * 5 + [space for space in WHITE_SPACE if space != "\xa0"] + ["\u200b"]

    def text():
        words = choose.choices(["a", "bé", "see"], k=choose.choice([1, 4, 9, 120]))
        return "".join("".join(choose.choices(gaps, k=choose.choice([1, 1, 2]))) + word for word in words) + "\n"

    said, heard = ([text() for _ in range(40)] for _ in range(2))
    theirs = jiwer.process_words(said, heard)
    ours = scored(said, heard)["predictions"]
    assert (ours["wer"], ours["cer"]) == pytest.approx((theirs.wer, jiwer.cer(said, heard)))
    assert (ours["substitutions"], ours["deletions"]) == (theirs.substitutions, theirs.deletions)


def test_a_tab_for_a_space_is_an_error_of_spacing():
    found = scored(["a b c d"], ["a\tb c d"])["predictions"]
    assert (found["wer"], found["normalised"]["wer"], found["normalised"]["wer_ignoring_spaces"]) == (0.5, 0.5, 0)


@pytest.mark.parametrize("seed", range(5))
def test_a_long_transcript_that_differs_only_in_spacing_has_no_other_error(seed):
    choose = random.Random(seed)
    words = [f"w{number}x" for number in choose.sample(range(5000), 600)]
    said = " ".join(words)
    heard = "".join(choose.choice([word, f"w {word[1:]} ", *[f"{word} "] * 8]) for word in words)
    joined_only = "".join(word + choose.choice(["", " ", " "]) for word in words)
    assert scored([said], [joined_only])["predictions"]["normalised"]["wer_ignoring_spaces"] == 0
    found = scored([said], [heard])["predictions"]
    assert found["normalised"]["wer_ignoring_spaces"] < found["wer"] / 4


def test_a_long_transcript_may_have_both_spellings_of_a_compound():
    filler = " ".join(f"w{number}" for number in range(30))
    said = f"log in to it {filler} go into it {filler} my notebook"
    found = scored([said], [said.replace("notebook", "note book")])["predictions"]
    assert found["normalised"]["wer_ignoring_spaces"] == 0

"""A marker is planted wherever private text can enter, and no output may hold it."""

import base64
import json
import zlib
from pathlib import Path

import pytest
from support import falling, history, tree, write_arguments, write_state

import reportgen

MARKER = "quokka"
PLACES = [
    f"/home/{MARKER}/data/dev",
    f"/home/{MARKER}",
    f"~{MARKER}/dev",
    f"../{MARKER}/dev",
    f"C:\\Users\\{MARKER}\\dev",
    f"s3://{MARKER}/dev",
    f"https://{MARKER}",
    f"{MARKER}.cluster.example:/data/dev",
    f"gpu1.{MARKER}.example",
    f"{MARKER}@example.org",
    f"mnt/projects/{MARKER}/sets/dev",
    f"data/{MARKER}/dev.json",
    f"/scratch/{MARKER}",
]
ROWS = "".join(f"{{'loss': {2 / number}, 'epoch': {number}}}\n" for number in range(1, 5))
TRACEBACK = 'Traceback (most recent call last):\n  File "/home/{0}/train.py", line 1, in <module>\nValueError: {1}\n'


def write(name, text):
    Path("runs/run").mkdir(parents=True, exist_ok=True)
    Path("runs/run", name).write_text(text, encoding="utf-8")


def state(rows=None, **fields):
    write_state(rows or history(eval_f1=[0.5, 0.6]), "runs/run/trainer_state.json", **fields)


def in_a_key(text):
    state(history(loss=falling(10), **{f"eval_{text}_{name}": [2, 1] for name in ("loss", "runtime")}))
    write("test_results.json", json.dumps({f"test_{text}_f1": 0.5}))
    write_arguments("runs/run", metric_for_best_model=f"{text}_loss")


def in_text_values(text):
    rows = [{"step": 1, "loss": 1, "data": text, f"{text}_note": "a"}]
    state(rows, best_model_checkpoint=f"{text}/checkpoint-1", trial_name=text, trial_params={"data": text})


def in_the_setup(text):
    state()
    write_arguments("runs/run", output_dir=text, hub_token=text, run_name=text, logging_dir=text)
    write("config.json", json.dumps({"_name_or_path": f"/{text}/bert", "cache": text}))


def in_an_error(text):
    write("train.log", ROWS + TRACEBACK.format(MARKER, f"{MARKER} said {text}"))


def in_an_error_line(text):
    write("train.log", f"{ROWS}srun: error: {MARKER}: {text} failed\n")


def in_a_later_launch(text):
    state()
    write("other.log", "***** Running training *****\n" + TRACEBACK.format(MARKER, text))


def in_classes(text):
    state()
    write("predictions.csv", "label,prediction\n" + f"{text},{text}\n{MARKER} Doe,4711471147\n471147114,1\n" * 9)


def in_a_column_of_runs(text):
    write("log.csv", "model,step,loss\n" + "".join(f"{name},{step},1\n" for name in (text, "b") for step in (1, 2)))


def in_the_titles_of_a_chart(text):
    write("log.csv", f"Step,{text} - loss,b - loss\n1,2,2\n2,1,1\n")


def in_the_name_of_an_export(_):
    write(f"run-runs_Jan01_12-00-00_{MARKER}-tag-train_loss.csv", "Wall time,Step,Value\n1,1,2\n2,2,1\n3,,1\n")
    write(f"run-_home_{MARKER}_out-tag-train_loss.csv", "Wall time,Step,Value\n1,1,3\n2,2,1\n")


def in_a_file_without_a_header(text):
    write("log.csv", f"{MARKER},{text},yes\na,b,no\n")


def published(formats):
    write_state(history(eval_f1=[0.5]), "runs/another/trainer_state.json")
    inputs = ["runs/another", *(sorted(Path("runs/run").glob("*log*.csv")) or ["runs/run"])]
    reportgen.build(inputs, formats=formats)
    files = tree("output")
    digests = [json.loads(data).get("digest") for name, data in files.items() if name.endswith(".reportgen.json")]
    unpacked = [zlib.decompress(base64.b64decode(digest)) for digest in digests if digest]
    return b"\n".join([*map(str.encode, files), *files.values(), *unpacked]).decode(errors="replace").lower()


PLANTS = [value for name, value in dict(globals()).items() if name.startswith("in_")]


@pytest.mark.parametrize("text", PLACES)
@pytest.mark.parametrize("plant", PLANTS)
def test_no_output_holds_private_text(plant, text):
    plant(text)
    everything = published("html,md,json,csv,paper" if text == PLACES[0] else "json,csv")
    assert MARKER not in everything
    assert "47114711" not in everything
    assert "another" in everything


@pytest.mark.parametrize("plant", [in_a_key, in_an_error, in_classes, in_a_column_of_runs])
def test_no_card_holds_private_text(plant):
    plant(PLACES[0])
    assert MARKER not in reportgen.card("runs/run", task="t", dataset="d", dry_run=True).text


def test_an_error_is_quoted_in_the_terminal_and_on_request(cli):
    in_an_error("this")
    assert f"ValueError: {MARKER} said this" in cli("diagnose", "runs/run").out
    data = cli("diagnose", "runs/run", "--json").out
    assert "ValueError" in data
    assert MARKER not in data
    Path("reportgen.yaml").write_text("quote_errors: true")
    assert f"{MARKER} said this" in published("json")


def test_sets_in_different_folders_stay_apart_and_ordinary_keys_stay_whole():
    names = ["eval_/a/dev_loss", "eval_/b/dev_loss", "rewards/format/mean", "eval_ndcg@10", "eval_data/dev.v2_f1"]
    names += ["train_speed(s/it)", "norm/model.layers.0.weight"]
    names += ["eval_recall@k", "eval_pass@k.mean", "eval_wmt14.de_bleu", "eval_opus.en.fr_bleu", "eval_amazon.com_f1"]
    state([{"step": 1, name: 0.5} for name in names])
    assert set(reportgen.load("runs/run").series) == {"eval_1-dev_loss", "eval_2-dev_loss", *names[2:]}
    (notice,) = reportgen.load("runs/run").notices
    assert "eval_1-dev_loss and eval_2-dev_loss" in notice


@pytest.mark.parametrize(
    ("config", "examples", "labels"),
    [({}, 0, ["Class A", "Class B"]), ({}, 1, ["ann", "bob"]), ({"id2label": {0: "ann", 1: "bob"}}, 0, ["ann", "bob"])],
)
def test_classes_are_named_only_by_the_model_or_on_request(config, examples, labels):
    state()
    write("predictions.csv", "label,prediction\n" + "ann,ann\nbob,ann\nbob,bob\n" * 9)
    write("config.json", json.dumps(config))
    scored = reportgen.diagnose("runs/run", config={"predictions": {"examples": examples}})["predictions"]
    assert scored["labels"] == labels
    assert scored["confusion"] == ([[9, 0], [9, 9]] if "ann" in labels else [[9, 9], [0, 9]])

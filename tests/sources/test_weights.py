"""The saved weights: which they are, what can be wrong with them, and what a clone without them knows."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import LOGS, falling, faults, finding, history, markdown_of, tree, write_arguments, write_state

import reportgen
from reportgen.builds.options import Options, load_settings
from reportgen.commands.build import build_all

SAMPLES = LOGS.parent / "weights"
TARGET = {"task": "text-generation", "dataset": "words"}


def copied(name):
    return Path(shutil.copytree(SAMPLES / name, "run"))


def framed(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def safetensors(tensors):
    header, start = {}, 0
    for name, values in tensors.items():
        dtype = {4: "F32", 2: "F16"}[values.itemsize]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [start, start + values.nbytes]}
        start += values.nbytes
    return framed(header, b"".join(values.tobytes() for values in tensors.values()))


def trained(root, checkpoints, name="model.safetensors", encode=safetensors):
    """A finished run of 300 steps, whose best checkpoint is that of step 100."""
    rows = history(loss=falling(30), eval_loss=[0.5, 0.505, 0.51])
    best = {"best_metric": 0.5, "best_model_checkpoint": "checkpoint-100", "max_steps": 300}
    for step, tensors in {**checkpoints, None: root}.items():
        folder = Path("run", f"checkpoint-{step}" if step else "")
        write_state([row for row in rows if row["step"] <= (step or 300)], folder / "trainer_state.json", **best)
        (folder / name).write_bytes(encode(tensors))
    return reportgen.diagnose("run")


def model(drift, size=64, seed=0):
    """The same pretrained model each time, moved in a direction that the seed decides."""
    start, way = (np.random.default_rng(one).normal(size=(3, size)).astype("f4") for one in (99, seed))
    return {"frozen.weight": start[0], "a.weight": start[1] + drift * way[1], "b.weight": start[2] + drift * way[2]}


CHECKPOINTS = {100: model(0.01), 300: model(0.02)}


def test_a_match_settles_the_weights_for_the_card(cli):
    copied("ok-best")
    size = Path("run/model.safetensors").stat().st_size
    expected = {"files": ["model.safetensors"], "bytes": size, "parameters": 2608, "dtype": "float32", "step": 20}
    assert expected.items() <= reportgen.diagnose("run")["saved_weights"].items()
    assert reportgen.diagnose("run")["result"]["basis"] == "matched"
    assert "model-index" in reportgen.card("run", **TARGET).text
    assert "equal checkpoint-20" in cli("card", "run", "--weights", "last").err


@pytest.mark.parametrize("name", ["mixed", "cut-off"])
def test_a_fault_keeps_the_scores_out_of_the_metadata(name):
    copied(name)
    report = reportgen.diagnose("run")
    assert (report["assessment"]["overall"], report["assessment"]["kept"]["answer"]) == ("faulty", "no")
    assert "checkpoint-" in report["findings"][0]["message"]
    assert report["result"]["doubts"]
    assert "model-index" not in reportgen.card("run", **TARGET).text


@pytest.mark.parametrize(
    ("root", "checkpoints", "step", "found"),
    [
        (model(0.02), CHECKPOINTS, 300, []),
        (model(0.015), CHECKPOINTS, None, ["other-weights"]),
        (model(0.02), {100: model(0.01)}, None, []),
        (model(0.01), {300: model(0.02)}, None, []),
        ({name: one.astype("f2") for name, one in model(0.01).items()}, CHECKPOINTS, 100, []),
        ({name: (one.view("u4") >> 16 << 16).view("f4") for name, one in model(0.01).items()}, CHECKPOINTS, 100, []),
        ({"merged.weight": model(0)["a.weight"]}, CHECKPOINTS, None, []),
        (model(0.01) | {"b.weight": model(0.02)["b.weight"]}, CHECKPOINTS, None, ["other-weights"]),
        (model(0.02, seed=1), CHECKPOINTS, None, ["other-weights"]),
    ],
    ids=["last", "an average", "last is gone", "best is gone", "float16", "bfloat16", "merged", "mixed", "another"],
)
def test_fine_tunes_of_one_model(root, checkpoints, step, found):
    report = trained(root, checkpoints)
    assert (report["saved_weights"]["step"], faults(report)) == (step, found)


@pytest.mark.parametrize("drift", [0.01001, 0.02, 5])
@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize("loads_best", [True, False])
def test_only_the_checkpoint_that_the_root_should_equal_counts_however_near(drift, name, loads_best):
    Path("run").mkdir()
    write_arguments(load_best_model_at_end=loads_best)
    report = trained(model(drift), {100: model(0.01)}, name, archive if name.endswith("bin") else safetensors)
    assert faults(report) == ["other-weights"] * loads_best
    assert report["result"]["basis"] == ("unconfirmed" if loads_best else "configured")
    assert ("model-index" in reportgen.card("run", **TARGET).text) is not loads_best


def test_a_root_that_is_not_the_best_checkpoint_is_never_said_to_be(cli):
    result = trained(model(0.02), {100: model(0.01)})["result"]
    assert (result["step"], result["assumed"], result["basis"]) == (300, True, "unconfirmed")
    assert "differ from checkpoint-100" in cli("card", "run", "--weights", "best").err
    assert "value: 0.51" in reportgen.card("run", weights="last", **TARGET).text


def test_a_schedule_free_optimiser_saves_other_weights_than_its_checkpoints():
    Path("run").mkdir()
    write_arguments(load_best_model_at_end=False, optim="schedule_free_adamw")
    report = trained(model(0.019), CHECKPOINTS)
    assert (faults(report), report["result"]["basis"]) == ([], "configured")


def test_a_score_is_taken_out_of_the_card_once_the_files_disprove_it():
    trained(model(0.01), CHECKPOINTS)
    assert "value: 0.5" in reportgen.card("run", **TARGET).text
    Path("run/model.safetensors").write_bytes(safetensors(model(0.01, seed=1)))
    assert "value: 0.5" not in reportgen.card("run", **TARGET).text


def test_diagnose_knows_nothing_of_weights_that_a_build_has_seen():
    copied("mixed")
    reportgen.build("run", formats="json")
    Path("run/model.safetensors").unlink()
    assert reportgen.diagnose("run")["saved_weights"] is None


def test_a_clone_keeps_the_defect_that_release_1_3_recorded():
    reportgen.build(copied("mixed"), formats="json")
    manifest = Path("output/run/.reportgen.json")
    manifest.write_text(manifest.read_text().replace('"mixed"', '"far-from-all"'))
    Path("run/model.safetensors").unlink()
    assert reportgen.build("run", formats="json", force=True).reports[0].findings["error"] == 1


def archive(tensors):
    """A file as torch.save writes it."""
    with zipfile.ZipFile(contents := io.BytesIO(), "w") as file:
        file.writestr(zipfile.ZipInfo("archive/data.pkl"), repr({name: one.dtype for name, one in tensors.items()}))
        for number, values in enumerate(tensors.values()):
            file.writestr(zipfile.ZipInfo(f"archive/data/{number}"), values.tobytes())
    return contents.getvalue()


@pytest.mark.parametrize("encode", [archive, lambda tensors: b"\x80\x02" + safetensors(tensors)], ids=["zip", "bare"])
def test_pickles_are_only_compared(encode):
    report = trained(model(0.02), CHECKPOINTS, "pytorch_model.bin", encode)
    assert (report["result"]["step"], report["saved_weights"]["parameters"], faults(report)) == (300, None, [])


def test_a_large_model_is_sampled_and_the_report_says_so():
    large = {step: model(step / 1e4, size=2**20) for step in (100, 300)}
    assert trained(large[300], large)["saved_weights"]["step"] == 300
    assert "checkpoint-300, compared by samples" in markdown_of("run")


def test_an_index_beside_a_whole_model_is_ignored():
    shutil.copy(SAMPLES / "ok-shards/model.safetensors.index.json", copied("ok-best"))
    assert reportgen.diagnose("run")["checks"]["broken-weights"] == "passed"


def test_a_file_that_is_being_written_is_no_fault():
    copied("cut-off")
    (watched,) = build_all(["run"], None, load_settings({"formats": ["json"]}), Options(watching=True)).reports
    assert watched.findings["error"] == 0
    Path("run/trainer_state.json").unlink()
    shutil.rmtree("run/checkpoint-60")
    assert "broken-weights" not in faults(reportgen.diagnose("run"))


@pytest.mark.parametrize("lost", ["**/*.safetensors", "checkpoint-*/*.safetensors"])
@pytest.mark.parametrize("name", ["ok-best", "mixed"])
def test_a_clone_without_the_weights_keeps_what_the_report_knew(cli, name, lost):
    copied(name)
    assert cli("build", "run", "--format", "json").code == 0
    built = tree("output")
    for path in Path("run").glob(lost):
        path.unlink()
    assert cli("build", "run", "--format", "json", "--check").code == 0
    assert cli("build", "run", "--format", "json", "--force").code == 0
    assert tree("output") == built


def test_other_weights_make_the_report_stale(cli):
    cli("build", copied("ok-best"), "--format", "json")
    shutil.copy("run/checkpoint-60/model.safetensors", "run")
    assert "the saved weights changed" in cli("build", "run", "--format", "json", "--check").out


ENTRY = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}


UNLOADABLE = {
    "huge length": ("model.safetensors", b"\xff" * 64),
    "wrong length": ("model.safetensors", (1000).to_bytes(8, "little") + b'{"a": 1}' + b"\1" * 50),
    "wrong shape": ("model.safetensors", framed({"a": ENTRY | {"shape": [2**40]}}, b"1234")),
    "a list": ("model.safetensors", framed([1, 2])),
    "zeros": ("model.safetensors", bytes(5000)),
    "a web page": ("model.safetensors", b"<!doctype html><title>Not found</title>"),
    "trailing bytes": ("model.safetensors", safetensors(model(0)) + b"\n"),
    "overlap": ("model.safetensors", framed({"a": ENTRY, "b": ENTRY}, b"1234")),
    "unknown dtype": ("model.safetensors", framed({"a": ENTRY | {"dtype": "F33"}}, b"1234")),
    "no index": ("model-00001-of-00001.safetensors", safetensors(model(0))),
    "bin cut off": ("pytorch_model.bin", archive(model(0))[:500]),
    "bin without tensors": ("adapter_model.bin", archive({})),
    "bin that is text": ("pytorch_model.bin", b"Entry not found"),
}


@pytest.mark.parametrize("case", UNLOADABLE)
def test_a_file_that_cannot_be_loaded_is_broken(case):
    name, contents = UNLOADABLE[case]
    assert name in finding(trained(contents, {}, name, bytes), "broken-weights")["message"]


def test_a_header_past_the_limit_costs_a_notice():
    report = trained(framed({str(number): ENTRY for number in range(200_000)}, b"1234"), {}, encode=bytes)
    assert faults(report) == []
    assert report["notices"][0].startswith("model.safetensors was not checked")


ONES, ZEROS, NOTHING, INFINITY = np.ones(4, "f4"), np.zeros(4, "f4"), np.zeros(0, "f4"), np.full(1, np.inf, "f4")
ZERO_ADAPTER = {"q.lora_A.weight": ONES, "q.lora_B.weight": ZEROS}


@pytest.mark.parametrize(
    ("tensors", "is_broken"),
    [
        (ZERO_ADAPTER, True),
        (ZERO_ADAPTER | {"embed.base_layer.weight": ONES}, True),
        (ZERO_ADAPTER | {"classifier.weight": ONES}, False),
        ({f"{number}.{name}": values for number in range(1500) for name, values in ZERO_ADAPTER.items()}, True),
        ({"a.weight": ONES, "a.input_min": -INFINITY, "a.output_max": INFINITY, "causal_mask": INFINITY}, False),
        ({"mask_decoder.weight": INFINITY}, True),
        ({"a.weight": NOTHING, "a.bias": ONES}, True),
        ({"a.weight": NOTHING, "a.dqweight": ONES}, False),
    ],
    ids=["zero", "zero with a base", "a head", "thousands", "bounds", "overflow", "ZeRO-3", "FP-Quant"],
)
def test_faults_and_their_healthy_twins(tensors, is_broken):
    assert faults(trained(tensors, {})) == ["broken-weights"] * is_broken


def test_a_packed_model_has_no_count_of_parameters():
    embedding = {"dtype": "F16", "shape": [100], "data_offsets": [0, 200]}
    packed = {"dtype": "I32", "shape": [2], "data_offsets": [200, 208]}
    report = trained(framed({"embed.weight": embedding, "q.qweight": packed}, bytes(208)), {}, encode=bytes)
    assert (report["saved_weights"]["parameters"], report["saved_weights"]["dtype"]) == (None, "int32")


def test_a_tensors_name_stays_text():
    report = trained({"<script>\x1b.weight": np.full(2, np.nan, "f4")}, {})
    assert "<script>\ufffd.weight" in finding(report, "broken-weights")["message"]
    assert "<script>" not in markdown_of("run")


@given(st.integers(0, 300), st.binary(max_size=6), st.integers(0, 1100))
def test_damage_anywhere_gives_a_report(place, junk, length):
    whole = safetensors(model(0))
    damaged = (whole[:place] + junk + whole[place + len(junk) :])[:length]
    assert trained(damaged, {300: whole}, encode=bytes)["status"] == "finished"


@pytest.mark.parametrize(("loads_best", "step"), [(True, 100), (False, 300)])
@pytest.mark.parametrize("flag", ["best", "last"])
def test_no_flag_publishes_the_scores_of_a_stale_root(cli, loads_best, step, flag):
    Path("run").mkdir()
    write_arguments(load_best_model_at_end=loads_best)
    trained(model(0.02, seed=1), {step: model(0.01)})
    done = cli("card", "run", "--weights", flag, "--task", "t", "--dataset", "d")
    assert done.code == 2
    assert f"differ from checkpoint-{step}" in done.err

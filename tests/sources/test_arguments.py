import json
import pickle
from pathlib import Path

import pytest
from support import history, markdown_of, tree, write_arguments, write_pickle, write_state

import reportgen


@pytest.fixture(autouse=True)
def _state():
    write_state(
        history(loss=[2, 1], eval_f1=[0.5, 0.5], eval_recall=[0.5, 0.4]),
        best_metric=0.5,
        best_model_checkpoint="/home/alice/checkpoint-10",
    )


def test_a_foreign_subclass_is_read_and_its_records_replace_inference():
    write_arguments(
        per_device_train_batch_size=4,
        gradient_accumulation_steps=8,
        processes=2,
        beta=0.1,
        bf16=False,
        metric_for_best_model="recall",
    )
    Path("run/adapter_config.json").write_text('{"base_model_name_or_path": "org/model", "r": 16}')
    report = reportgen.diagnose("run")
    assert (report["effective_batch_size"], report["selection"]["series"]) == (64, "eval_recall")
    assert report["model"] == {"base_model": "org/model", "lora_rank": 16}
    assert report["hyperparameters"] == {
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 8,
        "metric_for_best_model": "recall",
        "beta": 0.1,
        "num_processes": 2,
    }


def test_no_token_path_user_or_host_reaches_any_output(cli, tmp_path):
    write_arguments(
        hub_token="hf_SECRET", logging_dir="runs/Dec25_gpuhost", run_name="alice", optim="/home/alice/x", seed=1
    )
    Path("run/config.json").write_text(json.dumps({"_name_or_path": "C:\\Users\\alice\\models\\bert-tiny"}))
    results = [cli("build", tmp_path / "run", tmp_path / "gone"), cli("card", "run"), cli("diagnose", "run", "--json")]
    everything = b"".join(
        [
            *tree("output").values(),
            *tree("run/report").values(),
            Path("run/README.md").read_bytes(),
            results[2].out.encode(),
        ]
    )
    assert b"bert-tiny" in everything
    assert [secret for secret in ("SECRET", "alice", "gpuhost", str(tmp_path)) if secret.encode() in everything] == []


@pytest.mark.parametrize(
    ("recorded", "shown"),
    [
        ("/home/alice/.cache/hub/models--org--m-1/snapshots/abc", "org/m-1"),
        ("/home/alice", None),
        ("./", None),
        ("../m/", "m"),
    ],
)
def test_model_names(recorded, shown):
    Path("run/config.json").write_text(json.dumps({"_name_or_path": recorded}))
    assert reportgen.diagnose("run")["model"].get("base_model") == shown


def test_a_function_that_a_pickle_names_is_not_called():
    class Toucher:
        def __reduce__(self):
            return Path.touch, (Path("touched"),)

    data = pickle.dumps({"seed": 7, "extra": Toucher()}, protocol=2)
    write_pickle("run/training_args.bin", data)
    assert reportgen.diagnose("run")["hyperparameters"] == {"seed": 7}
    assert not Path("touched").exists()
    pickle.loads(data)
    assert Path("touched").exists()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x80\x02}q", "is damaged"),
        (b"N" * 2**21, "larger than the limit"),
        (b"\x80\x02Nr\xff\xff\xff\x7f.", "too complex"),
        (b"\x80\x02}N\x85q\x00" + b"h\x00\x86q\x00" * 60 + b"Ns.", "too complex"),
        (None, "not an archive"),
    ],
    ids=["cut off", "huge", "huge memo", "shared tuples", "no zip"],
)
def test_a_side_file_that_cannot_be_read_costs_a_notice(data, cause):
    Path("run/training_args.bin").write_text("no zip")
    if data:
        write_pickle("run/training_args.bin", data)
    Path("run/config.json").write_text("{")
    first, second = reportgen.diagnose("run")["notices"]
    assert first.startswith("training_args.bin was not used")
    assert cause in first
    assert second.startswith("config.json was not used")


@pytest.mark.parametrize(
    ("arguments", "summary"),
    [
        ({"tp_size": 4}, {}),
        ({"deepspeed": {"tensor_parallel": {"autotp_size": 4}}}, {}),
        ({}, {"train_loss": 1, "train_runtime": 50, "train_steps_per_second": 2, "train_samples_per_second": 16}),
    ],
    ids=["argument", "DeepSpeed", "shown by the throughput"],
)
def test_processes_that_share_a_batch_count_once(arguments, summary):
    write_state([{"step": 100, **summary}])
    write_arguments(per_device_train_batch_size=4, gradient_accumulation_steps=1, processes=8, **arguments)
    assert reportgen.diagnose("run")["effective_batch_size"] == 8


def test_a_warm_up_below_1_is_a_share_and_the_tuner_type_is_shown():
    write_state(history(learning_rate=[0.5e-3, 1e-3, 0.75e-3, 0.5e-3, 0.25e-3, 0]))
    write_arguments(learning_rate=1e-3, warmup_steps=0.33, tuner_type="lora")
    text = markdown_of("run")
    assert "warm-up of 20 steps" in text
    assert "0.33 (33% of the steps)" in text
    assert "| tuner_type | lora |" in text

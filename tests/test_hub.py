"""Through the real huggingface_hub client, in a process of its own, because it reads HF_ENDPOINT on import."""

import json
import os
import socket
import sys
import threading
from pathlib import Path

import pytest
from stand_in_hub import StandInHub
from support import history, run_command, tree, write_state


@pytest.fixture
def hub():
    with StandInHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def command(url, *arguments):
    kept = {
        name: value for name, value in os.environ.items() if not name.startswith("HF_") and "proxy" not in name.lower()
    }
    own = {
        "HF_ENDPOINT": url,
        "HF_HOME": str(Path("cache").resolve()),
        "HF_TOKEN": "made-up",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    return run_command(*arguments, env=kept | own)


def state(step):
    return write_state(history(every=step, eval_loss=[0.5]), "scratch.json").read_bytes()


def test_only_the_small_files_of_the_run_are_downloaded(hub):
    hub.files = {f"checkpoint-{step}/trainer_state.json": state(step) for step in (1, 2, 3, 10)}
    hub.files |= {
        "model.safetensors": b"0",
        "checkpoint-10/optimizer.pt": b"0",
        "config.json": b'{"model_type": "bert"}',
    }
    done = command(hub.url, "build", "hf://owner/model", "--format", "json")
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads(Path("output/model/report.json").read_text())
    assert (report["global_step"], report["model"]) == (10, {"architecture": "bert"})
    assert set(hub.downloads) == {"config.json", *(f"checkpoint-{step}/trainer_state.json" for step in (2, 3, 10))}


def test_a_revision_and_a_subfolder(hub):
    hub.files = {"trainer_state.json": state(1), "runs/b/trainer_state.json": state(7)}
    (report,) = json.loads(command(hub.url, "diagnose", "hf://owner/model@v1/runs/b", "--json").stdout)
    assert (report["name"], report["global_step"]) == ("b", 7)


def test_each_failure_has_its_own_line(hub):
    hub.files = {"a/trainer_state.json": state(1)}
    causes = {"owner/gone": "is no model", "owner/gated": "is gated", "owner/model/b": "holds no trainer_state.json",
              "owner/model@v9": "no such revision", "owner": "is no Hub address"}  # fmt: skip
    done = command(hub.url, "build", *(f"hf://{address}" for address in causes))
    assert done.returncode == 2
    for line, (address, cause) in zip(done.stderr.splitlines(), causes.items(), strict=True):
        assert line.startswith(f"error: hf://{address}: ") and cause in line


def test_no_network():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        done = command(f"http://127.0.0.1:{deaf.getsockname()[1]}", "build", "hf://owner/model")
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "cannot be reached" in done.stderr


def test_a_missing_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "needs the `hub` extra" in cli("build", "hf://owner/model").err


def test_a_push_updates_the_hubs_card_in_one_commit(hub):
    write_state(history(eval_loss=[0.9, 0.5], grad_norm=[1, 2]))
    Path("run/README.md").write_text("The Trainer's local card")
    hub.files = {"README.md": b"Edited on the Hub\n", "report/mine.txt": b"mine"}
    local = tree("run")
    assert command(hub.url, "card", "run", "--push", "owner/model", "--dry-run").returncode == 0 and hub.commits == []
    assert "/commit/" in command(hub.url, "card", "run", "--push", "owner/model").stdout
    assert hub.files["README.md"].startswith(b"Edited on the Hub\n\n<!-- reportgen:start -->") and tree("run") == local
    assert {"README.md", "report/report.html", "report/figures/grad-norm.png"} <= set(hub.commits[0])
    assert "up to date" in command(hub.url, "card", "run", "--push", "owner/model").stdout and len(hub.commits) == 1
    write_state(history(eval_loss=[0.9, 0.4]))
    command(hub.url, "card", "run", "--push", "owner/model")
    assert "report/figures/grad-norm.png" not in hub.files and "report/mine.txt" in hub.files


def test_a_pull_request_and_a_hub_that_moved_on(hub):
    write_state([])
    assert "/discussions/1" in command(hub.url, "card", "run", "--push", "owner/model", "--create-pr").stdout
    hub.moves_on_after_reading = True
    done = command(hub.url, "card", "run", "--push", "owner/model")
    assert done.returncode == 2 and "changed on the Hub" in done.stderr and "README.md" not in hub.files


def test_nothing_is_sent_without_the_flag(hub):
    write_state([])
    assert command(hub.url, "card", "run").returncode == 0 and hub.commits == []

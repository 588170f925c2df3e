"""Through the real huggingface_hub client, in a process of its own, because it reads HF_ENDPOINT on import."""

import json
import shutil
import socket
import sys
import time
from pathlib import Path

import pytest
import yaml
from stand_in_hub import Repository
from support import LOGS, history, hub_environment, run_command, tree, write_state

import reportgen

PUSH = ("card", "run", "--push", "owner/model")


def command(url, *arguments, **variables):
    return run_command(*arguments, env=hub_environment(url) | variables)


def state(step):
    return write_state(history(every=step, eval_loss=[0.5]), "scratch.json").read_bytes()


def test_only_the_small_files_of_the_run_are_downloaded(hub):
    hub.model.files = {f"checkpoint-{step}/trainer_state.json": state(step) for step in (1, 2, 3, 10)}
    hub.model.files |= {
        "model.safetensors": b"0",
        "checkpoint-10/optimizer.pt": b"0",
        "config.json": b'{"model_type": "bert"}',
    }
    done = command(hub.url, "build", "hf://owner/model", "--format", "json")
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads(Path("output/model/report.json").read_text())
    assert (report["global_step"], report["model"]) == (10, {"architecture": "bert"})
    assert set(hub.downloads) == {"config.json", *(f"checkpoint-{step}/trainer_state.json" for step in (2, 3, 10))}


@pytest.mark.parametrize(("run", "overall"), [("ok-shards", "sound"), ("not-gathered", "faulty")])
def test_weights_are_checked_by_their_hashes_and_headers(hub, run, overall):
    hub.model.files = tree(LOGS.parent / "weights" / run)
    (report,) = json.loads(command(hub.url, "diagnose", "hf://owner/model", "--json").stdout)
    local = reportgen.diagnose(LOGS.parent / "weights" / run)
    del report["saved_weights"]["fingerprint"], local["saved_weights"]["fingerprint"]
    assert report["saved_weights"] == local["saved_weights"]
    assert report["assessment"]["overall"] == overall
    assert not any(name.endswith(".safetensors") for name in hub.downloads)


def test_broken_weights_stop_a_push_unless_it_is_forced(hub):
    shutil.copytree(LOGS.parent / "weights/nan", "run")
    assert "--force" in command(hub.url, *PUSH).stderr
    assert not hub.model.commits
    assert command(hub.url, *PUSH, "--force", "--task", "t", "--dataset", "d").returncode == 0
    assert b"Faulty" in hub.model.files["README.md"]
    assert b"model-index" not in hub.model.files["README.md"]


def test_a_revision_and_a_subfolder(hub):
    hub.model.files = {"trainer_state.json": state(1), "runs/b/trainer_state.json": state(7)}
    (report,) = json.loads(command(hub.url, "diagnose", "hf://owner/model@v1/runs/b", "--json").stdout)
    assert (report["name"], report["global_step"]) == ("b", 7)


def test_each_failure_has_its_own_line(hub):
    hub.model.files = {"a/trainer_state.json": state(1)}
    causes = {"owner/gone": "not found", "owner/gated": "is gated", "owner/model/b": "no trainer_state.json",
              "owner/model@v9": "no such revision", "owner": "not a Hub address"}  # fmt: skip
    done = command(hub.url, "build", *(f"hf://{address}" for address in causes))
    assert done.returncode == 2
    for line, (address, cause) in zip(done.stderr.splitlines(), causes.items(), strict=True):
        assert line.startswith(f"error: hf://{address}: ")
        assert cause in line


def test_no_network():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        done = command(f"http://127.0.0.1:{deaf.getsockname()[1]}", "build", "hf://owner/model")
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1
    assert "cannot be reached" in done.stderr


def test_a_missing_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "needs the `hub` extra" in cli("build", "hf://owner/model").err


def test_a_push_updates_the_hubs_card_in_one_commit(hub):
    write_state(history(eval_loss=[0.9, 0.5], grad_norm=[1, 2]))
    Path("run/README.md").write_text("The Trainer's local card")
    hub.model.files = {"README.md": b"Edited on the Hub\n", "report/mine.txt": b"mine"}
    local = tree("run")
    assert command(hub.url, *PUSH, "--dry-run").returncode == 0
    assert hub.model.commits == []
    assert "/commit/" in command(hub.url, *PUSH).stdout
    assert hub.model.files["README.md"].startswith(b"Edited on the Hub\n\n<!-- reportgen:start -->")
    assert tree("run") == local
    assert {"README.md", "report/report.html", "report/figures/grad-norm.png"} <= set(hub.model.commits[0])
    assert "up to date" in command(hub.url, *PUSH).stdout
    assert len(hub.model.commits) == 1
    write_state(history(eval_loss=[0.9, 0.4]))
    command(hub.url, "card", "run", "--push", "owner/model")
    assert "report/figures/grad-norm.png" not in hub.model.files
    assert "report/mine.txt" in hub.model.files


def test_a_pull_request_and_a_hub_that_moved_on(hub):
    write_state([])
    assert "/discussions/1" in command(hub.url, *PUSH, "--create-pr").stdout
    hub.mishaps["/commit/"] = [lambda _: hub.model.files.update({"other.txt": b"from someone else"})]
    done = command(hub.url, "card", "run", "--push", "owner/model")
    assert done.returncode == 2
    assert "changed on the Hub" in done.stderr
    assert "README.md" not in hub.model.files


def test_nothing_is_sent_without_the_flag(hub):
    write_state([])
    assert command(hub.url, "card", "run").returncode == 0
    assert hub.model.commits == []


def test_the_models_prefix_and_a_cached_run_offline(hub):
    hub.model.files = {"trainer_state.json": state(7)}
    online = command(hub.url, "diagnose", "hf://models/owner/model")
    offline = command(hub.url, "diagnose", "hf://owner/model", HF_HUB_OFFLINE="1")
    assert "(step 7)" in online.stdout
    assert offline.stdout == online.stdout
    assert "cached" in offline.stderr


def answering(*answer, **headers):
    return lambda request: request.answer(*answer, **headers)


MISHAPS = {
    "invalid metadata": ("validate-yaml", answering(400, {"errors": [{"message": "bad license"}]}), "bad license"),
    "a web page": ("/api/models", answering(200, b"<html>Log in</html>"), "HF_ENDPOINT"),
    "a reason": ("/commit/", answering(400, {"error": "quota is used up"}), "quota is used up"),
    "no file list": ("/api/models", answering(200, {"id": "owner/model", "sha": "0" * 40}), "list of files"),
    "silent when read": ("/api/models", lambda _: time.sleep(30), "cannot be reached"),
    "silent when written": ("/commit/", lambda _: time.sleep(30), "in time"),
}


@pytest.mark.parametrize(("path", "mishap", "says"), MISHAPS.values(), ids=MISHAPS)
def test_a_failing_hub_gives_one_line_and_loses_nothing(hub, path, mishap, says):
    write_state([])
    hub.model.files, hub.mishaps[path] = {"README.md": b"mine"}, [mishap]
    done = command(hub.url, *PUSH, HF_HUB_ETAG_TIMEOUT="1")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert says in done.stderr
    assert hub.model.files == {"README.md": b"mine"}


def test_a_latin_1_card_is_named(hub):
    write_state([])
    hub.model.files = {"README.md": b"caf\xe9"}
    assert "is not UTF-8" in command(hub.url, *PUSH).stderr


def test_a_rate_limit_is_waited_out(hub):
    write_state([])
    hub.mishaps = {path: [answering(429, Retry_After=0)] for path in ("/commit/", "/api/models")}
    assert command(hub.url, *PUSH).returncode == 0
    assert len(hub.model.commits) == 1


def test_a_checkpoint_that_may_lag_behind_the_weights_gives_no_score(hub):
    lagging = write_state(history(eval_f1=[0.5]), "scratch.json", max_steps=99).read_bytes()
    hub.model.files = {"last-checkpoint/trainer_state.json": lagging, "model.safetensors": b"0"}
    done = command(hub.url, "card", "hf://owner/model", "--readme", "README.md", "--task", "t", "--dataset", "d")
    assert "--weights last" in done.stderr
    assert "0.5" not in Path("README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("private", [False, True])
def test_a_space_serves_the_page_and_the_card_links_to_it(hub, private):
    write_state(history(eval_f1=[0.5]))
    hub.model.private = private
    plan = command(hub.url, *PUSH, "--space", "--dry-run").stdout
    assert "static Space" in plan
    assert "upload index.html" in plan
    assert "upload report/report.md" in plan
    assert hub.spaces == {}
    assert hub.model.commits == []
    assert command(hub.url, *PUSH, "--space").returncode == 0
    space = hub.spaces["owner/model"]
    metadata = yaml.safe_load(space.files["README.md"].split(b"---")[1])
    assert (metadata["sdk"], metadata["models"], space.private) == ("static", ["owner/model"], private)
    assert space.files["index.html"] == hub.model.files["report/report.html"]
    assert f"({hub.url}/spaces/owner/model)".encode() in hub.model.files["README.md"]
    assert command(hub.url, *PUSH, "--space").returncode == 0
    assert len(space.commits) == len(hub.model.commits) == 1
    assert command(hub.url, *PUSH, "--space", "--check").returncode == 0
    write_state(history(eval_f1=[0.7]))
    assert "spaces/owner/model" in command(hub.url, *PUSH, "--space", "--check").stdout


def test_somebodys_space_is_overwritten_only_by_force(hub):
    write_state([])
    hub.model.private, hub.spaces["owner/demo"] = True, Repository({"app.py": b"mine"})
    assert "did not make" in command(hub.url, *PUSH, "--space-id", "owner/demo").stderr
    assert hub.model.commits == []
    assert command(hub.url, *PUSH, "--space-id", "owner/demo", "--force").returncode == 0
    assert hub.spaces["owner/demo"].private
    assert "index.html" in hub.spaces["owner/demo"].files


def test_a_space_that_fails_leaves_no_dead_link(hub):
    write_state([])
    hub.mishaps["/api/repos/create"] = [answering(402, {"error": "no more Spaces"})]
    assert "no more Spaces" in command(hub.url, *PUSH, "--space").stderr
    assert hub.model.files == {}


def test_a_model_with_only_event_files(hub):
    (events,) = LOGS.glob("no-state/runs/*/*")
    hub.model.files = {f"runs/{events.parent.name}/{events.name}": events.read_bytes(), "data.jsonl": b"{}"}
    (report,) = json.loads(command(hub.url, "diagnose", "hf://owner/model", "--json").stdout)
    assert (report["name"], report["global_step"]) == ("model", 200)
    assert "data.jsonl" not in hub.downloads


def test_the_wait_is_taken_from_the_rate_limit_header(hub):
    write_state([])
    hub.mishaps = {"/api/models": [answering(429, RateLimit='"api";r=0;t=0', Retry_After=9999)]}
    assert command(hub.url, *PUSH).returncode == 0
    assert len(hub.model.commits) == 1


@pytest.mark.parametrize("name", ["predictions.csv", "own/scored.csv"])
def test_predictions_come_from_the_hub_too(hub, name):
    hub.model.files = {"trainer_state.json": state(10), name: b"label,prediction\n0,1\n"}
    Path("reportgen.yaml").write_text(f"predictions: {{file: {name}}}" if "/" in name else "")
    assert '"kind": "labels"' in command(hub.url, "diagnose", "hf://owner/model", "--json").stdout


@pytest.mark.parametrize(("refusals", "code"), [(2, 0), (99, 2)])
def test_a_rate_limit_on_a_download_is_waited_out_or_explained(hub, refusals, code):
    hub.model.files = {"trainer_state.json": state(10)}
    hub.mishaps = {"/resolve/": [answering(429, Retry_After=0)] * refusals}
    done = command(hub.url, "diagnose", "hf://owner/model")
    assert done.returncode == code
    assert ("limiting requests" in done.stderr) == bool(code)


def test_an_edit_to_the_page_on_the_hub_is_kept(hub):
    write_state([])
    command(hub.url, *PUSH)
    hub.model.files["report/report.md"] += b"My words"
    write_state(history(loss=[1]))
    done = command(hub.url, *PUSH)
    assert done.returncode == 2
    assert "was edited" in done.stderr
    assert len(hub.model.commits) == 1


@pytest.mark.parametrize(("refusals", "code"), [(2, 0), (99, 2)])
def test_a_rate_limit_that_is_a_web_page_is_waited_out_when_the_card_is_validated(hub, refusals, code):
    write_state([])
    hub.mishaps = {"validate-yaml": [answering(429, b"<html>Slow down</html>", Retry_After=0)] * refusals}
    done = command(hub.url, *PUSH)
    assert done.returncode == code
    assert ("limiting requests" in done.stderr) == bool(code)


def test_a_gated_model_gets_a_private_space(hub):
    write_state([])
    hub.model.gated = True
    assert command(hub.url, *PUSH, "--space").returncode == 0
    assert hub.spaces["owner/model"].private


@pytest.mark.parametrize(
    ("uploaded", "name", "uses_lfs", "code"),
    [
        ("checkpoint-20", "model.safetensors", True, 0),
        ("checkpoint-20", "model.safetensors", False, 0),
        ("checkpoint-60", "model.safetensors", True, 2),
        ("checkpoint-60", "pytorch_model.bin", True, 2),
    ],
)
def test_local_scores_are_not_pushed_beside_other_weights(hub, uploaded, name, uses_lfs, code):
    shutil.copytree(LOGS.parent / "weights/ok-best", "run")
    hub.model.files, hub.uses_lfs = {name: Path("run", uploaded, "model.safetensors").read_bytes()}, uses_lfs
    done = command(hub.url, *PUSH, "--task", "t", "--dataset", "d", "--force")
    assert (done.returncode, len(hub.model.commits)) == (code, 0 if code else 1)
    assert ("different weights" in done.stderr) == bool(code)


def test_a_section_without_a_checksum_is_kept_beside_the_card_on_the_hub(hub):
    write_state([])
    hub.model.files = {"README.md": b"<!-- reportgen:start -->\nMy words\n<!-- reportgen:end -->\n"}
    assert command(hub.url, *PUSH).returncode == 0
    assert [data for name, data in hub.model.files.items() if "old-section" in name] == [b"My words\n"]

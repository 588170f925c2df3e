import shutil
import signal
import sys
from pathlib import Path

import pytest
from support import falling, history, tree, until, watching, write_state

import reportgen

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends Ctrl-C as a signal")


def shows(page, text):
    return lambda: Path(page).exists() and text in Path(page).read_text(encoding="utf-8")


def test_a_watch_follows_its_runs_and_leaves_what_a_plain_build_writes():
    with watching("runs") as process:
        until(lambda: "Waiting: runs" in Path("watch.err").read_text())
        write_state(history(loss=falling(10)), "runs/a/checkpoint-100/trainer_state.json", max_steps=300)
        until(shows("output/a/report.html", "reportgenLive"))
        half = write_state(history(loss=falling(20)), "runs/a/checkpoint-200/trainer_state.json", max_steps=300)
        whole = half.read_bytes()
        half.write_bytes(whole[:9])
        until(shows("output/a/report.md", "checkpoint-200/trainer_state.json is truncated"))
        half.write_bytes(whole)
        Path("runs/a/checkpoint-100/trainer_state.json").unlink()
        write_state([], "runs/b/trainer_state.json")
        until(shows("output/a/report.md", "step 200 of 300"))
        until(shows("output/index.html", "reportgenLive"))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    reportgen.build("runs", "plain")
    assert tree("output") == tree("plain")


def test_what_a_killed_watch_left_is_out_of_date(cli):
    write_state([])
    with watching("run"):
        until(Path("output/.reportgen-live.js").exists)
    assert "--watch" in cli("build", "run", "--check").out
    cli("build", "run")
    reportgen.build("run", "plain")
    assert tree("output") == tree("plain")


def test_a_deleted_output_folder_is_built_again():
    write_state([])
    with watching("run"):
        until(lambda: "Watching" in Path("watch.err").read_text())
        shutil.rmtree("output")
        until(shows("output/run/report.html", "reportgenLive"))

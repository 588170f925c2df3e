"""Scratch Git repositories with a run and its report."""

import subprocess

from support import falling, history, write_arguments, write_state


def git(*arguments, cwd=None):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *arguments], cwd=cwd, check=True, capture_output=True, text=True).stdout


def commit(message="Train"):
    git("add", "--all")
    git("commit", "--quiet", "--message", message)


def train(wer, *, name="asr", learning_rate=1e-4, examples=200, scale=1):
    speed = {"eval_runtime": [2.0] * 3, "eval_samples_per_second": [examples / 2] * 3}
    rows = history(loss=falling(30), eval_wer=[0.6 * scale, 0.4 * scale, wer * scale], **speed)
    write_arguments(write_state(rows, f"runs/{name}/trainer_state.json").parent, learning_rate=learning_rate)

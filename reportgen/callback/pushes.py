"""Tells whether the Trainer is uploading its folder. A push fails if a file changes during the upload."""

from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

import transformers

_IDLE_CLIENT_SECONDS = 0.05
"""An idle client runs an empty job well within this time."""


def pushes_in_background(args: Any) -> bool:
    """Return whether the Trainer uploads its folder while training goes on."""
    return bool(args.push_to_hub and args.hub_strategy != "end")


def wait_for_pushes() -> None:
    """Wait for the Trainer's background pushes."""
    wait(_queue_empty_jobs())


def is_pushing() -> bool:
    """Return whether a background push is under way. It does not wait, because other processes wait for this one."""
    return bool(wait(_queue_empty_jobs(), timeout=_IDLE_CLIENT_SECONDS).not_done)


def _queue_empty_jobs() -> list[Future[Any]]:
    """A client runs its jobs in order, so an empty job of ours ends after all pushes."""
    import huggingface_hub

    empty_job = int  # Calling it without arguments does nothing.
    jobs: list[Future[Any]] = []
    with suppress(RuntimeError):  # At exit the clients take no more jobs, and have finished theirs.
        # transformers 4 uses the default client of huggingface_hub. Later releases have their own.
        jobs.append(huggingface_hub.run_as_future(empty_job))
        get_client = getattr(transformers.trainer, "hf_api", None)
        if get_client:
            jobs.append(get_client().run_as_future(empty_job))
    return jobs

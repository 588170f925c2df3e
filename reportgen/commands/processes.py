"""Decides how many processes the command line uses. It imports nothing slow, because it is asked first."""

import os

_MOST_DEFAULT_JOBS = 8  # Each holds a run in memory.


def default_jobs() -> int:
    """Return the number of processes to use: one for each core, up to a limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_DEFAULT_JOBS)

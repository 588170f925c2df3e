"""Whether a run has got far enough to be blamed for not having learned."""

from reportgen.analysis.facts import Facts

_BARELY_BEGUN = 0.02  # Of the planned steps.


def has_barely_begun(facts: Facts) -> bool:
    run = facts.run
    if run.has_ended or run.status == "unknown":
        return False
    warming_up = facts.schedule is not None and facts.schedule.shape is None
    return warming_up or (run.global_step or 0) < _BARELY_BEGUN * (run.max_steps or 0)

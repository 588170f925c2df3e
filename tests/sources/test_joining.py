"""Launches are joined in one place, so the same rows give the same run in every kind of log that can hold them."""

from other_logs import events_of, save
from support import write_state

import reportgen


def test_a_summary_counts_although_no_row_came_before_it():
    write_state([], "run/checkpoint-220/trainer_state.json", global_step=220, max_steps=220)
    save("run/runs/a/events.out.tfevents.1.host", events_of([{"step": 0, "eval_loss": 2.0}]))
    save("run/runs/b/events.out.tfevents.2.host", events_of([{"step": 220, "train_runtime": 9.0, "train_loss": 0.5}]))
    run = reportgen.load("run")
    assert (run.status, run.summary.mean_loss) == ("finished", 0.5)

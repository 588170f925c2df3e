import json
import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import reportgen
from reportgen.analysis.smoothing import thinned_indices

KEYS = ["loss", "eval_loss", "eval_wer", "eval_f1", "grad_norm", "learning_rate", "reward", "fp16_scale", "epoch"]
SUMMARY_KEYS = ["train_loss", "train_runtime", "train_steps_per_second", "train_samples_per_second"]
FIELDS = [
    "global_step",
    "max_steps",
    "epoch",
    "num_train_epochs",
    "save_steps",
    "best_metric",
    "best_global_step",
    "train_batch_size",
]

numbers = st.one_of(st.floats(), st.floats(0, 3), st.sampled_from([0, 1, 10, 2**63 - 1, 10**400]))
values = st.recursive(
    numbers | st.none() | st.booleans() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)
odd_rows = st.lists(
    values | st.dictionaries(st.sampled_from([*KEYS, *SUMMARY_KEYS, "step"]) | st.text(max_size=6), values, max_size=5),
    max_size=4,
)


@st.composite
def states(draw):
    """Regular columns, long enough for every check to run, with anything at all after them."""
    rows, every = draw(st.sampled_from([0, 1, 2, 5, 12, 55])), draw(st.sampled_from([1, 10, 10**12]))
    first = draw(st.sampled_from([0, 1]))
    columns = {}
    for key in draw(st.lists(st.sampled_from(KEYS), max_size=4)):
        stretches = draw(st.lists(numbers, min_size=1, max_size=6))
        columns[key] = [stretches[row * len(stretches) // rows] for row in range(rows)]
    log = [
        {"step": every * (row + first)} | {key: column[row] for key, column in columns.items()} for row in range(rows)
    ]
    summary = draw(st.dictionaries(st.sampled_from(SUMMARY_KEYS), numbers))
    log += [summary | {"step": every * rows}, *draw(odd_rows)]
    return draw(st.dictionaries(st.sampled_from(FIELDS), numbers | values)) | {"log_history": log}


def check_build(logs, formats):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.json") for number in range(len(logs))]
        for path, state in zip(paths, logs, strict=True):
            path.write_text(json.dumps(state))
        result = reportgen.build(paths, Path(folder, "out"), formats=formats)
        assert result.errors == ()
        assert len(result.reports) == len(logs)
        for report in result.reports:
            data = json.loads((report.folder / "report.json").read_text(), parse_constant=lambda name: 1 / 0)
            assert all(series["non_finite"] <= series["points"] for series in data["series"].values())


@settings(max_examples=300)
@given(states())
def test_any_log_gives_numbers_and_findings(state):
    check_build([state], ["json"])


@settings(max_examples=25)
@given(st.lists(states(), min_size=2, max_size=2))
def test_any_logs_give_pages(logs):
    check_build(logs, ["html", "md", "json"])


@given(st.lists(st.floats(), min_size=1, max_size=200), st.integers(1, 30))
def test_thinning_keeps_the_ends_and_the_extremes(listed, buckets):
    values = np.array(listed)
    kept = thinned_indices(values, buckets)
    assert (kept[0], kept[-1]) == (0, len(values) - 1)
    assert len(kept) <= 2 * buckets + 2
    assert (np.diff(kept) > 0).all()
    finite = values[np.isfinite(values)]
    assert not len(finite) or {finite.min(), finite.max()} <= set(values[kept])

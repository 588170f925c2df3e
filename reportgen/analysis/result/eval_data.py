"""Works out which data a score was measured on: the split, the size of the set, and the task's classes.

The Trainer does not log the size of an eval set. It follows from the speed and the run time of an evaluation. Both
are rounded, so a size is a range. The callback's record has the exact size, and a fingerprint of the data.
"""

import re
from dataclasses import replace

from reportgen.analysis.metrics.eval_sets import EvalSet
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.score import EvalData
from reportgen.run import RecordedEvaluation, Run
from reportgen.sources.assemble.eval_size import Size, overlap, size_from_speed

_EXACT_MATCH = re.compile(r"exact|_em\b")


def find_eval_data(
    metric: Metric, run: Run, own_size: Size | None, recorded: RecordedEvaluation | None = None
) -> EvalData:
    """Return the data behind a score.

    `own_size` is the size that the score's own evaluation shows. It is used if the run knows no size for the set,
    or one that contradicts it. `recorded` is the callback's record of that evaluation, whose size takes priority.
    """
    if metric.eval_set is None:
        return EvalData()

    size = run.eval_sizes.get(metric.series.prefix or "") or _recorded_size(metric, run)
    if own_size and (size is None or overlap(own_size, size) is None):
        size = own_size
    if recorded and recorded.examples:
        size = (recorded.examples, recorded.examples)

    # Scripts for question answering cut a long context into several rows, and the Trainer counts those rows.
    examples = None
    if size is not None and size[0] == size[1] and not _is_question_answering(run):
        examples = int(size[0])

    provenance = run.setup.provenance
    return replace(
        eval_data_from_name(metric.eval_set),
        size=size,
        examples=examples,
        dataset=provenance.dataset if provenance else None,
        classes=_number_of_classes(run),
        class_names=run.setup.class_names_hash,
        fingerprint=recorded.data if recorded else None,
    )


def eval_data_at(metric: Metric, run: Run, step: int) -> EvalData:
    """Return the data behind the evaluation at a step of a curve."""
    return find_eval_data(metric, run, eval_size_at(metric, run, step), recorded_row(metric, run, step))


def recorded_row(metric: Metric, run: Run, step: int) -> RecordedEvaluation | None:
    """Return the callback's record of the evaluation at a step of a curve, or None."""
    return run.recorded_rows.get((metric.series.prefix or "", step))


def eval_data_from_name(eval_set: EvalSet) -> EvalData:
    """Return what the name of an eval set says about its data."""
    if eval_set.split == "held-out":
        return EvalData("validation", eval_set.qualifier)
    return EvalData(eval_set.split, eval_set.qualifier)


def eval_size_at(metric: Metric, run: Run, step: int) -> Size | None:
    """Return the size of the set that was evaluated at a step, if the log has that evaluation's speed."""
    prefix = metric.series.prefix
    speeds = run.series.get(f"{prefix}_samples_per_second")
    runtimes = run.series.get(f"{prefix}_runtime")
    if speeds is None or runtimes is None:
        return None
    return size_from_speed(speeds.at(step), runtimes.at(step))


def _recorded_size(metric: Metric, run: Run) -> Size | None:
    """Return the size of the plain validation set, which is the only one in a record of release 1.3."""
    provenance = run.setup.provenance
    if provenance is None or not provenance.eval_examples or metric.series.prefix != "eval":
        return None
    return provenance.eval_examples, provenance.eval_examples


def _is_question_answering(run: Run) -> bool:
    """Return whether the model's architecture, or else the pair of F1 and exact match, shows question answering."""
    architecture = str(run.setup.model.get("architecture"))
    if architecture.endswith("QuestionAnswering"):
        return True
    if architecture.endswith("Classification"):
        return False

    keys = list(run.series)
    for final in run.final:
        keys.extend(final.values)
    all_keys = " ".join(keys).lower()
    return "f1" in all_keys and _EXACT_MATCH.search(all_keys) is not None


def _number_of_classes(run: Run) -> int | None:
    """Return the number of classes that the model chooses among, or None."""
    setup = run.setup
    if str(setup.model.get("architecture")).endswith("Classification"):
        return len(setup.class_names) or setup.choices
    # Any model's config may list the two default classes, so unnamed classes count only for a classifier.
    if setup.class_names_hash:
        return len(setup.class_names)
    return None

"""Works out which data a score was measured on: the split, the size of the set, and the task's classes."""

import hashlib
import re
from dataclasses import replace

from reportgen.analysis.metrics.eval_sets import EvalSet
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.score import EvalData
from reportgen.run import Run
from reportgen.sources.assemble.eval_size import Size, overlap, size_from

_EXACT_MATCH = re.compile(r"exact|_em\b")
_UNNAMED_CLASS = re.compile(r"(?:LABEL_)?\d+")


def data_of(metric: Metric, run: Run, own_size: Size | None) -> EvalData:
    """Return the data behind a score. `own_size` is what its own evaluation shows, which goes before the others."""
    if metric.eval_set is None:
        return EvalData()
    size = run.eval_sizes.get(metric.series.prefix or "") or _recorded_size(metric, run)
    if own_size and not (size and overlap(own_size, size)):
        size = own_size
    is_exact = size is not None and size[0] == size[1] and not _is_question_answering(run)
    return replace(
        named_data(metric.eval_set),
        size=size,
        examples=int(size[0]) if size and is_exact else None,
        dataset=run.setup.provenance.dataset if run.setup.provenance else None,
        classes=_number_of_classes(run),
        class_names=_hash_of_class_names(run),
    )


def named_data(eval_set: EvalSet) -> EvalData:
    """Return what the name of an eval set says about its data."""
    return EvalData("validation" if eval_set.split == "held-out" else eval_set.split, eval_set.qualifier)


def size_at(metric: Metric, run: Run, step: int) -> Size | None:
    """Return the size of the set that was evaluated at a step, if the log has that evaluation's speed."""
    prefix = metric.series.prefix
    rates, runtimes = run.series.get(f"{prefix}_samples_per_second"), run.series.get(f"{prefix}_runtime")
    if rates is None or runtimes is None:
        return None
    return size_from(rates.at(step), runtimes.at(step))


def _recorded_size(metric: Metric, run: Run) -> Size | None:
    """The callback records the size of the plain validation set."""
    examples = run.setup.provenance.eval_examples if run.setup.provenance else None
    return (examples, examples) if examples and metric.series.prefix == "eval" else None


def _is_question_answering(run: Run) -> bool:
    """Its scripts cut a long context into several rows, and the Trainer counts those."""
    architecture = str(run.setup.model.get("architecture"))
    if architecture.endswith(("QuestionAnswering", "Classification")):
        return architecture.endswith("QuestionAnswering")
    names = " ".join([*run.series, *(key for final in run.final for key in final.values)]).lower()
    return "f1" in names and bool(_EXACT_MATCH.search(names))


def _number_of_classes(run: Run) -> int | None:
    """Any model's config may list the two default classes, so those count only for a classifier."""
    if str(run.setup.model.get("architecture")).endswith("Classification"):
        return len(run.setup.class_names) or run.setup.choices
    return len(run.setup.class_names) if _hash_of_class_names(run) else None


def _hash_of_class_names(run: Run) -> str | None:
    names = run.setup.class_names.values()
    if all(map(_UNNAMED_CLASS.fullmatch, names)):
        return None
    return hashlib.sha256(ascii(sorted(name.lower() for name in names)).encode()).hexdigest()[:16]

"""Checks a classifier's saved predictions for a class that it has not learned, which an average score hides."""

from reportgen.analysis.facts import Facts
from reportgen.analysis.intervals import wilson
from reportgen.analysis.predictions.labels import Labels
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, Check, Finding, Outcome
from reportgen.wording import capitalised, listing, shortened, whole

# A task with more classes than this may have a long tail, which no model is expected to get right.
_MOST_CLASSES_WITHOUT_A_TAIL = 10
_TAIL_SHARE_OF_MEAN_SIZE = 0.5
_MOST_NAMED_CLASSES = 3
_LONGEST_NAME = 40  # In characters.


@Check(
    "ignored-class",
    "Classes with almost no recall",
    explained_by=(*BREAKDOWNS, "no-progress", "at-chance"),
    incidental=True,
)
def _ignored_class(facts: Facts, settings: Thresholds) -> Outcome:
    predictions = facts.predictions
    if predictions is None or predictions.labels is None or not predictions.is_trusted:
        return "not-applicable"
    labels = predictions.labels
    large_classes = _find_large_classes(labels, settings["min_examples"])
    if not large_classes or (labels.support > 0).sum() < 2:
        return "inconclusive"
    ignored = [index for index in large_classes if _is_ignored(labels, index, settings["recall"])]
    if not ignored:
        return "passed"
    return _ignored_classes_finding(labels, ignored)


def _find_large_classes(labels: Labels, min_examples: int) -> list[int]:
    """Return the indices of the classes that have enough examples to be judged, with the largest first."""
    support = labels.support
    sizes = support[support > 0]
    min_size: float = min_examples
    if len(sizes) > _MOST_CLASSES_WITHOUT_A_TAIL:
        min_size = max(min_size, _TAIL_SHARE_OF_MEAN_SIZE * float(sizes.mean()))
    large_classes = [index for index, size in enumerate(support) if size >= min_size]
    return sorted(large_classes, key=lambda index: -support[index])


def _is_ignored(labels: Labels, index: int, max_recall: float) -> bool:
    """Return whether a class's recall is low, and significantly below the accuracy on the other classes."""
    correct = labels.confusion.diagonal()
    support = labels.support
    recall = correct[index] / support[index]
    if recall > max_recall:
        return False
    accuracy_on_others = (correct.sum() - correct[index]) / (support.sum() - support[index])
    _, highest_recall = wilson(recall, support[index])
    return bool(highest_recall < accuracy_on_others)


def _ignored_classes_finding(labels: Labels, ignored: list[int]) -> Finding:
    correct = labels.confusion.diagonal()
    support = labels.support
    names = [_describe_class(labels, index) for index in ignored]
    if len(ignored) == 1:
        subject = f"{capitalised(names[0])} is"
    elif len(ignored) <= _MOST_NAMED_CLASSES:
        subject = f"{capitalised(listing(names))} are"
    else:
        subject = f"{whole(len(ignored))} classes are"
    frequency = "almost never" if correct[ignored].any() else "never"

    counts = []
    for index, name in zip(ignored, names, strict=True):
        counts.append(f"{whole(correct[index])} of {whole(support[index])} examples of {name}")
    return Finding(
        severity="warning",
        title=f"{subject} {frequency} predicted correctly",
        evidence=f"The saved predictions are correct for {listing(counts)}.",
        advice="Check the labels. If a class is rare in the training set, try class weights or oversampling.",
        spoils="nothing",  # Whether the model is of use without these classes depends on its purpose.
    )


def _describe_class(labels: Labels, index: int) -> str:
    name = labels.names[index]
    if name in labels.hidden:
        return f"{name} (name hidden)"
    return f'class "{shortened(name, _LONGEST_NAME)}"'

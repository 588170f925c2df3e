"""Takes paths and addresses out of a run's keys. A script that names its eval sets after their files logs them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from reportgen.notices import for_author
from reportgen.run import Final, RecordedEvaluation, Series, Setup
from reportgen.sources.public_names import private_part, public_key
from reportgen.wording import listing


class _KeyCleaner:
    """Removes paths and addresses from the keys of one run.

    If the keys have several private parts, each is replaced by a number, so that different keys stay different:
    `eval_/home/ann/dev_loss` and `eval_/home/bob/dev_loss` become `eval_1-dev_loss` and `eval_2-dev_loss`.
    """

    def __init__(self, prefix_by_key: dict[str, str | None]) -> None:
        # The head is the part of a key that is cleaned. If the path is the name of an eval set, it ends where the
        # prefix does, although the name of the metric may have a slash too.
        self._head_by_key = {}
        for key, prefix in prefix_by_key.items():
            if prefix and private_part(f"{prefix}_"):
                self._head_by_key[key] = f"{prefix}_"
            else:
                self._head_by_key[key] = key

        private_parts = set(map(private_part, self._head_by_key.values())) - {""}
        self._replacements = {}
        if len(private_parts) > 1:
            for number, part in enumerate(sorted(private_parts), start=1):
                self._replacements[part] = f"{number}-"

    def clean_key(self, key: str) -> str:
        head = self._head_by_key.get(key, key)
        replacement = self._replacements.get(private_part(head), "")
        return public_key(head, replacement) + key[len(head) :]

    def clean_prefix(self, prefix: str) -> str:
        return self.clean_key(f"{prefix}_").removesuffix("_")

    def clean_series(self, series: Series) -> Series:
        prefix = series.prefix
        if prefix:
            prefix = self.clean_prefix(prefix)
        return replace(series, name=self.clean_key(series.name), prefix=prefix)

    def clean_final(self, final: Final) -> Final:
        values = {self.clean_key(key): value for key, value in final.values.items()}
        prefixes = {}
        for key, prefix in final.prefixes.items():
            prefixes[self.clean_key(key)] = self.clean_prefix(prefix)
        return replace(final, values=values, prefixes=prefixes)

    def clean_evaluation(self, evaluation: RecordedEvaluation) -> RecordedEvaluation:
        metrics = {self.clean_key(key): value for key, value in evaluation.metrics.items()}
        return replace(evaluation, prefix=self.clean_prefix(evaluation.prefix), metrics=metrics)

    def clean_setup(self, setup: Setup) -> Setup:
        """Rename the keys in the record, and the metric that selects the best checkpoint, as their series are."""
        if setup.provenance:
            evaluations = tuple(map(self.clean_evaluation, setup.provenance.evaluations))
            setup = replace(setup, provenance=replace(setup.provenance, evaluations=evaluations))

        hyperparameters = dict(setup.hyperparameters)
        metric = setup.selection_metric
        if metric and self.clean_key(metric) != metric:
            metric = self.clean_key(metric)
            hyperparameters["metric_for_best_model"] = metric
        return replace(setup, hyperparameters=hyperparameters, selection_metric=metric)


class PublicKeys(NamedTuple):
    """Everything of a run that has keys, under the keys that may be published."""

    series: dict[str, Series]
    finals: tuple[Final, ...]
    foreign_results: tuple[Final, ...]
    setup: Setup
    notices: list[str]
    """It has a notice if any key has changed."""


def remove_private_text(
    all_series: Mapping[str, Series],
    finals: Sequence[Final],
    foreign_results: Sequence[Final],
    setup: Setup,
) -> PublicKeys:
    """Return these parts of a run with every key as it may be published."""
    prefix_by_key = {name: series.prefix for name, series in all_series.items()}
    for final in (*finals, *foreign_results):
        for key in final.values:
            prefix_by_key[key] = final.prefixes.get(key)
    for evaluation in setup.provenance.evaluations if setup.provenance else ():
        for key in evaluation.metrics:
            if key.startswith(f"{evaluation.prefix}_"):
                prefix_by_key[key] = evaluation.prefix
    cleaner = _KeyCleaner(prefix_by_key)

    changed_keys = []
    for key in prefix_by_key:
        cleaned = cleaner.clean_key(key)
        if cleaned != key:
            changed_keys.append(cleaned)
    notices = []
    if changed_keys:
        notices.append(for_author(f"For privacy, a path or URL was removed from {listing(changed_keys, 3)}."))

    cleaned_series = map(cleaner.clean_series, all_series.values())
    return PublicKeys(
        series={series.name: series for series in cleaned_series},
        finals=tuple(map(cleaner.clean_final, finals)),
        foreign_results=tuple(map(cleaner.clean_final, foreign_results)),
        setup=cleaner.clean_setup(setup),
        notices=notices,
    )

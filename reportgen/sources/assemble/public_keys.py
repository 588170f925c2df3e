"""Takes paths out of a run's keys. A script that names its eval sets after their files logs them."""

from dataclasses import replace

from reportgen.run import Final, Run
from reportgen.sources.public_names import private_part, public_key
from reportgen.wording import listing


def with_public_keys(run: Run) -> Run:
    """Return the run with every key as it may be published. Several places are numbered, so that no two keys meet."""
    finals = (*run.final, *run.foreign_results)
    prefixes = {name: series.prefix for name, series in run.series.items()}
    prefixes |= {key: final.prefixes.get(key) for final in finals for key in final.values}
    # A set's name ends where its prefix does, although the name of its metric may have a slash too.
    heads = {key: f"{prefix}_" if prefix and private_part(f"{prefix}_") else key for key, prefix in prefixes.items()}
    places = sorted(set(map(private_part, heads.values())) - {""})
    numbers = {place: f"{number}-" for number, place in enumerate(places, 1)} if len(places) > 1 else {}

    def public(key: str) -> str:
        head = heads.get(key, key)
        return public_key(head, numbers.get(private_part(head), "")) + key[len(head) :]

    def public_prefix(prefix: str) -> str:
        return public(f"{prefix}_").removesuffix("_")

    def public_final(final: Final) -> Final:
        own = {public(key): public_prefix(prefix) for key, prefix in final.prefixes.items()}
        return replace(final, values={public(key): value for key, value in final.values.items()}, prefixes=own)

    settings, chooser = dict(run.setup.hyperparameters), run.setup.selection_metric
    if chooser and public(chooser) != chooser:
        settings["metric_for_best_model"] = chooser = public(chooser)
    renamed = [
        replace(one, name=public(one.name), prefix=one.prefix and public_prefix(one.prefix))
        for one in run.series.values()
    ]
    notices = run.notices
    if shortened_keys := [public(key) for key in prefixes if public(key) != key]:
        notices += (f"A path or an address was removed from {listing(shortened_keys, 3)}.",)
    return replace(
        run,
        notices=notices,
        series={series.name: series for series in renamed},
        final=tuple(map(public_final, run.final)),
        foreign_results=tuple(map(public_final, run.foreign_results)),
        setup=replace(run.setup, hyperparameters=settings, selection_metric=chooser),
    )

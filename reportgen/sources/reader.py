"""A Source's files, read into a Run."""

from dataclasses import replace
from pathlib import Path

from reportgen.run import RATE_ROUNDING, VALUE_ROUNDING, Final, Inputs, Run
from reportgen.sources.launches import Launch, latest_launch
from reportgen.sources.ledger import Ledger
from reportgen.sources.side_files import SideFiles
from reportgen.sources.source import Source, is_checkpoint
from reportgen.sources.values import as_positive
from reportgen.wording import number

_EPOCH_ROUNDING = 0.0051  # Before 4.40 a results file has the epoch with 2 decimals.


def read_run(source: Source) -> Run:
    ledger = Ledger()
    launch = latest_launch(source, ledger)
    side_files = SideFiles(ledger, list(launch.notices))
    results_files, setup_files = _own_side_files(source, launch)
    results = _of_this_launch(side_files.results(results_files), launch.run, side_files.notices)
    run = replace(launch.run, final=(*launch.run.final, *results))
    setup = source.setup or side_files.setup(setup_files)
    return replace(
        run,
        eval_sizes=_eval_sizes(run),
        setup=setup,
        from_checkpoint=is_checkpoint(launch.path.absolute().parent.name),
        checkpoint_only=source.checkpoint_only,
        notices=(*run.notices, *side_files.notices),
        inputs=Inputs(
            used={name: ledger.hashes[name] for name in sorted(ledger.used)},
            passed_over={name: ledger.hashes[name] for name in sorted(ledger.hashes.keys() - ledger.used)},
            reach=None if run.damage else run.global_step,
        ),
    )


def _own_side_files(source: Source, launch: Launch) -> tuple[list[Path], list[Path]]:
    """The files that may hold this launch's results, and those that may hold its setup, nearest first."""
    home = launch.path.parent
    foreign_homes = {state.parent for state in launch.foreign}
    beside = [file for file in source.side_files if file.parent == home]
    in_root = [file for file in source.side_files if file.parent == home.parent]
    elsewhere = [file for file in source.side_files if file.parent not in (home, home.parent, *foreign_homes)]
    # Results in a root whose own state was left behind are from that earlier launch too.
    root_is_stale = any(state.parent == home.parent for state in source.states)
    if root_is_stale:
        return beside, beside + in_root + elsewhere
    return beside + in_root, beside + in_root + elsewhere


def _of_this_launch(results: list[Final], run: Run, notices: list[str]) -> list[Final]:
    own = []
    for final in results:
        if sign := _sign_of_another_launch(final, run):
            notices.append(f"{final.source} was not used: it is from another launch, as {sign}.")
        else:
            own.append(final)
    return own


def _sign_of_another_launch(results: Final, run: Run) -> str | None:
    epoch = run.header.epoch
    if epoch is None and run.epochs:
        epoch = float(run.epochs.values[-1])
    if results.epoch and epoch and abs(results.epoch - epoch) > _EPOCH_ROUNDING:
        return f"it was written at epoch {number(results.epoch)} and the log ends at {number(epoch)}"
    runtime = as_positive(results.values.get("train_runtime"))
    if runtime and run.summary and run.summary.runtime and abs(runtime - run.summary.runtime) > VALUE_ROUNDING:
        return "its run time is not the log's"
    return None


def _eval_sizes(run: Run) -> dict[str, tuple[float, float]]:
    """From the first evaluation's rate and run time, which are rounded to 3 and 4 decimals."""
    logged = {key: value for final in run.final for key, value in final.values.items()}
    logged |= {name: float(series.values[0]) for name, series in run.series.items()}
    sizes = {}
    for key, rate in logged.items():
        stem = key.removesuffix("samples_per_second")
        if stem != key and as_positive(rate) and (runtime := as_positive(logged.get(f"{stem}runtime"))):
            doubt = 0.5 + RATE_ROUNDING * runtime + VALUE_ROUNDING * rate
            sizes[stem[:-1]] = rate * runtime - doubt, rate * runtime + doubt
    return sizes

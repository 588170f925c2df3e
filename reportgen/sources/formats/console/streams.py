"""Joins console output that was kept in two files: rows go to stdout, and bars, the banner and errors to stderr."""

from dataclasses import replace

from reportgen.sources.formats.console.launches import ConsoleLaunch
from reportgen.sources.formats.console.tail import Tail


def with_error_stream(printed: list[ConsoleLaunch], drawn: list[ConsoleLaunch]) -> list[ConsoleLaunch]:
    """Return the launches of stdout, completed by those of stderr."""
    trainings = [launch for launch in printed if launch.rows.count] or printed[-1:]
    # A redraw tells a training's bar from an evaluation's, but there is none before the first row.
    with_bars = [launch for launch in drawn if launch.redrawn_steps] or [launch for launch in drawn if launch.reached]
    has_its_own_bars = any(launch.reached for launch in printed)
    if has_its_own_bars or not with_bars:
        return [*printed[:-1], _with_banner_and_error(printed[-1], drawn)]
    # These are launches such as one that died before its first row.
    later = [replace(launch, has_two_streams=True) for launch in drawn[drawn.index(with_bars[-1]) + 1 :]]
    if len(with_bars) == len(trainings):
        return [*map(_with_steps_of_the_bar, trainings, with_bars), *later]
    # Rows alone do not show every resume. Then only the end of the last launch can be told.
    return [*trainings[:-1], _with_end_of_the_bar(trainings[-1], with_bars[-1]), *later]


def _with_steps_of_the_bar(launch: ConsoleLaunch, drawn: ConsoleLaunch) -> ConsoleLaunch:
    launch = replace(launch, clues=replace(launch.clues, redrawn_at=drawn.clues.redrawn_at))
    return _with_end_of_the_bar(launch, drawn)


def _with_end_of_the_bar(launch: ConsoleLaunch, drawn: ConsoleLaunch) -> ConsoleLaunch:
    clues = replace(launch.clues, steps_per_epoch=launch.clues.steps_per_epoch or drawn.clues.steps_per_epoch)
    tail = _both_tails(launch, drawn)
    return replace(
        launch,
        clues=clues,
        total=drawn.total,
        reached=drawn.reached,
        tail=tail,
        saves=launch.saves or drawn.saves,
        has_two_streams=True,
    )


def _with_banner_and_error(launch: ConsoleLaunch, drawn: list[ConsoleLaunch]) -> ConsoleLaunch:
    """With no bar to line the streams up, an error that ends stderr is taken to come after the last row."""
    announced = [one for one in drawn if one.announced]
    if announced and launch.total is None:
        clues = replace(launch.clues, steps_per_epoch=announced[-1].clues.steps_per_epoch)
        launch = replace(launch, clues=clues, total=announced[-1].total, has_two_streams=True)
    # Once training has ended, only the very end of stderr is known to come after it.
    tail = drawn[-1].tail
    if launch.summary:
        tail = tail.since_training()
    if tail.crash(0):
        return replace(launch, tail=_both_tails(launch, replace(drawn[-1], tail=tail)), has_two_streams=True)
    return launch


def _both_tails(printed: ConsoleLaunch, drawn: ConsoleLaunch) -> Tail:
    """Launchers such as DeepSpeed report a worker's death on stdout."""
    return replace(drawn.tail, text=drawn.tail.text + b"\n" + printed.tail.text)

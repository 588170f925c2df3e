"""The launches in a stream of console output: the rows, bars and errors that each one printed."""

import math
import re
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field

from pydantic_core import from_json

from reportgen.sources.formats.blocks import Row
from reportgen.sources.formats.console import scan
from reportgen.sources.formats.console.scan import Place
from reportgen.sources.formats.console.steps import Clues
from reportgen.sources.formats.keys import is_summary, is_training_row
from reportgen.sources.formats.log import Rows
from reportgen.sources.values import as_step, numbers_in

_DICT = re.compile(rb"\{'(?:[^{}\n]++|\{[^{}\n]*+\})*+\}")
_WRAPPED_NUMBER = re.compile(rb"(?:np\.\w{1,12}|tensor|array)\(([^(),]{1,40})[^()]{0,80}\)")
_WORD = re.compile(rb"(?<=: )(-?)(nan|inf|None|True|False)(?=[,}])")
_AS_JSON = {b"nan": b"NaN", b"inf": b"Infinity", b"None": b"null", b"True": b"true", b"False": b"false"}
_CLEARED = re.compile(rb"\r {10,1000}+\r")
_BANNER_LINE = re.compile(rb"(Num Epochs|Total optimization steps|Num update steps per epoch) = ([\d,]{1,20})")
_NOT_FATAL = re.compile(rb"(Exception ignored in|--- Logging error ---|Exception in thread)[^\n]*\n$")

_RECENT_ROWS = 512  # Another process's copy of a row can be a whole output buffer late.
LAG_OF_A_BAR = 50  # Steps. A bar that gets further past an error shows that training went on.
_MOST_ERROR_TEXT = 4 * scan.REACH


@dataclass
class Error:
    text: bytes
    step: int


@dataclass(eq=False)
class ConsoleLaunch:
    rows: Rows = field(default_factory=Rows)
    clues: Clues = field(default_factory=Clues)
    total: int | None = None
    reached: scan.Bar | None = None
    recent: OrderedDict[tuple[object, ...], None] = field(default_factory=OrderedDict)
    training_rows: int = 0
    redrawn_steps: set[int] = field(default_factory=set)
    trained_to_epoch: float = 0
    summary: Row | None = None
    error: Error | None = None
    announced: bool = False
    has_two_streams: bool = False

    @property
    def has_begun(self) -> bool:
        return bool(self.training_rows or self.redrawn_steps or self.error or self.summary)


class _LaunchFinder:
    def __init__(self) -> None:
        self.launches = [ConsoleLaunch()]
        self._searched_from = 0

    def take(self, place: Place) -> None:
        if place.kind == scan.ROW and (row := _row_at(place)):
            self._add_row(row, place)
        elif place.kind == scan.CLEARED and _CLEARED.match(place.buffer, place.position):
            self._note_redraw(place)
        elif place.kind == scan.NEW_BAR and (bar := scan.new_bar(place)):
            self._start_bar(*bar, place)
        elif place.kind == scan.BANNER:
            self._start_banner(place)
        elif place.kind == scan.ERROR:
            self._note_error(place)
        elif place.kind == scan.END_OF_BUFFER:
            self._note_progress(place)
            self._searched_from = 0

    def _begin(self, place: Place) -> ConsoleLaunch:
        self._note_progress(place)
        self._searched_from = place.position
        self.launches.append(ConsoleLaunch())
        return self.launches[-1]

    def _note_progress(self, place: Place) -> None:
        launch = self.launches[-1]
        if launch.total is None:
            launch.total = scan.largest_total_before(place) if launch.has_begun else None
        bar = scan.bar_before(place, launch.total, since=self._searched_from) if launch.total else None
        if bar and (launch.reached is None or bar.step >= launch.reached.step):
            launch.reached = bar
        self._searched_from = max(self._searched_from, place.position - 64)

    def _start_banner(self, place: Place) -> None:
        launch = self._begin(place) if self.launches[-1].has_begun else self.launches[-1]
        lines = _BANNER_LINE.findall(place.buffer, place.position, place.position + 4096)
        stated = {name: as_step(value.replace(b",", b"").decode()) for name, value in reversed(lines)}
        launch.total, launch.announced = stated.get(b"Total optimization steps"), True
        launch.clues.steps_per_epoch = stated.get(b"Num update steps per epoch")
        epochs = stated.get(b"Num Epochs")
        # The number of epochs is rounded up where max_steps sets the length.
        if not launch.clues.steps_per_epoch and launch.total and epochs and launch.total % epochs == 0:
            launch.clues.steps_per_epoch = launch.total / epochs

    def _start_bar(self, total: int, is_nested: bool, place: Place) -> None:
        launch = self.launches[-1]
        is_redrawn_in_place = b"\r" in place.buffer[max(place.position - 320, 0) : place.position]
        is_over = bool(launch.summary or launch.error)
        if is_nested or not (is_redrawn_in_place or is_over or launch.total in (None, total)):
            return  # An evaluation's.
        if launch.has_begun and not (launch.total == total and set(launch.redrawn_steps) == {0}):
            self._begin(place).total = total
        elif not launch.announced:
            launch.total, launch.reached = total, None

    def _note_redraw(self, place: Place) -> None:
        launch = self.launches[-1]
        bar = scan.bar_after(place, launch.total) if launch.total else None
        # While an evaluation's bar is open, both are blanked for the one row.
        follows_another = _CLEARED.search(
            place.buffer[max(place.position - 1010, 0) : place.position].rpartition(b"]")[2]
        )
        if bar and not follows_another:
            launch.clues.redrawn_at.append(bar.step)
            launch.redrawn_steps.add(bar.step)
            if launch.error and bar.step > launch.error.step + 1:
                launch.error = None

    def _note_error(self, place: Place) -> None:
        if _NOT_FATAL.search(place.buffer, max(place.position - 400, 0), place.position):
            return
        launch = self.launches[-1]
        if launch.error and (len(launch.error.text) >= _MOST_ERROR_TEXT):
            return
        text = place.buffer[place.position : place.position + scan.REACH // 2]
        text = re.split(rb"\| 0/\d+ \[00:00|\* Running training \*", text, maxsplit=1)[0]
        launch.error = launch.error or Error(b"", 0)
        self._note_progress(place)
        step = launch.reached.step if launch.reached else 0
        if step > launch.error.step + LAG_OF_A_BAR:
            launch.error.text = b""
        launch.error = Error(launch.error.text + b"\n" + text, step)

    def _add_row(self, row: Row, place: Place) -> None:
        launch, epoch = self.launches[-1], row.get("epoch", math.nan)
        is_training = is_training_row(row)
        if self._is_repeat(row, launch):
            return
        if is_training and (launch.summary or epoch < launch.trained_to_epoch):
            launch = self._begin(place)
        elif not is_training and not launch.has_begun and len(self.launches) > 1 and is_summary(row, only_one=True):
            launch = self.launches[-2]  # It waited in the buffer while an evaluation after training drew its bar.
        if launch.total is None:
            launch.total = scan.largest_total_before(place)
        if is_training:
            launch.training_rows += 1
            launch.trained_to_epoch = epoch
            if launch.reached is None and not launch.total:
                launch.error = None
        elif is_summary(row, only_one=True):
            launch.summary = row
        before = after = None
        if launch.total:
            before, after = scan.bar_before(place, launch.total), scan.bar_after(place, launch.total)
        launch.rows.add(row)
        launch.clues.epochs.append(epoch)
        launch.clues.is_training.append(is_training)
        launch.clues.bars_before.append(before.step if before else -1)
        launch.clues.bars_after.append(after.step if after else -1)

    def _is_repeat(self, row: Row, launch: ConsoleLaunch) -> bool:
        """Each process may print its own copy, with its own timings. But a broken run's rows are all alike."""
        signature = tuple(
            (key, repr(value)) for key, value in row.items() if not key.endswith(("runtime", "_per_second"))
        )
        is_awaited = is_training_row(row) and len(launch.redrawn_steps) > launch.training_rows
        if signature in launch.recent and not is_awaited:
            return True
        launch.recent[signature] = None
        if len(launch.recent) > _RECENT_ROWS:
            launch.recent.popitem(last=False)
        return False


def launches_in(chunks: Iterable[bytes]) -> list[ConsoleLaunch]:
    reader = _LaunchFinder()
    for place in scan.places(chunks):
        reader.take(place)
    return reader.launches


def _row_at(place: Place) -> Row | None:
    found = _DICT.match(place.buffer, place.position, place.position + scan.REACH)
    if found is None or b"'epoch': " not in found[0]:
        return None
    text = _WRAPPED_NUMBER.sub(rb"\1", found[0])
    text = _WORD.sub(lambda word: (word[1] if word[2] == b"inf" else b"") + _AS_JSON[word[2]], text)
    try:
        # Only numbers are taken: text may hold paths or host names.
        row = numbers_in(from_json(text.replace(b"'", b'"')), set())
    except ValueError:
        return None
    is_the_trainers = any(
        key in ("reward", "train_runtime") or key.endswith("loss") or key.startswith(("eval_", "test_", "loss/"))
        for key in row
    )
    return row if is_the_trainers else None

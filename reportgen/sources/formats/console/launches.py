"""Splits console output into launches, and collects the rows, bars and ending of each."""

import math
import re
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field

from reportgen.run import Crash
from reportgen.sources.formats.console import scan
from reportgen.sources.formats.console.endings import crash_in
from reportgen.sources.formats.console.scan import Place, metrics_at, row_at
from reportgen.sources.formats.console.steps import StepEvidence
from reportgen.sources.formats.keys import STEP_OF_TOTAL_KEYS, is_summary, is_timing, is_training_row, stated_position
from reportgen.sources.formats.launch import Row, Rows
from reportgen.sources.values import as_positive, as_step, numbers_in

_HEAD, _TAIL = 2**16, 2**18  # Bytes that are kept from the start and from the end of a long ending.
_BEFORE_AN_ALARM, _AFTER_AN_ALARM = 200, 2**14
_BAR_COUNT = re.compile(rb"[| ](\d{1,12})/\d{1,12} \[")
_FROM_THE_TOP = re.compile(rb"call last\):\s+File [^\n]*in (?:<module>|_run_module_as_main)")
_WITHIN_TRAINING = re.compile(rb"in (?:_inner_training_loop|training_step|_worker_loop|_bootstrap_inner)\b")
_OUTPUT_BUFFER = 2**14  # Bytes that Python may hold back from a redirected stdout, and write only as it exits.
_MOST_ALARMS = 8
_LAST_LINES = 30
_LAG_OF_A_BAR = 50  # Steps. A bar that gets further past an alarm shows that training went on.

_CLEARED = re.compile(rb"\r {10,1000}+\r")
_BANNER_LINE = re.compile(rb"(Num Epochs|Total optimization steps|Num update steps per epoch) = ([\d,]{1,20})")
_SAVE = re.compile(rb"[^\r\n]{1,500}?checkpoint-(\d{1,12})\b")
# DeepSpeed names the scale that overflowed and the next one, and Apex only the next.
_OVERFLOW = re.compile(rb" loss scale(?:(?::| from) (\d[\d.]{0,20})(?:, reducing)?)? to (\d[\d.]{0,20}\d|\d)")

_MOST_OTHER_TOTALS = 20
_LONGEST_COUNT = 32  # Bytes. A bar's count may lie across the place up to which we have read.
_RECENT_ROWS = 512  # Another process's copy of a row can be a whole output buffer late.


@dataclass
class Tail:
    text: bytes = b""
    """The output since the last sign of progress."""
    alarms: list[tuple[int, bytes]] = field(default_factory=list)
    """The step and the text of each recent traceback or message from the scheduler."""
    printed_since_alarm: int = 0

    def add(self, buffer: bytes, start: int, end: int) -> None:
        """Append a stretch of a buffer."""
        if end - start > _HEAD + _TAIL:
            self.text += buffer[start : start + _HEAD] + b"\n"
            start = end - _TAIL
        self.text += buffer[start:end]
        if len(self.text) > 2 * (_HEAD + _TAIL):
            self.text = self.text[:_HEAD] + b"\n" + self.text[-_TAIL:]

    def note_progress(self, step: int | None) -> None:
        """Forget the text so far, and the alarms that training has left behind. Without a step, that is all."""
        self.text = b""
        self.alarms = [alarm for alarm in self.alarms if step is not None and step <= alarm[0] + _LAG_OF_A_BAR]

    def note_row(self, size: int) -> None:
        """Note a row of so many bytes in a log without bars. It is progress, unless it may have waited in a buffer."""
        self.printed_since_alarm += size
        is_uncaught = self.alarms and _FROM_THE_TOP.search(self.alarms[-1][1])
        if not is_uncaught or self.printed_since_alarm > _OUTPUT_BUFFER:
            self.note_progress(None)

    def note_alarm(self, place: Place, step: int) -> None:
        """Keep the text around a traceback or a scheduler's message, in case the bar goes on for a moment."""
        text = place.buffer[max(place.position - _BEFORE_AN_ALARM, 0) : place.position + _AFTER_AN_ALARM]
        own = text[:_BEFORE_AN_ALARM] + text[_BEFORE_AN_ALARM:].partition(b" 0/")[0]  # Up to the next launch's bar.
        self.alarms = [*self.alarms[1 - _MOST_ALARMS :], (step, own)]
        self.printed_since_alarm = 0

    def since_training(self) -> "Tail":
        """Return the last lines of stderr beside a training that ended, without the errors that it has outlived."""
        last_lines = b"\n".join(self.text.splitlines()[-_LAST_LINES:])
        last_traceback = self.text.rpartition(b"Traceback (most")[2]
        return Tail(b"" if _WITHIN_TRAINING.search(last_traceback) else last_lines)

    def crash(self, step: int) -> Crash | None:
        """Return the error that ended the launch at this step, or None."""
        earlier = [text for alarm_step, text in self.alarms if alarm_step < step]
        # tqdm draws its bar once more as the process exits, with a step that it may not have shown before.
        fatal = [text for text in earlier if set(_BAR_COUNT.findall(text[_BEFORE_AN_ALARM:])) == {b"%d" % step}]
        last_words = b"\n".join([*fatal, self.text])
        return crash_in(last_words.decode(errors="replace"), b"\n".join(earlier).decode(errors="replace"))


@dataclass(eq=False)
class ConsoleLaunch:
    """What one launch printed."""

    rows: Rows = field(default_factory=Rows)
    clues: StepEvidence = field(default_factory=StepEvidence)
    total: int | None = None
    reached: scan.ProgressBar | None = None
    recent: OrderedDict[tuple[object, ...], None] = field(default_factory=OrderedDict)
    training_rows: int = 0
    redrawn_steps: set[int] = field(default_factory=set)
    trained_to_epoch: float = 0
    summary: Row | None = None
    tail: Tail = field(default_factory=Tail)
    metric_blocks: list[dict[str, float]] = field(default_factory=list)
    other_totals: list[int] = field(default_factory=list)
    """The totals of the bars that were nested in the first one before any row."""
    copies: int = 0
    """The number of rows that repeated another process's."""
    unreadable: int = 0
    announced: bool = False
    """Whether it began with the Trainer's banner."""
    has_two_streams: bool = False
    before: Row = field(default_factory=dict)
    """What was measured before its first step."""
    saves: list[int] = field(default_factory=list)
    """The steps of the last two checkpoints that it began to save."""
    loss_scale: float | None = None
    """The scale after the last overflow since the last row."""

    @property
    def has_begun(self) -> bool:
        """Return whether it has printed so much that a new bar or banner must be another launch's."""
        return bool(self.training_rows or self.redrawn_steps or self.tail.alarms or self.summary)


class _LaunchFinder:
    def __init__(self) -> None:
        self.launches = [ConsoleLaunch()]
        self._read_to = 0  # In the current buffer.
        self._untrained: Row = {}  # The scores of a Trainer that has not trained yet.

    def take(self, place: Place) -> None:
        """Handle the next place of the output."""
        if place.kind == scan.ROW and (row := row_at(place)) is not None:
            self._add_row(row, place)
        elif place.kind == scan.METRICS:
            self.launches[-1].metric_blocks.append(metrics_at(place))
        elif place.kind == scan.CLEARED and _CLEARED.match(place.buffer, place.position):
            self._note_redraw(place)
        elif place.kind == scan.NEW_BAR and (bar := scan.new_bar(place)):
            self._start_bar(*bar, place)
        elif place.kind == scan.BANNER:
            self._start_banner(place)
        elif place.kind == scan.SAVE and (save := _SAVE.match(place.buffer, place.position)):
            self.launches[-1].saves = [*self.launches[-1].saves[-1:], int(save[1])]
        elif place.kind == scan.OVERFLOW and (overflow := _OVERFLOW.match(place.buffer, place.position)):
            self._note_overflow(*(as_positive(scale and scale.decode()) for scale in overflow.groups()))
        elif place.kind == scan.ALARM:
            self._note_progress(place)
            launch = self.launches[-1]
            launch.tail.note_alarm(place, launch.reached.step if launch.reached else 0)
        elif place.kind == scan.END_OF_BUFFER:
            self._note_progress(place)
            self._read_to = min(place.position, scan.REACH)  # Where this place will be in the next buffer.

    def _begin(self, place: Place) -> ConsoleLaunch:
        self._note_progress(place)
        self.launches.append(ConsoleLaunch())
        return self.launches[-1]

    def _note_progress(self, place: Place) -> None:
        """Read up to this place. Keep the furthest step of the bar, and the text that came after it."""
        launch, start = self.launches[-1], self._read_to
        if launch.total is None and launch.has_begun:
            launch.total = scan.largest_total_before(place)
        since = max(start - _LONGEST_COUNT, 0)
        bar = scan.bar_before(place, launch.total, since=since) if launch.total else None
        if bar and launch.total and (launch.reached is None or bar.step >= launch.reached.step):
            if bar.step > (launch.reached.step if launch.reached else 0):
                start = scan.first_drawn(place, bar, launch.total, since)
                launch.tail.note_progress(bar.step)
            launch.reached = bar
        launch.tail.add(place.buffer, start, place.position)
        self._read_to = place.position

    def _note_overflow(self, attempted: float | None, reduced: float | None) -> None:
        launch = self.launches[-1]
        launch.loss_scale = reduced
        if attempted and not launch.training_rows:
            launch.before.setdefault("loss_scale", attempted)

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
        before = place.buffer[max(place.position - 320, 0) : place.position]
        # If the training's own bar is the nested one, an evaluation's takes the free line above it.
        is_redrawn_in_place = b"\r" in before and not before.rpartition(b"\r")[0].endswith(b"]\x1b[A")
        is_over = bool(launch.summary or launch.tail.alarms)
        if is_nested or not (is_redrawn_in_place or is_over or launch.total in (None, total)):
            if not launch.training_rows:
                launch.other_totals = [*launch.other_totals[-_MOST_OTHER_TOTALS:], total]
            return  # It is most likely an evaluation's.
        # Bars go to stderr, which may be flushed after the first rows.
        self._note_progress(place)
        is_first_bar = not is_over and launch.reached is None and not launch.redrawn_steps
        launch.clues.bars_are_late |= is_first_bar and launch.total == total and launch.training_rows > 0
        if launch.has_begun and not (launch.total == total and (is_first_bar or set(launch.redrawn_steps) == {0})):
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

    def _add_row(self, printed: Row, place: Place) -> None:
        launch = self.launches[-1]
        step, planned = stated_position(printed)
        # Only numbers are taken, because text may hold paths or host names.
        row = numbers_in({key: value for key, value in printed.items() if key not in STEP_OF_TOTAL_KEYS}, set())
        if not row.keys() - {"epoch"}:
            launch.unreadable += 1
            return
        if "epoch" not in row and step is None and not is_training_row(row):
            self._untrained = row
            return
        if self._is_repeat(row | {"stated step": step}, launch):
            launch.copies += 1
            return
        epoch, is_training = row.get("epoch", math.nan), is_training_row(row)
        went_back = epoch < launch.trained_to_epoch or (
            step is not None and step < max(launch.clues.stated[-1:], default=0)
        )
        if is_training and (launch.summary or went_back):
            launch = self._begin(place)
        elif not is_training and not launch.has_begun and len(self.launches) > 1 and is_summary(row, only_one=True):
            launch = self.launches[-2]  # It waited in the buffer while an evaluation after training drew its bar.
        launch.total = planned or launch.total or scan.largest_total_before(place)
        if is_training and not launch.training_rows:
            _follow_the_bar_that_moves(launch, place)
            launch.before, self._untrained = launch.before | self._untrained, {}
        before = after = None
        if launch.total:
            before, after = scan.bar_before(place, launch.total), scan.bar_after(place, launch.total)
        if is_training:
            launch.training_rows += 1
            launch.clues.bars_are_late |= launch.announced and before is None and launch.training_rows == 2
            launch.trained_to_epoch = epoch
            if launch.loss_scale:
                row, launch.loss_scale = row | {"loss_scale": launch.loss_scale}, None
        elif is_summary(row, only_one=True):
            launch.summary = row
        # Beside a bar, a row is no sign of progress: it may have waited in a buffer until after an error.
        if launch.summary is row:
            self._note_progress(place)
            launch.tail.note_progress(None)
        elif is_training and launch.reached is None and not (before or after):
            self._note_progress(place)
            launch.tail.note_row(len(str(printed)))
        launch.rows.add(row)
        launch.clues.add(epoch, is_training, step, before and before.step, after and after.step)

    def _is_repeat(self, row: Row, launch: ConsoleLaunch) -> bool:
        """Return whether a row is another process's copy. Copies may differ in their timings."""
        signature = tuple((key, repr(value)) for key, value in row.items() if not is_timing(key))
        is_awaited = is_training_row(row) and len(launch.redrawn_steps) > launch.training_rows
        if signature in launch.recent and not is_awaited:
            return True
        launch.recent[signature] = None
        if len(launch.recent) > _RECENT_ROWS:
            launch.recent.popitem(last=False)
        return False


def _follow_the_bar_that_moves(launch: ConsoleLaunch, place: Place) -> None:
    """auto_find_batch_size abandons its first bar at step 0, and nests the real one in it."""
    own = launch.total and (scan.bar_after(place, launch.total) or scan.bar_before(place, launch.total))
    if (own and own.step) or (launch.reached and launch.reached.step):
        return
    for total in reversed(launch.other_totals):
        if (bar := scan.bar_after(place, total)) and 0 < bar.step < total:
            launch.total, launch.reached = total, None
            launch.clues.redrawn_at, launch.redrawn_steps = [bar.step], {bar.step}
            return


def launches_in(chunks: Iterable[bytes]) -> list[ConsoleLaunch]:
    """Return the launches in a stream of console output, in order. There is always at least one."""
    reader = _LaunchFinder()
    for place in scan.places(chunks):
        reader.take(place)
    return reader.launches

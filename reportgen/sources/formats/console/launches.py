"""Splits console output into launches, and collects the rows, bars and ending of each.

Several launches may append to one file. Once a launch has begun, each of these starts the next one:

- The Trainer's banner, `***** Running training *****`.
- A bar at step 0, unless it is an evaluation's, or the launch's own bar that was written late.
- A training row after the summary, or one whose epoch or step goes back.
"""

import math
import re
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from reportgen.run import Crash, ErrorStage, RecordedBest
from reportgen.sources.formats.console import scan
from reportgen.sources.formats.console.endings import crash_in, stage_after_summary
from reportgen.sources.formats.console.scan import Place, metrics_at, row_at
from reportgen.sources.formats.console.steps import StepEvidence
from reportgen.sources.formats.keys import STEP_OF_TOTAL_KEYS, is_summary, is_timing, is_training_row, stated_position
from reportgen.sources.formats.launch import Row, Rows
from reportgen.sources.values import as_finite, as_positive, as_step, numbers_in

# Of a long ending, only the start and the end are kept.
_KEPT_START_BYTES = 2**16
_KEPT_END_BYTES = 2**18
_LAST_LINES = 30  # The very end of stderr.

_BYTES_BEFORE_ALARM = 200
_BYTES_AFTER_ALARM = 2**14
_MAX_ALARMS = 8
_MAX_STEPS_AFTER_ALARM = 50  # A bar that gets further past an alarm shows that training went on.
_OUTPUT_BUFFER_BYTES = 2**14  # Python may hold back so much from a redirected stdout, and write it only as it exits.

_BANNER_BYTES = 4096
_MAX_COUNT_BYTES = 32  # A bar's count may lie across the place up to which we have read.
_MAX_OTHER_TOTALS = 20
_MAX_RECENT_ROWS = 512  # Another process's copy of a row can be a whole output buffer late.

_BAR_STEP = re.compile(rb"[| ](\d{1,12})/\d{1,12} \[")
_CLEARED_LINE = re.compile(rb"\r {10,1000}+\r")
_CURSOR_UP = b"\x1b[A"
# A traceback that starts at the top of the script is of an error that nothing has caught.
_UNCAUGHT_TRACEBACK = re.compile(rb"call last\):\s+File [^\n]*in (?:<module>|_run_module_as_main)")
_FRAME_WITHIN_TRAINING = re.compile(rb"in (?:_inner_training_loop|training_step|_worker_loop|_bootstrap_inner)\b")
_BANNER_LINE = re.compile(
    rb"(Num examples|Num Epochs|Total train batch size|Total optimization steps|Num update steps per epoch)"
    rb"(?: \([^)\n]{0,80}\))? = ([\d,]{1,30})"
)
_OUT_OF_DATA = re.compile(rb"[^\n]{0,80}? at step (\d{1,12})!(?:[^\n]{0,100}? num_steps \((\d{1,12})\))?")
_SAVED_STEP = re.compile(rb"[^\r\n]{1,500}?checkpoint-(\d{1,12})\b")
_LOADED_BEST = re.compile(rb"[^\r\n]{1,500}?checkpoint-(\d{1,12}) \(score: ([^)\s]{1,40})\)")
# DeepSpeed names the scale that overflowed and the next one, and Apex only the next.
_LOSS_SCALES = re.compile(rb" loss scale(?:(?::| from) (\d[\d.]{0,20})(?:, reducing)?)? to (\d[\d.]{0,20}\d|\d)")


class _Alarm(NamedTuple):
    """A traceback, or a message from the scheduler."""

    step: int
    """The step that the bar had reached."""
    text: bytes


@dataclass
class Tail:
    """The part of a launch's output that may tell how it ended."""

    text: bytes = b""
    """The output since the last sign of progress."""
    alarms: list[_Alarm] = field(default_factory=list)
    """The recent alarms, which may come from before that sign."""
    bytes_since_alarm: int = 0
    """The size of the rows that were printed after the last alarm."""

    def append(self, buffer: bytes, start: int, end: int) -> None:
        """Append a stretch of a buffer. The middle of a very long text is dropped."""
        kept_bytes = _KEPT_START_BYTES + _KEPT_END_BYTES
        if end - start > kept_bytes:
            self.text += buffer[start : start + _KEPT_START_BYTES] + b"\n"
            start = end - _KEPT_END_BYTES
        self.text += buffer[start:end]
        if len(self.text) > 2 * kept_bytes:
            self.text = self.text[:_KEPT_START_BYTES] + b"\n" + self.text[-_KEPT_END_BYTES:]

    def clear(self) -> None:
        """Forget the text so far and all alarms."""
        self.text = b""
        self.alarms = []

    def note_step(self, step: int) -> None:
        """Note that the bar has moved on. Forget the text so far, and the alarms that training has left behind."""
        self.text = b""
        self.alarms = [alarm for alarm in self.alarms if step <= alarm.step + _MAX_STEPS_AFTER_ALARM]

    def note_row(self, size: int) -> None:
        """Note a row of so many bytes in a log without bars. It is progress, unless it may have waited in a buffer."""
        self.bytes_since_alarm += size
        follows_uncaught_error = self.alarms and _UNCAUGHT_TRACEBACK.search(self.alarms[-1].text)
        if not follows_uncaught_error or self.bytes_since_alarm > _OUTPUT_BUFFER_BYTES:
            self.clear()

    def note_alarm(self, place: Place, step: int) -> None:
        """Keep the text around a traceback or a scheduler's message, in case the bar goes on for a moment."""
        start = max(place.position - _BYTES_BEFORE_ALARM, 0)
        text = place.buffer[start : place.position + _BYTES_AFTER_ALARM]
        next_launch_bar = text.find(b" 0/", _BYTES_BEFORE_ALARM)
        if next_launch_bar >= 0:
            text = text[:next_launch_bar]
        self.alarms = [*self.alarms, _Alarm(step, text)][-_MAX_ALARMS:]
        self.bytes_since_alarm = 0

    def since_training(self) -> "Tail":
        """Return the last lines of stderr beside a training that ended, without the errors that it has outlived."""
        if self.ends_within_training:
            return Tail()
        last_lines = self.text.splitlines()[-_LAST_LINES:]
        return Tail(b"\n".join(last_lines))

    def find_crash(self, step: int) -> Crash | None:
        """Return the error that ended the launch at this step, or None."""
        earlier_texts = [alarm.text for alarm in self.alarms if alarm.step < step]

        # tqdm draws its bar once more as the process exits, with a step that it may not have shown before.
        # So an alarm that is followed by no other step than the last one still belongs to the ending.
        fatal_texts = []
        for text in earlier_texts:
            steps_after_alarm = set(_BAR_STEP.findall(text[_BYTES_BEFORE_ALARM:]))
            if steps_after_alarm == {b"%d" % step}:
                fatal_texts.append(text)

        ending = b"\n".join([*fatal_texts, self.text]).decode(errors="replace")
        earlier = b"\n".join(earlier_texts).decode(errors="replace")
        return crash_in(ending, earlier)

    def stage_after_summary(self) -> ErrorStage:
        """Return where the error in this text was raised, given that training had logged its summary before."""
        return stage_after_summary(self.text.decode(errors="replace"))

    @property
    def ends_within_training(self) -> bool:
        """Return whether the last traceback passes through the Trainer's loop."""
        _, _, last_traceback = self.text.rpartition(b"Traceback (most")
        return bool(_FRAME_WITHIN_TRAINING.search(last_traceback))


@dataclass(eq=False)
class ConsoleLaunch:
    """What one launch printed."""

    rows: Rows = field(default_factory=Rows)
    evidence: StepEvidence = field(default_factory=StepEvidence)
    tail: Tail = field(default_factory=Tail)
    has_banner: bool = False
    """Whether it began with the Trainer's banner."""
    has_two_streams: bool = False
    """Whether a separate file of errors has added to it."""

    total: int | None = None
    """The planned number of steps, which is the total of the training's bar."""
    epoch_length_by_plan: tuple[float, float] | None = None
    """The fewest and the most steps in an epoch that agree with the banner."""
    out_of_data_at: int | None = None
    """The step at which the Trainer said that its data had run out."""
    furthest_bar: scan.ProgressBar | None = None
    """The last drawing of the training's bar at its highest step."""
    redrawn_steps: set[int] = field(default_factory=set)
    """The steps at which that bar was redrawn for a row."""
    other_totals: list[int] = field(default_factory=list)
    """The totals of the bars that were nested in the first one before any row."""

    training_row_count: int = 0
    last_training_epoch: float = 0
    recent_rows: OrderedDict[tuple[object, ...], None] = field(default_factory=OrderedDict)
    """The signatures of the latest rows, oldest first."""
    first_row: tuple[object, ...] = ()
    """The signature of the first training row."""
    copied_row_count: int = 0
    """The number of rows that repeated another process's."""
    unreadable_row_count: int = 0

    before: Row = field(default_factory=dict)
    """What was measured before its first step."""
    summary: Row | None = None
    metric_blocks: list[dict[str, float]] = field(default_factory=list)
    """The values of each block that log_metrics() printed."""
    saved_steps: list[int] = field(default_factory=list)
    """The steps of the last two checkpoints that it began to save."""
    loaded_best: RecordedBest | None = None
    """The checkpoint that the Trainer said it was loading when training ended."""
    loss_scale: float | None = None
    """The scale after the last overflow since the last row."""

    @property
    def reached_step(self) -> int:
        """Return the highest step that the training's bar has shown, or 0 if there is no bar."""
        return self.furthest_bar.step if self.furthest_bar else 0

    @property
    def has_begun(self) -> bool:
        """Return whether it has printed so much that a new bar or banner must be another launch's."""
        has_ended = self.tail.alarms or self.summary or self.out_of_data_at is not None
        return bool(self.training_row_count or self.redrawn_steps or has_ended)


def launches_in(chunks: Iterable[bytes]) -> list[ConsoleLaunch]:
    """Return the launches in a stream of console output, in order. There is always at least one."""
    finder = _LaunchFinder()
    for place in scan.find_places(chunks):
        finder.handle(place)
    return finder.launches


class _LaunchFinder:
    """Adds what stands at each place to the last launch, or starts a new one."""

    def __init__(self) -> None:
        self.launches = [ConsoleLaunch()]
        self._read_to = 0  # In the current buffer.
        self._untrained_scores: Row = {}  # Of a Trainer that has not trained yet.

    def handle(self, place: Place) -> None:
        """Handle the next place of the output. Its literal may turn out to be part of some other text."""
        if place.kind == scan.ROW:
            self._handle_row(place)
        elif place.kind == scan.CLEARED:
            self._handle_cleared_line(place)
        elif place.kind == scan.NEW_BAR:
            self._handle_new_bar(place)
        elif place.kind == scan.BANNER:
            self._handle_banner(place)
        elif place.kind == scan.METRICS:
            self.launches[-1].metric_blocks.append(metrics_at(place))
        elif place.kind == scan.SAVE:
            self._handle_save(place)
        elif place.kind == scan.LOADED_BEST:
            self._handle_loaded_best(place)
        elif place.kind == scan.OVERFLOW:
            self._handle_overflow(place)
        elif place.kind == scan.OUT_OF_DATA:
            self._handle_out_of_data(place)
        elif place.kind == scan.ALARM:
            self._read_up_to(place)
            launch = self.launches[-1]
            launch.tail.note_alarm(place, launch.reached_step)
        elif place.kind == scan.END_OF_BUFFER:
            self._read_up_to(place)
            # This is where the place will be in the next buffer.
            self._read_to = min(place.position, scan.CONTEXT_BYTES)

    def _start_launch(self, place: Place) -> ConsoleLaunch:
        self._read_up_to(place)
        self.launches.append(ConsoleLaunch())
        return self.launches[-1]

    def _read_up_to(self, place: Place) -> None:
        """Read up to this place. Keep the furthest step of the bar, and the text that came after it."""
        launch = self.launches[-1]
        if launch.total is None and launch.has_begun:
            launch.total = scan.largest_total_before(place)

        text_start = self._read_to
        if launch.total:
            since = max(self._read_to - _MAX_COUNT_BYTES, 0)
            bar = scan.bar_before(place, launch.total, since=since)
            if bar and bar.step >= launch.reached_step:
                if bar.step > launch.reached_step:
                    text_start = scan.end_of_first_drawing(place, bar, launch.total, since)
                    launch.tail.note_step(bar.step)
                launch.furthest_bar = bar

        launch.tail.append(place.buffer, text_start, place.position)
        self._read_to = place.position

    def _handle_banner(self, place: Place) -> None:
        launch = self.launches[-1]
        if launch.has_begun:
            launch = self._start_launch(place)

        stated: dict[bytes, int | None] = {}
        for name, digits in _BANNER_LINE.findall(place.buffer, place.position, place.position + _BANNER_BYTES):
            stated.setdefault(name, as_step(digits.replace(b",", b"").decode()))
        launch.has_banner = True
        launch.total = stated.get(b"Total optimization steps")
        launch.evidence.steps_per_epoch = stated.get(b"Num update steps per epoch")
        launch.epoch_length_by_plan = _epoch_length_by_plan(stated)

    def _handle_out_of_data(self, place: Place) -> None:
        found = _OUT_OF_DATA.match(place.buffer, place.position)
        if found is None:
            return
        launch = self.launches[-1]
        if launch.summary:  # Without bars or a banner, nothing else has shown that this is a new launch.
            launch = self._start_launch(place)
        launch.out_of_data_at = int(found[1])
        if found[2] and not launch.total:
            launch.total = int(found[2])

    def _handle_new_bar(self, place: Place) -> None:
        """Decide whether a bar at step 0 is of an evaluation, of this launch's training, or of a new launch."""
        bar = scan.new_bar_at(place)
        if bar is None:
            return
        total, is_nested = bar
        launch = self.launches[-1]

        is_over = bool(launch.summary or launch.tail.alarms)
        may_be_training = _is_drawn_in_place(place) or is_over or launch.total in (None, total)
        if is_nested or not may_be_training:  # It is most likely an evaluation's.
            if not launch.training_row_count:
                launch.other_totals = [*launch.other_totals[-_MAX_OTHER_TOTALS:], total]
            return

        # Bars go to stderr, which may be flushed after the first rows.
        self._read_up_to(place)
        is_first_bar = not is_over and launch.furthest_bar is None and not launch.redrawn_steps
        has_same_total = launch.total == total
        if is_first_bar and launch.total is None and 0 < launch.training_row_count <= total:
            has_same_total = True  # With no banner, this is the first that the launch says of its plan.
        if is_first_bar and has_same_total and launch.training_row_count > 0:
            launch.evidence.bars_are_late = True

        is_of_this_launch = has_same_total and (is_first_bar or launch.redrawn_steps == {0})
        if launch.has_begun and not is_of_this_launch:
            new_launch = self._start_launch(place)
            new_launch.total = total
        elif not launch.has_banner:
            launch.total = total
            launch.furthest_bar = None

    def _handle_cleared_line(self, place: Place) -> None:
        """Note the step at which the training's bar is redrawn after a row."""
        launch = self.launches[-1]
        if not launch.total or not _CLEARED_LINE.match(place.buffer, place.position):
            return
        bar = scan.bar_after(place, launch.total)
        if bar is None:
            return

        # While an evaluation's bar is open, both are blanked for the one row. Only the first of the two counts.
        _, _, since_last_bar = place.text_before(1010).rpartition(b"]")
        if not _CLEARED_LINE.search(since_last_bar):
            launch.evidence.redrawn_at.append(bar.step)
            launch.redrawn_steps.add(bar.step)

    def _handle_save(self, place: Place) -> None:
        found = _SAVED_STEP.match(place.buffer, place.position)
        if found:
            launch = self.launches[-1]
            launch.saved_steps = [*launch.saved_steps[-1:], int(found[1])]

    def _handle_loaded_best(self, place: Place) -> None:
        found = _LOADED_BEST.match(place.buffer, place.position)
        if found:
            score = as_finite(found[2].decode(errors="replace"))
            self.launches[-1].loaded_best = RecordedBest(score, None, int(found[1]), was_loaded=True)

    def _handle_overflow(self, place: Place) -> None:
        found = _LOSS_SCALES.match(place.buffer, place.position)
        if found is None:
            return
        attempted_text, reduced_text = found.groups(default=b"")
        launch = self.launches[-1]
        launch.loss_scale = as_positive(reduced_text.decode())
        attempted_scale = as_positive(attempted_text.decode())
        if attempted_scale and not launch.training_row_count:
            launch.before.setdefault("loss_scale", attempted_scale)

    def _handle_row(self, place: Place) -> None:
        """Add a printed row to its launch, unless it is unreadable, from before training, or a copy."""
        printed = row_at(place)
        if printed is None:
            return
        launch = self.launches[-1]
        step, planned_steps = stated_position(printed)
        # Only numbers are taken, because text may hold paths or host names.
        values = {key: value for key, value in printed.items() if key not in STEP_OF_TOTAL_KEYS}
        row = numbers_in(values, set())
        is_training = is_training_row(row)

        if row.keys() <= {"epoch"}:
            launch.unreadable_row_count += 1
            return
        if "epoch" not in row and step is None and not is_training:
            self._untrained_scores = row
            return
        if _check_for_copy(launch, row | {"stated step": step}, is_training):
            launch.copied_row_count += 1
            return

        launch = self._choose_launch(row, step, is_training, place)
        launch.total = planned_steps or launch.total or scan.largest_total_before(place)
        if is_training and not launch.training_row_count:
            _switch_to_moving_bar(launch, place)
            launch.before = launch.before | self._untrained_scores
            self._untrained_scores = {}

        step_before, step_after = _bar_steps_around(place, launch.total)
        # Beside a bar, a row is no sign of progress: it may have waited in a buffer until after an error.
        if is_training:
            _count_training_row(launch, row, follows_bar=step_before is not None)
            has_bar = launch.furthest_bar is not None or step_before is not None or step_after is not None
            if not has_bar:
                self._read_up_to(place)
                launch.tail.note_row(len(str(printed)))
        elif is_summary(row, only_one=True):
            launch.summary = row
            self._read_up_to(place)
            launch.tail.clear()

        launch.rows.add(row)
        launch.evidence.add(row, is_training, step, step_before, step_after)

    def _choose_launch(self, row: Row, step: int | None, is_training: bool, place: Place) -> ConsoleLaunch:
        """Return the launch that a row belongs to: usually the last one, but perhaps a new one or the one before."""
        launch = self.launches[-1]
        if is_training:
            if launch.summary or _goes_back(launch, row, step):
                return self._start_launch(place)
        elif not launch.has_begun and len(self.launches) > 1 and is_summary(row, only_one=True):
            # The summary waited in the buffer while an evaluation after training drew its bar.
            return self.launches[-2]
        return launch


def _epoch_length_by_plan(banner: dict[bytes, int | None]) -> tuple[float, float] | None:
    """Return the fewest and the most steps that an epoch may have, by the numbers in a banner."""
    total = banner.get(b"Total optimization steps")
    epochs = banner.get(b"Num Epochs")
    if not total or b"Num Epochs" not in banner:
        return None
    if not epochs:  # A stream plans 2^63-1 epochs. During its first pass, the epoch is the share of the plan.
        return total, total
    # The number of epochs is rounded up where max_steps sets the length.
    fewest = total / epochs
    most = total / (epochs - 1) if epochs > 1 else math.inf

    examples = banner.get(b"Num examples")
    batch_size = banner.get(b"Total train batch size")
    if examples and batch_size:  # Whether a last, short batch makes a step depends on the version and the arguments.
        return max(fewest, examples // batch_size), min(most, math.ceil(examples / batch_size))
    return fewest, most


def _is_drawn_in_place(place: Place) -> bool:
    """Return whether a new bar overwrites the current line, other than just after a nested bar.

    If the training's own bar is the nested one, an evaluation's takes the free line above it.
    """
    before_line, carriage_return, _ = place.text_before(320).rpartition(b"\r")
    return bool(carriage_return) and not before_line.endswith(b"]" + _CURSOR_UP)


def _check_for_copy(launch: ConsoleLaunch, row: Row, is_training: bool) -> bool:
    """Return whether a row is another process's copy, and remember it if not. Copies may differ in their timings."""
    signature = tuple((key, repr(value)) for key, value in row.items() if not is_timing(key))
    if signature in launch.recent_rows and not _may_repeat(launch, row, signature, is_training):
        return True

    if is_training and not launch.first_row:
        launch.first_row = signature
    launch.recent_rows[signature] = None
    if len(launch.recent_rows) > _MAX_RECENT_ROWS:
        launch.recent_rows.popitem(last=False)
    return False


def _may_repeat(launch: ConsoleLaunch, row: Row, signature: tuple[object, ...], is_training: bool) -> bool:
    """Return whether a row that equals a recent one is of a later step. The epoch is rounded, and a loss can stick."""
    if is_training and len(launch.redrawn_steps) > launch.training_row_count:
        return True
    # A second process prints every row again, beginning with the first.
    has_second_process = launch.copied_row_count > 0 or signature == launch.first_row
    if has_second_process or row.get("epoch", math.nan) < launch.last_training_epoch:
        return False
    return is_training or launch.evidence.is_training[-1:] == [True]


def _goes_back(launch: ConsoleLaunch, row: Row, step: int | None) -> bool:
    """Return whether a training row has a lower epoch or stated step than the launch had reached."""
    if row.get("epoch", math.nan) < launch.last_training_epoch:
        return True
    stated_steps = launch.evidence.stated
    if step is None or not stated_steps:
        return False
    return step < stated_steps[-1]


def _switch_to_moving_bar(launch: ConsoleLaunch, place: Place) -> None:
    """Take another bar for the training's if the first has not moved by the first training row.

    auto_find_batch_size abandons its first bar at step 0, and nests the real one in it.
    """
    if launch.reached_step:
        return
    if launch.total:
        first_bar = scan.bar_after(place, launch.total) or scan.bar_before(place, launch.total)
        if first_bar and first_bar.step:
            return

    for total in reversed(launch.other_totals):
        bar = scan.bar_after(place, total)
        if bar and 0 < bar.step < total:
            launch.total = total
            launch.furthest_bar = None
            launch.evidence.redrawn_at = [bar.step]
            launch.redrawn_steps = {bar.step}
            return


def _bar_steps_around(place: Place, total: int | None) -> tuple[int | None, int | None]:
    """Return the step of the training's bar just before a place, and just after it."""
    if not total:
        return None, None
    bar_before = scan.bar_before(place, total)
    bar_after = scan.bar_after(place, total)
    step_before = bar_before.step if bar_before else None
    step_after = bar_after.step if bar_after else None
    return step_before, step_after


def _count_training_row(launch: ConsoleLaunch, row: Row, *, follows_bar: bool) -> None:
    """Update a launch for its next training row, and move the loss scale of a recent overflow into that row."""
    launch.training_row_count += 1
    launch.last_training_epoch = row.get("epoch", math.nan)
    if launch.has_banner and launch.training_row_count == 2 and not follows_bar:
        launch.evidence.bars_are_late = True
    if launch.loss_scale:
        row["loss_scale"] = launch.loss_scale
        launch.loss_scale = None

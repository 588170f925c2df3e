"""Keeps the part of a launch's output that can explain its end, within a fixed amount of memory."""

import re
from dataclasses import dataclass, field

from reportgen.run import Crash
from reportgen.sources.formats.console.endings import crash_in
from reportgen.sources.formats.console.scan import Place

_HEAD, _TAIL = 2**16, 2**18  # Bytes that are kept from the start and from the end of a long ending.
_BEFORE_AN_ALARM, _AFTER_AN_ALARM = 200, 2**14
_BAR_COUNT = re.compile(rb"[| ](\d{1,12})/\d{1,12} \[")
_FROM_THE_TOP = re.compile(rb"call last\):\s+File [^\n]*in (?:<module>|_run_module_as_main)")
_WITHIN_TRAINING = re.compile(rb"in (?:_inner_training_loop|training_step|_worker_loop|_bootstrap_inner)\b")
_OUTPUT_BUFFER = 2**14  # Bytes that Python may hold back from a redirected stdout, and write only as it exits.
_MOST_ALARMS = 8
_LAST_LINES = 30
_LAG_OF_A_BAR = 50  # Steps. A bar that gets further past an alarm shows that training went on.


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

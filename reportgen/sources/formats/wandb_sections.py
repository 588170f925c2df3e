"""Sorts the records of W&B's log into a section for each Trainer, and rebuilds the rows that the Trainer logged.

A training with the Trainer leaves these, among much console output:

    config     the model's config, and then the training arguments
    history    train/loss 0.69, train/epoch 0.5, train/global_step 10, _step 0
    history    eval/loss 0.65, train/epoch 0.5, train/global_step 10, _step 1
    summary    train_runtime 61.2            Since 2024, the closing summary comes one value at a time,
    history    train/epoch 0.5, ...          and its row has only the rest.
    exit       0

Up to 0.17, W&B writes no such summary records, but only the latest value of each key as it exits.

Each further Trainer in the script adds a config, which begins another section.
"""

from dataclasses import dataclass, field
from typing import Any

from reportgen.sources.formats.keys import SUMMARY_KEYS, TRACKER_PREFIXES, eval_prefixes, is_training_row, key_as_logged
from reportgen.sources.formats.launch import Block, Row, Rows
from reportgen.sources.formats.wandb_records import read_items
from reportgen.sources.values import as_step, check_series_count

_TRAINER_STEP = "train/global_step"
_TRAINER_EPOCH = "train/epoch"
CALL_COUNTER = "_step"
_KEYS_SENT_TO_SUMMARY = {*SUMMARY_KEYS, "total_flos"}
_KEYS_OF_TRAINING_ARGUMENTS = {"logging_first_step", "save_total_limit", "remove_unused_columns"}
_KEPT_CONSOLE_BYTES = 2**17  # The end of the output, with room for the tracebacks of several processes.


@dataclass
class Section:
    """The records of one Trainer, or all records of a script that has none."""

    config: dict[str, Any] = field(default_factory=dict)
    """What the Trainer added to the config."""
    rows: Rows = field(default_factory=Rows)
    console: bytearray = field(default_factory=bytearray)
    exit_code: int | None = None
    last_step: int = 0
    has_summary: bool = False
    own_keys: set[str] = field(default_factory=set)
    """The keys that the script logged to W&B by itself, beside the Trainer."""

    closing_rows: list[Row] = field(default_factory=list)
    """The rows from the one that may be the closing summary without its values. They are not yet in `rows`."""
    possible_summary_count: int = 0
    """The number of such rows so far. A script that logs its own `train_loss` leaves many, and the Trainer one."""

    def add_row(self, row: Row) -> None:
        """Add a row of the Trainer's."""
        if row["step"] < self.last_step:
            self.possible_summary_count = 0
        self.last_step = row["step"]
        if "total_flos" in row and "loss" not in row:
            self.has_summary = True
            self._add_closing_rows()
        elif is_training_row(row):
            self.has_summary = False
            self._add_closing_rows()
        elif not self.has_summary and "epoch" in row and not eval_prefixes(row):
            self._add_closing_rows()
            self.possible_summary_count += 1
            self.closing_rows = [row]
            return

        if self.closing_rows:
            self.closing_rows.append(row)
        else:
            self.rows.add(row)

    @property
    def may_have_ended(self) -> bool:
        """Return whether the closing summary has been logged, or a row that seems to be it."""
        return self.has_summary or (bool(self.closing_rows) and self.possible_summary_count == 1)

    @property
    def is_empty(self) -> bool:
        return not self.rows.count and not self.closing_rows

    def close(self, summary: Row) -> None:
        """Add the last rows. `summary` has the values that W&B wrote as it exited, if they are this Trainer's."""
        if self.closing_rows:
            row = self.closing_rows[0]
            if "total_flos" in summary:
                row |= summary
                self.has_summary = True
            elif self.may_have_ended and row.keys() == {"epoch", "step"}:
                row["total_flos"] = None  # The values are lost, but the key marks where training ended.
                self.has_summary = True
        self._add_closing_rows()

    def _add_closing_rows(self) -> None:
        for row in self.closing_rows:
            self.rows.add(row)
        self.closing_rows = []

    def add_output(self, text: bytes) -> None:
        self.console += text
        if len(self.console) > 2 * _KEPT_CONSOLE_BYTES:
            del self.console[:-_KEPT_CONSOLE_BYTES]


class RecordReader:
    """Sorts the records into sections."""

    def __init__(self) -> None:
        self.sections = [Section()]
        self.script_config: dict[str, Any] = {}
        """What the script, or a sweep, put into the config."""
        self._summary: Row = {}  # The values that belong to the next row.
        self._latest_summary_record: Any = ()
        self._has_repeated_config = False

    def close(self) -> None:
        """Finish the sections once all records have been added."""
        summary = _summary_values(self._latest_summary_record)
        trainers = [section for section in self.sections if section.last_step]
        for section in self.sections:
            # A Trainer that did not end has left the values of the one before it.
            has_set_the_values = section.may_have_ended or len(trainers) == 1
            is_last = bool(trainers) and section is trainers[-1]
            section.close(summary if is_last and has_set_the_values else {})

    def add_record(self, record: Any) -> None:
        section = self.sections[-1]
        if record.HasField("output_raw"):
            section.add_output(record.output_raw.line)
        elif record.HasField("summary"):
            self._add_summary(record.summary.items)
        elif record.HasField("history"):
            self._add_history(read_items(record.history.items))
        elif record.HasField("output"):
            section.add_output(record.output.line)
        elif record.HasField("config"):
            self._add_config(read_items(record.config.items))
        elif record.HasField("run"):
            self.script_config |= read_items(record.run.config.items)
        elif record.HasField("exit"):
            section.exit_code = record.exit.exit_code

    def _add_config(self, config: dict[str, Any]) -> None:
        section = self.sections[-1]
        if not config.keys() >= _KEYS_OF_TRAINING_ARGUMENTS:
            self.script_config |= config
        elif not section.config and not section.last_step:
            if section.rows.count:  # What the script logged before it made a Trainer has no step.
                section.own_keys.update(_keys_in(section.rows.blocks()) - {CALL_COUNTER})
                section.rows = Rows()
            section.config = config
        elif section.is_empty:
            section.config = config
        elif config.items() <= section.config.items():
            # The next step shows whether this is another Trainer, or the script has only sent the arguments again.
            self._has_repeated_config = True
        else:
            self.sections.append(Section(config))

    def _add_summary(self, items: Any) -> None:
        if len(items) == 1:
            self._summary |= _summary_values(items)
        else:  # It is W&B's own copy of the latest values.
            self._latest_summary_record = items

    def _add_history(self, logged: dict[str, Any]) -> None:
        section = self.sections[-1]
        if section.config:
            self._add_trainer_row(logged)
            return
        section.rows.add(_as_row(logged) | {CALL_COUNTER: logged.get(CALL_COUNTER)} | self._take_summary(logged))
        if _TRAINER_STEP in logged:
            section.last_step = as_step(logged[_TRAINER_STEP]) or 0
        else:
            section.console.clear()  # The script has got past any error so far.

    def _add_trainer_row(self, logged: dict[str, Any]) -> None:
        """Add what the Trainer logged, and note the keys of what the script logged by itself."""
        section = self.sections[-1]
        step = as_step(logged.pop(_TRAINER_STEP, None))
        if step is None and section.may_have_ended:  # predict() logs no step, and older releases of W&B fill in none.
            step = section.last_step
        # W&B fills in the last step that it saw, which is out of date while training goes on. The Trainer's own rows
        # have an epoch by then.
        is_training = section.last_step > 0 and not section.may_have_ended
        may_be_filled_in = is_training and step == section.last_step and _TRAINER_EPOCH not in logged
        has_true_step = step is not None and not may_be_filled_in

        from_trainer = {}
        for key, value in logged.items():
            if has_true_step and key.startswith(TRACKER_PREFIXES):
                from_trainer[key] = value
            elif not key.startswith("_") and not _is_media(value):
                section.own_keys.add(key)
        check_series_count(len(section.own_keys))

        row = _as_row(from_trainer) | self._take_summary(logged)
        if step is None or not row:
            return
        if self._has_repeated_config and step < section.last_step:
            section = Section(section.config)
            self.sections.append(section)
        self._has_repeated_config = False

        section.add_row(row | {"step": step})

    def _take_summary(self, logged: dict[str, Any]) -> Row:
        """Return the values that the Trainer sent to the summary in place of this row."""
        summary = self._summary
        self._summary = {}
        return summary if _TRAINER_EPOCH in logged else {}


def _summary_values(items: Any) -> Row:
    """Return the values in a summary record that the Trainer sends there in place of the history."""
    return {key: value for key, value in read_items(items).items() if key in _KEYS_SENT_TO_SUMMARY}


def _is_media(value: object) -> bool:
    """Return whether a value describes a table, an image or a histogram. Its width and height are no scores."""
    return isinstance(value, dict) and any(key.endswith("_type") for key in value)


def _as_row(logged: dict[str, Any]) -> Row:
    """Return the values under the state's key names, without W&B's own. Sorted, because W&B shuffles them."""
    row = {}
    for key in sorted(logged):
        value = logged[key]
        if key.startswith("_") or _is_media(value):
            continue
        if isinstance(value, dict) and not key.startswith(TRACKER_PREFIXES):
            # The outer key may be the only thing that names the set, as in {"val": {"loss": 0.5}}.
            for inner_key in sorted(value):
                row[key_as_logged(f"{key}/{inner_key}")] = value[inner_key]
        else:
            row[key_as_logged(key)] = value
    return row


def _keys_in(blocks: list[Block]) -> set[str]:
    return {key for block in blocks for key in block.keys}

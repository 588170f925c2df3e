"""Reads the files beside a log. One that cannot be read gives a notice, and the report is still built.

training_args.bin, config.json, adapter_config.json    the setup
README.md                                              the base model, error rates and the eval loss
training_record.json                                   the setup as the callback saw it
*_results.json                                         final values, such as {"epoch": 3.0, "eval_loss": 0.41}
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from reportgen.errors import InputError
from reportgen.notices import not_used
from reportgen.run import Final, Setup
from reportgen.sources.file_names import ADAPTER_CONFIG, ARGUMENTS, CARD, MAX_SIDE_BYTES, MODEL_CONFIG, RESULTS_SUFFIX
from reportgen.sources.formats.card_file import base_model_in, rates_in, stated_results
from reportgen.sources.formats.keys import eval_prefixes
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.setup.pickled import read_arguments
from reportgen.sources.setup.record import decode_setup
from reportgen.sources.setup.settings import make_setup
from reportgen.sources.text import decode_text
from reportgen.sources.values import MAX_SERIES, TooManySeries, as_finite, numbers_in


@dataclass
class SideFiles:
    """Reads the side files of one run, and collects a notice for each that cannot be used."""

    file_reader: HashingReader
    notices: list[str] = field(default_factory=list)

    def results(self, files: Sequence[Path]) -> dict[Path, Final]:
        """Return the values of each results file among `files`. A file with no number but the epoch is left out."""
        results = {}
        for path in files:
            if not path.name.endswith(RESULTS_SUFFIX):
                continue
            values = self._read_numbers(path)
            epoch = as_finite(values.pop("epoch", None))
            if values:
                results[path] = Final(path.name, values, eval_prefixes(values), epoch)
        return results

    def setup(self, files: Sequence[Path]) -> Setup:
        """Return the setup that these files describe. Of several files with one name, the first is used."""
        paths_by_name: dict[str, Path] = {}
        for path in files:
            paths_by_name.setdefault(path.name, path)
        arguments = self._read_mapping(paths_by_name.get(ARGUMENTS))
        model = self._read_mapping(paths_by_name.get(MODEL_CONFIG))
        adapter = self._read_mapping(paths_by_name.get(ADAPTER_CONFIG))
        setup = make_setup(arguments, model, adapter)

        card_path = paths_by_name.get(CARD)
        if card_path is None:
            return setup
        # The card counts as an input of the report only if something is taken from it.
        card = self._read_card(card_path)
        if "base_model" not in setup.model:  # Current releases of transformers save no _name_or_path.
            base_model = base_model_in(card)
            if base_model:
                self.file_reader.use(card_path)
                setup = make_setup(arguments, model | {"_name_or_path": base_model}, adapter)
        rates = rates_in(card)
        if rates:
            self.file_reader.use(card_path)
        return replace(setup, stated_rates=rates)

    def record(self, path: Path) -> tuple[Setup, float | None]:
        """Return the setup in the callback's record, and the first loss of the training that wrote the record."""
        record = self._read_mapping(path)
        if not record:
            return Setup(), None
        try:
            setup = decode_setup(record)
        except ValueError:
            self._note_unused(path, "is not in the format that the callback writes")
            return Setup(), None
        return setup, as_finite(record.get("first_loss"))

    def card_eval_loss(self, path: Path) -> float | None:
        """Return the eval loss that the Trainer's own text in a card states."""
        results = dict(stated_results(self._read_card(path)))
        return as_finite(results.get("Loss"))

    def _read_card(self, path: Path) -> str:
        try:
            return self.file_reader.read(path, MAX_SIDE_BYTES).decode()
        except InputError as error:
            self.file_reader.use(path)  # The notice makes the report depend on the card.
            self.notices.append(not_used(path.name, error.cause, error.advice))
            return ""

    def _read_numbers(self, path: Path) -> dict[str, float]:
        try:
            return numbers_in(self._read_mapping(path), set())
        except TooManySeries:
            self._note_unused(path, f"exceeds the limit of {MAX_SERIES:,} keys")
            return {}

    def _read_mapping(self, path: Path | None) -> dict[str, Any]:
        """Return the training arguments or a JSON object. A missing or unusable file gives an empty dict."""
        if path is None:
            return {}
        self.file_reader.use(path)
        try:
            data = self.file_reader.read(path, MAX_SIDE_BYTES)
            if path.name == ARGUMENTS:
                return read_arguments(data, path)
            contents = from_json(decode_text(data, path))
        except InputError as error:
            self.notices.append(not_used(path.name, error.cause, error.advice))
            return {}
        except ValueError:
            self._note_unused(path, "is not valid JSON")
            return {}
        if not isinstance(contents, dict):
            self._note_unused(path, "is not a JSON object")
            return {}
        return contents

    def _note_unused(self, path: Path, cause: str) -> None:
        self.notices.append(not_used(path.name, cause))

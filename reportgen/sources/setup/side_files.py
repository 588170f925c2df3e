"""Reads the files beside a log. One that cannot be read gives a notice, and the report is still built."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from reportgen.errors import InputError
from reportgen.run import Final, Setup
from reportgen.sources.file_names import ADAPTER_CONFIG, ARGUMENTS, CARD, MAX_SIDE_BYTES, MODEL_CONFIG, RESULTS_SUFFIX
from reportgen.sources.formats.card_file import base_model_in, rates_in, stated_results
from reportgen.sources.formats.keys import eval_prefixes
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.setup.pickled import read_arguments
from reportgen.sources.setup.record import setup_in
from reportgen.sources.setup.settings import make_setup
from reportgen.sources.text import text_of
from reportgen.sources.values import MAX_SERIES, TooManySeries, as_finite, numbers_in


@dataclass
class SideFiles:
    file_reader: HashingReader
    notices: list[str] = field(default_factory=list)

    def results(self, files: Sequence[Path]) -> dict[Path, Final]:
        """Return the values of each results file among these."""
        results = {}
        for path in files:
            if path.name.endswith(RESULTS_SUFFIX) and (values := self._numbers(path)):
                epoch = as_finite(values.pop("epoch", None))
                if values:
                    results[path] = Final(path.name, values, eval_prefixes(values), epoch)
        return results

    def setup(self, files: Sequence[Path]) -> Setup:
        """Return the setup that these files describe. Of several files with one name, the first is used."""
        paths = {path.name: path for path in reversed(files)}
        arguments, model, adapter = (
            self._contents(paths.get(name)) for name in (ARGUMENTS, MODEL_CONFIG, ADAPTER_CONFIG)
        )
        setup = make_setup(arguments, model, adapter)
        if CARD not in paths:
            return setup
        card = self._card(paths[CARD])
        # Current releases of transformers save no _name_or_path.
        if "base_model" not in setup.model and (name := base_model_in(card)):
            self.file_reader.use(paths[CARD])
            setup = make_setup(arguments, model | {"_name_or_path": name}, adapter)
        if rates := rates_in(card):
            self.file_reader.use(paths[CARD])
        return replace(setup, stated_rates=rates)

    def record(self, path: Path) -> tuple[Setup, float | None]:
        """Return the setup in the callback's record, and the first loss of the training that it is of."""
        record = self._contents(path)
        try:
            return setup_in(record) if record else Setup(), as_finite(record.get("first_loss"))
        except ValueError:
            self.notices.append(f"{path.name} was not used: it is not as the callback writes it.")
            return Setup(), None

    def loss_in_the_card(self, path: Path) -> float | None:
        """Return the eval loss that the Trainer's own text in a card states."""
        return as_finite(dict(stated_results(self._card(path))).get("Loss"))

    def _card(self, path: Path) -> str:
        try:
            return self.file_reader.read(path, MAX_SIDE_BYTES).decode()
        except InputError as error:
            self.file_reader.use(path)
            self.notices.append(f"{path.name} was not used: it {error.reason}.")
            return ""

    def _numbers(self, path: Path) -> dict[str, float]:
        try:
            return numbers_in(self._contents(path), set())
        except TooManySeries:
            self.notices.append(f"{path.name} was not used: it has more than {MAX_SERIES:,} keys, which is the limit.")
            return {}

    def _contents(self, path: Path | None) -> dict[str, Any]:
        if path is None:
            return {}
        self.file_reader.use(path)
        try:
            data = self.file_reader.read(path, MAX_SIDE_BYTES)
            contents = read_arguments(data, path) if path.name == ARGUMENTS else from_json(text_of(data, path))
        except InputError as error:
            reason = error.reason
        except ValueError:
            reason = "is not valid JSON"
        else:
            if isinstance(contents, dict):
                return contents
            reason = "holds no JSON object"
        self.notices.append(f"{path.name} was not used: it {reason}.")
        return {}

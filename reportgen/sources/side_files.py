"""The files beside a state. One that cannot be read costs a notice, never the report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from reportgen.errors import InputError
from reportgen.run import Final, Setup
from reportgen.sources.keys import eval_prefixes
from reportgen.sources.pickled import read_arguments
from reportgen.sources.setup import make_setup
from reportgen.sources.source import ARGUMENTS, MAX_SIDE_BYTES, RESULTS_SUFFIX, SETUP_FILES
from reportgen.sources.state_file import read_text
from reportgen.sources.values import as_finite, numbers_in


def read_results(files: Sequence[Path], notices: list[str]) -> list[Final]:
    results = []
    for path in files:
        if path.name.endswith(RESULTS_SUFFIX):
            values = numbers_in(_contents(path, notices), set())
            epoch = as_finite(values.pop("epoch", None))
            if values:
                results.append(Final(path.name, values, eval_prefixes(values), epoch))
    return results


def read_setup(files: Sequence[Path], notices: list[str]) -> Setup:
    """Of files with the same name, the first is used."""
    paths = [next((path for path in files if path.name == name), None) for name in SETUP_FILES]
    return make_setup(*(_contents(path, notices) if path else {} for path in paths))


def _contents(path: Path, notices: list[str]) -> dict[str, Any]:
    try:
        contents = read_arguments(path) if path.name == ARGUMENTS else from_json(read_text(path, MAX_SIDE_BYTES))
    except InputError as error:
        reason = error.reason
    except ValueError:
        reason = "is not valid JSON"
    else:
        if isinstance(contents, dict):
            return contents
        reason = "holds no JSON object"
    notices.append(f"{path.name} was not used: it {reason}.")
    return {}

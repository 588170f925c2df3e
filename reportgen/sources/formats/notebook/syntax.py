"""Turns the source of a cell into a syntax tree. IPython adds to Python's syntax, and those lines are rewritten:

%%time                    (removed, and the rest of the cell is Python)
%%bash                    (the rest of the cell is no Python)
!pip install trl          pass
%time trainer.train()     trainer.train()
files = !ls               files = ...
"""

import ast
import re
import warnings

# In characters. A longer cell holds pasted data, and its tree would take hundreds of times its size.
_MAX_SOURCE_LENGTH = 100_000

_CELL_MAGIC = re.compile(r"\s*%%(\w+).*")
_MAGICS_THAT_RUN_THE_CELL = ("time", "capture", "wandb", "prun", "memit")
_TIMED_STATEMENT = re.compile(r"^([ \t]*)%time +", re.MULTILINE)
# A backslash continues a command on the next line.
_COMMAND = r"(?:!(?!=)|%(?=[a-z%]))(?:.*\\\n)*.*"
_ASSIGNED_COMMAND = re.compile(rf"^([ \t]*\w+ *= *){_COMMAND}", re.MULTILINE)
_COMMAND_OR_HELP = re.compile(rf"^([ \t]*)(?:{_COMMAND}|\?.*|[\w.]+\?+$|(?:pip|cd|ls) [^=\n].*)", re.MULTILINE)


def parse_cell(source: str) -> list[ast.stmt] | None:
    """Return the statements that a cell runs in the notebook's own Python, or None if it cannot be parsed."""
    if len(source) > _MAX_SOURCE_LENGTH:
        return None
    source = source.replace("\r\n", "\n")
    if magic := _CELL_MAGIC.match(source):
        if magic[1] not in _MAGICS_THAT_RUN_THE_CELL:
            return []
        source = source[magic.end() :]

    # Plain Python comes first, because a line of a string or of a long expression may begin with `%` too.
    statements = _parse(source)
    if statements is None:
        source = _TIMED_STATEMENT.sub(r"\1", source)
        source = _ASSIGNED_COMMAND.sub(r"\1...", source)
        statements = _parse(_COMMAND_OR_HELP.sub(r"\1pass", source))
    return statements


def _parse(source: str) -> list[ast.stmt] | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # The parser warns of escapes such as "\d".
            return ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # The last two mean that it nests too deeply.
        return None

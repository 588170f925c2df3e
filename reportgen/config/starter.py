"""The config files that `reportgen init` writes.

Every setting is commented out, so that a user's file follows later releases wherever it says nothing.
"""

import re

from reportgen.config.loading import DEFAULT_CONFIG

SHORT_STARTER = """\
## reportgen's most used settings, with example values. To use one, remove the # from its lines.
## `reportgen init --full` writes every setting.

## The runs to build when the command names none. Paths are relative to this file.
#runs:
#  - runs/*
#  - path: runs/baseline
#    title: My baseline
#    notes: Trained on **clean** data only.
#output: reports
#formats: [html, md, json]
## The headline metric, and the unit in which it was logged.
#metrics: {main: [eval_wer], units: {wer: percent}}
## `reportgen diagnose` exits 1 if a score misses its bound.
#expect: {eval_wer: {max: 20}}
"""

# The entries under `runs` in the shipped config.yaml.
_EXAMPLE_RUNS = r"  - examples/.*\n(?:  .*\n)*"


def full_starter() -> str:
    """Return every setting at its default, with its explanation."""
    defaults = DEFAULT_CONFIG.read_text(encoding="utf-8")
    defaults = re.sub(_EXAMPLE_RUNS, "  - path/to/your/run\n", defaults)
    lines = [
        "## reportgen's settings at their defaults. To change one, remove the first # from its line and its parents.",
        "",
    ]
    for line in defaults.splitlines():
        lines.append(f"#{line}" if line else "")
    return "\n".join(lines) + "\n"

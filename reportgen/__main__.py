"""Starts the command line, as `reportgen` or as `python -m reportgen`."""

import os
import re
import sys
from contextlib import nullcontext

from reportgen.charts.second_core import drawing_on_a_second_core
from reportgen.commands.cores import default_jobs

# A wrong guess only costs time. Parsing the arguments properly would delay the second core by a fifth of a build.
_NEEDS_NO_SECOND_CORE = re.compile(r" (--check|--watch|--help|-h|(--jobs[ =]|-j ?)1|--format[ =](json|csv|,)+) ")


def main() -> None:
    """Run the command line. For a build, a second core imports matplotlib meanwhile."""
    # We multiply no large matrices, and idle threads of numpy's library would spin on the core that draws.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    is_a_build = sys.argv[1:2] == ["build"] and not _NEEDS_NO_SECOND_CORE.search(f"{' '.join(sys.argv)} ")
    with drawing_on_a_second_core() if is_a_build and default_jobs() > 1 else nullcontext():
        from reportgen import cli

        cli.main()


if __name__ == "__main__":
    main()

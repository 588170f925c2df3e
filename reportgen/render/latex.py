"""Writes tables in LaTeX for a paper."""

from collections.abc import Sequence

from reportgen.report.table import Cell, Table
from reportgen.wording import printable

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
    }  # A row may not start with these.
    | {"±": r"$\pm$", "∞": r"$\infty$", "–": "--", "…": r"\dots{}", "−": "$-$"}
)


def latex_text(tables: Sequence[Table]) -> str:
    """Return the tables as bare `tabular`s, because a paper has its own captions and placement."""
    return "\n".join(["% Made with reportgen. It needs \\usepackage{booktabs}.", *map(_tabular, tables)])


def _tabular(table: Table) -> str:
    alignment = "".join("r" if numeric else "l" for numeric in table.numeric)
    lines = [f"% {printable(table.note)}"] if table.note else []
    lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", _row(table.columns), r"\midrule"]
    return "\n".join([*lines, *map(_row, table.rows), r"\bottomrule", r"\end{tabular}", ""])


def _row(cells: Sequence[Cell]) -> str:
    return " & ".join(map(_cell, cells)) + r" \\"


def _cell(cell: Cell) -> str:
    text = printable(cell.text).translate(_ESCAPES)
    if cell.best:
        return rf"\textbf{{{text}}}"
    return text

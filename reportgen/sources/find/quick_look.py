"""Tells from a quick look at its bytes whether a text log may hold several trainings.

Only parsing can say that it does. But nearly every log holds one, and a build with nothing to do should parse none.
"""

import re
from collections.abc import Iterator
from pathlib import Path

_PIECE_BYTES = 2**20
# A long log's positions are sampled, and a shorter one's are all compared.
_MOST_POSITIONS = 5000

_POSITION_BY_KIND = {
    "console": re.compile(rb"'epoch': '?(\d+\.?\d*)"),
    "jsonl": re.compile(rb'"(?:step|global_step|current_steps|global_step/max_steps|iteration)": ?"?(\d+)'),
}
_ROW_SIGNS = (b"'loss': ", b'loss":')
_BANNER = b"* Running training *"
_END_SIGNS = (b"train_runtime", b"Traceback (most", b" CANCELLED ")


def may_hold_several_trainings(kind: str, path: Path) -> bool:
    """Return False if the rows of a log only go forward, and no training follows the end of another."""
    if kind not in _POSITION_BY_KIND:
        return False
    try:
        stride = path.stat().st_size // _MOST_POSITIONS
        positions: list[float] = []
        has_begun = False
        has_ended = False
        for piece in _pieces(path):
            positions += _sample_positions(piece, _POSITION_BY_KIND[kind], stride)
            if not has_begun:
                first_row = _find_first(piece, _ROW_SIGNS)
                has_begun = first_row < len(piece)
                piece = piece[first_row:]
            if _BANNER in piece:
                return True
            if not has_ended:
                end = _find_first(piece, _END_SIGNS)
                has_ended = end < len(piece)
                # The summary's own line may have a loss.
                _, _, piece = piece[end:].partition(b"\n")
            if any(sign in piece for sign in _ROW_SIGNS):
                return True
    except OSError:  # The build reports it.
        return False
    # Positions that never move show nothing. A log in UTF-16 has none.
    return len(set(positions)) < 2 or positions != sorted(positions)


def _pieces(path: Path) -> Iterator[bytes]:
    """Yield a file in pieces that end with a line, unless the line is very long."""
    with path.open("rb") as file:
        while piece := file.read(_PIECE_BYTES):
            yield piece + file.readline(_PIECE_BYTES)


def _sample_positions(piece: bytes, pattern: re.Pattern[bytes], stride: int) -> Iterator[float]:
    """Yield the epochs or steps of rows that lie at least `stride` bytes apart."""
    start = 0
    while found := pattern.search(piece, start):
        yield float(found[1])
        start = found.end() + stride


def _find_first(piece: bytes, signs: tuple[bytes, ...]) -> int:
    """Return where the first of the signs begins, or the length of the piece if it has none."""
    starts = [piece.find(sign) for sign in signs]
    return min((start for start in starts if start >= 0), default=len(piece))

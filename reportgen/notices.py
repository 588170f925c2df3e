"""Separates what a notice tells the reader of a report from what it tells the author.

A notice is a string. The terminal, the API and `report.json` show all of it. A page shows only `for_readers`, because
the reader of a report cannot change its config or run the training again.
"""

from collections.abc import Iterable

from reportgen.wording import capitalised, sentences


class _HintedNotice(str):
    """The whole text of a notice that has a hint. It is a `str` because the API gives notices as strings.

    Joining or formatting it gives a plain string, whose hint would reach the page. So add the hint last.
    """

    for_reader: str


def with_hint(for_reader: str, hint: str) -> str:
    """Return a notice that ends in a hint for the author. Pages leave out the hint."""
    notice = _HintedNotice(sentences(for_reader, hint))
    notice.for_reader = for_reader
    return notice


def for_author(hint: str) -> str:
    """Return a notice that pages leave out altogether."""
    return with_hint("", hint)


def not_used(file_name: str, cause: str, advice: str = "") -> str:
    """Return the notice about a file that was left out. `cause` and `advice` are worded as in an `InputError`."""
    hint = f"{capitalised(advice)}." if advice else ""
    return with_hint(f"{file_name} was not used: it {cause}.", hint)


def for_readers(notices: Iterable[str]) -> tuple[str, ...]:
    """Return the notices as a page shows them: without hints, and each only once."""
    texts = [notice.for_reader if isinstance(notice, _HintedNotice) else notice for notice in notices]
    return tuple(dict.fromkeys(text for text in texts if text))

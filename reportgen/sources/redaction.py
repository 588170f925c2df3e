"""Removes hosts, users, paths and tokens from text. Everything that a report quotes from a log passes through here."""

import re

from reportgen.wording import printable

_HIDDEN = "…"
_LONGEST = 600  # Characters. Only the longest messages, such as a list of all weights, are cut.

# Each finds a name in the text around the quotation. The name is then hidden wherever it stands.
_NAMES = (
    r"[/\\](?:home\d*|[Uu]sers?|scratch|u|nfs|homes)[/\\]+([\w.-]+)",
    r"\bhost(?:name)?\s*[:=]\s*['\"]?([\w.-]+)",
    r"\*\*\* (?:JOB|STEP) \S+ ON (\S+)",
    r"^srun: error: ([\w.-]+):",
    r"^([\w.-]+):(?: \[rank\d+\]:)?   File ",
    r"^([\w.-]+):\d+:\d+ \[\d+\] ",  # NCCL's own messages.
    r"\(['\"]?([A-Za-z][\w.-]+)['\"]?, \d{2,5}\)",
)
_ORDINARY_WORDS = {"user", "users", "root", "data", "project", "model", "train", "cache", "local", "batch", "shared"}

_REVEALING = (
    r"""(?<=['"])(?:[/~]|[A-Za-z]:\\)[^'"]*(?=['"])""",  # A quoted path, which may have spaces in it.
    r"""[^\s'"(<\[{,]*(?:://|@|\\\w)[^\s'")>\]},]*""",  # An address, or a path on Windows.
    r"""(?<![\w/])(?:~|\.{1,2})?/[\w.~-][^\s'")>\]},]*""",  # An absolute path.
    r"\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?\b|\b(?:[0-9a-f]{1,4}:+){3,}[0-9a-f]{1,4}\b",  # An IP address.
    r"\b(?:[a-z0-9-]+\.)+(?:com|org|net|edu|gov|io|ai|co|cloud|local|internal|lan|cluster|uk|de|fr|cn|jp|ch|ca|eu)\b",
    r"\b[a-z][\w.-]*(?<!\.py)(?<!\.cpp)(?<!\.cu)(?<!\.cc)(?<!\.h):\d{4,5}\b",  # A host with its port.
    r"\b(?:hf_|sk-|ghp_|github_pat_)[\w-]+|\b(?=[A-Za-z]*\d)[A-Za-z0-9]{32,}\b",  # A token.
    r"(?<![\w.])(?!(?:b?float|u?int|fp|bf|tf|utf|sha|md|sm|complex|base)-?\d+\b)[a-z]+(?:-[a-z]+)*-?\d(?:-?[a-z0-9])*\d\b",
)
_AFTER_A_LABEL = re.compile(
    r"""(\b(?:host(?:name)?|node|server|user(?:name)?|entity|account|password|connect(?:ion)? to)(?: is)?:? ['"]?"""
    r"""(?!(?:of|to|for|is|has|was|not|in|at|on|and|or|the|a|with|socket|side|error|memory|must|closed|rank)\b)"""
    r"""|\w*(?:token|key|secret|password|user|host)=['"]?)[\w.-]*\w""",
    re.IGNORECASE,
)
_RELATIVE_PATH = re.compile(r"\b(?![\w.-]{1,3}/\w{1,3}\b)(?!\d+/\d+\b)[\w.-]+(?:/[\w.-]+)+/?")  # But not I/O or 3/4.


def publishable(text: str, surroundings: str = "") -> str:
    """Return a line from a log without anything that names a machine or a person.

    `surroundings` is the text around it, in which the names of hosts and users are easier to recognise.
    """
    text = " ".join(text[: 4 * _LONGEST].split())
    for name in sorted(_names_in(f"{surroundings}\n{text}"), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", _HIDDEN, text, flags=re.IGNORECASE)
    for pattern in _REVEALING:
        text = re.sub(pattern, lambda found: _harmless_part(found[0]), text)
    text = _AFTER_A_LABEL.sub(rf"\1{_HIDDEN}", text)
    if not text.startswith("KeyError"):  # Its key may be a metric such as rewards/chosen.
        text = _RELATIVE_PATH.sub(lambda found: _harmless_part(found[0]), text)
    if len(text) > _LONGEST:
        text = f"{text[:_LONGEST].rpartition(' ')[0]} {_HIDDEN}"
    return printable(text)


def _names_in(text: str) -> set[str]:
    names = {name for pattern in _NAMES for name in re.findall(pattern, text, re.MULTILINE)}
    return {name for name in names if len(name) > 2 and name.lower() not in _ORDINARY_WORDS}


def _harmless_part(revealing: str) -> str:
    """Keep the name of a checkpoint, which the reader needs, from the end of a path."""
    checkpoint = re.search(r"(?:^|[/\\])(checkpoint-\d+)[/\\.]?$", revealing)
    return checkpoint[1] if checkpoint else _HIDDEN

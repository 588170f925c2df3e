"""Cuts the names that a log supplies, such as keys and the names of runs, down to what is safe to publish.

A report may go on a public model card, so it must not name a user or a host. But a script that names its eval sets
after their files puts a path into every key, and TensorBoard names a run after its folder.
"""

import re

from reportgen.wording import shortened

_LONGEST_KEY_IN_A_NOTICE = 60

LAUNCH_FOLDER = re.compile(r"(?:[^\W\d_]{2,6}\.?| ?\d\d?[月월])\d\d_\d\d-\d\d-\d\d")
"""Matches the start of the folder that the Trainer makes for a launch's event files, such as `Jan05_12-30-00`.

Its month is in the user's language, and the host's name follows.
"""
EXPORTED = re.compile(r"run[-_](?P<run>.*?)-tag-(?P<tag>.+)")
"""Matches the name of a series that was exported from TensorBoard. The run's path has `_` in place of `/`."""

# The folders whose subfolders are named after users.
_HOMES = r"(?i:home\d*|homes|users?|scratch\d*)"
# After such a folder comes a user, and after a scheme such as `s3://` comes a host.
_ENDS_BEFORE_USER_OR_HOST = re.compile(rf"(?:^|[/\\]){_HOMES}[/\\]$|://$")

# Trainers group their keys in at most three plain parts, as in `rewards/format/mean`. Dots alone name nothing.
_KEY_GROUPS = re.compile(rf"(?:(?!{_HOMES}[/\\])[^/\\.~:][^/\\:]*[/\\]){{0,3}}|(?:\.\.?/)+")
_SET_PREFIX = re.compile(r"(?:eval|test|predict|val|train)[_/]|")
# In these patterns, `[^\W_]` is a letter or a digit. Unlike `\b`, it lets a word end at an underscore.
_DATA_FILE_SUFFIX = re.compile(
    r"\.(?:jsonl?|csv|tsv|txt|parquet|arrow|pkl|manifest|gz)(?![^\W_])",
    re.IGNORECASE,
)

# An e-mail address, or a host with three labels. Less than that is a name, such as `recall@k` or `wmt14.de`.
_DOMAINS = "com|org|net|edu|gov|io|ai|cloud|local|internal|lan|cluster|corp|example"
_COUNTRIES = "uk|de|fr|cn|jp|ch|ca|eu"
_EMAIL = rf"[a-z0-9.+-]{{1,99}}@[a-z][a-z0-9.-]{{0,99}}\.(?:{_DOMAINS}|{_COUNTRIES})"
_HOST = rf"(?:[a-z0-9-]{{1,63}}\.){{2,9}}(?:{_DOMAINS})"
_ADDRESS = re.compile(rf"(?<![^\W_])(?:{_EMAIL}|{_HOST})(?![^\W_]|\.\w)", re.IGNORECASE)


def public_key(key: str, replacement: str = "") -> str:
    """Replace the private part of a key. By default, `eval_/home/name/dev_loss` gives `eval_dev_loss`."""
    if private := private_part(key):
        key = key.replace(private, replacement, 1)
        key = re.sub("__+", "_", key)
    return _ADDRESS.sub("address", key)


def private_part(key: str) -> str:
    """Return the folders of a path, or the address, inside a logged key. Return "" if it has neither.

    For example:

        eval_/home/name/dev_loss      "/home/name/"
        eval_/home/name_loss          "/home/name"
        eval_data/dev.json_loss       "data/", because a data file shows that this is a path
        rewards/format/mean           "", because these are only groups of keys
    """
    unprefixed = _SET_PREFIX.sub("", key, count=1)
    folders, last_part = _split_path(unprefixed)

    ends_in_a_file = bool(folders) and _DATA_FILE_SUFFIX.search(last_part) is not None
    is_path = ends_in_a_file or not _KEY_GROUPS.fullmatch(folders)
    if is_path:
        if _ENDS_BEFORE_USER_OR_HOST.search(folders):
            user_or_host, _, _metric = last_part.rpartition("_")
            return folders + user_or_host
        return folders

    if address := _ADDRESS.search(unprefixed):
        return address[0]
    return ""


def public_run_name(name: str) -> str:
    """Return a run's name from a table or an export.

    Of a path, only the last folder is kept. If that could name a user or a host, the name is "run".
    """
    if launch := LAUNCH_FOLDER.search(name):
        return launch[0]
    folders, last_part = _split_path(name.rstrip("/\\"))
    # An export has `_home_name_out` for `/home/name/out`.
    is_flattened_path = re.search(rf"^_|(?<![^_]){_HOMES}_", last_part)
    if _ENDS_BEFORE_USER_OR_HOST.search(folders) or is_flattened_path:
        return "run"
    return _ADDRESS.sub("run", last_part)


def holds_home_folders(folder_name: str) -> bool:
    """Return whether the folders inside this one are named after users, as in /home or /scratch."""
    return re.fullmatch(_HOMES, folder_name) is not None


def _split_path(text: str) -> tuple[str, str]:
    """Split a text after its last slash or backslash. If it has neither, the first part is empty."""
    cut = max(text.rfind("/"), text.rfind("\\")) + 1
    return text[:cut], text[cut:]


def key_in_a_notice(key: str) -> str:
    """Return a key as a notice may quote it: without its private part, and not too long."""
    return shortened(public_key(key), _LONGEST_KEY_IN_A_NOTICE)

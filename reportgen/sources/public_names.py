"""Cuts the names that a log supplies, such as keys and the names of runs, down to what is safe to publish."""

import re

LAUNCH_FOLDER = re.compile(r"(?:[^\W\d_]{2,6}\.?| ?\d\d?[月월])\d\d_\d\d-\d\d-\d\d")
"""Matches the start of the folder that the Trainer makes for a launch's event files.

Its month is in the user's language, and the host's name follows.
"""
EXPORTED = re.compile(r"run[-_](?P<run>.*?)-tag-(?P<tag>.+)")
"""Matches the name of a series that was exported from TensorBoard. The run's path has `_` in place of `/`."""

_HOMES = r"(?i:home\d*|homes|users?|scratch\d*)"
# Trainers group their keys in at most three plain parts, as in `rewards/format/mean`. Dots alone name nothing.
_GROUPS = re.compile(rf"(?:(?!{_HOMES}[/\\])[^/\\.~:][^/\\:]*[/\\]){{0,3}}|(?:\.\.?/)+")
_DATA_FILE = re.compile(r"\.(?:jsonl?|csv|tsv|txt|parquet|arrow|pkl|manifest|gz)(?![^\W_])", re.IGNORECASE)
_SET = re.compile(r"(?:eval|test|predict|val|train)[_/]|")
# An e-mail address, or a host with three labels. Less than that is a name, such as `recall@k` or `wmt14.de`.
_DOMAINS = "com|org|net|edu|gov|io|ai|cloud|local|internal|lan|cluster|corp|example"
_COUNTRIES = "uk|de|fr|cn|jp|ch|ca|eu"
_EMAIL = rf"[a-z0-9.+-]{{1,99}}@[a-z][a-z0-9.-]{{0,99}}\.(?:{_DOMAINS}|{_COUNTRIES})"
_HOST = rf"(?:[a-z0-9-]{{1,63}}\.){{2,9}}(?:{_DOMAINS})"
_ADDRESS = re.compile(rf"(?<![^\W_])(?:{_EMAIL}|{_HOST})(?![^\W_]|\.\w)", re.IGNORECASE)
_IS_A_HOME = re.compile(rf"(?:^|[/\\]){_HOMES}[/\\]$|://$")


def holds_home_folders(folder_name: str) -> bool:
    """Return whether the folders inside this one are named after users, as in /home or /scratch."""
    return re.fullmatch(_HOMES, folder_name) is not None


def private_part(key: str) -> str:
    """Return the folders of a path, or the address, inside a logged key. Return "" if it has neither."""
    rest = _SET.sub("", key, count=1)
    folders = rest[: max(rest.rfind("/"), rest.rfind("\\")) + 1]
    last_part = rest[len(folders) :]
    ends_in_a_file = bool(folders) and _DATA_FILE.search(last_part) is not None
    if _GROUPS.fullmatch(folders) and not ends_in_a_file:
        address = _ADDRESS.search(rest)
        return address[0] if address else ""
    # What follows the folder of homes is a user, and what follows a scheme is a host.
    if _IS_A_HOME.search(folders):
        return folders + last_part.rpartition("_")[0]
    return folders


def public_key(key: str, in_its_place: str = "") -> str:
    """Return a key without its private part, so that `eval_/home/name/dev_loss` gives `eval_dev_loss`."""
    if private := private_part(key):
        key = re.sub("__+", "_", key.replace(private, in_its_place, 1))
    return _ADDRESS.sub("address", key)


def public_run_name(name: str) -> str:
    """Return a run's name from a table or an export. Of a path, only the last folder is kept."""
    if launch := LAUNCH_FOLDER.search(name):
        return launch[0]
    path = name.rstrip("/\\")
    folders = path[: max(path.rfind("/"), path.rfind("\\")) + 1]
    is_a_flattened_path = re.search(rf"^_|(?<![^_]){_HOMES}_", path[len(folders) :])
    if _IS_A_HOME.search(folders) or is_a_flattened_path:
        return "run"
    return _ADDRESS.sub("run", path[len(folders) :])

"""Finds a dataset's name on the Hub. A dataset from local files is called after their folder, which is private."""

import re
from pathlib import Path, PurePath
from typing import Any

# The start of the address of a dataset's file, as in hf://datasets/stanfordnlp/imdb@e6281661/train.parquet.
_HUB_ADDRESS = re.compile(r"hf://datasets/([\w.-]+(?:/[\w.-]+)?)@")
_COMMIT = re.compile(r"[0-9a-f]{40}")


def hub_name_of_dataset(dataset: Any) -> str | None:
    """Return a name such as `stanfordnlp/imdb`, or None if nothing proves that the dataset is from the Hub."""
    info = getattr(dataset, "info", None)
    for address in getattr(info, "download_checksums", None) or ():  # From datasets 5, this is empty by default.
        if match := _HUB_ADDRESS.match(str(address)):
            return match[1]

    names = {_name_of_cache_file(PurePath(file["filename"])) for file in getattr(dataset, "cache_files", None) or ()}
    return names.pop() if len(names) == 1 else None


def _name_of_cache_file(path: PurePath) -> str | None:
    """Read a path such as `stanfordnlp___imdb/plain_text/0.0.0/<commit>/imdb-train.arrow`.

    Only a dataset from the Hub has a commit there. The path has its name in snake case, so the real spelling comes
    from the repository that has this commit in huggingface_hub's cache.
    """
    from huggingface_hub import constants

    if len(path.parts) < 5 or not _COMMIT.fullmatch(path.parent.name):
        return None
    owner, _, name = path.parents[3].name.rpartition("___")
    # With a `cache_dir`, both libraries keep their files in the same folder.
    for cache in (constants.HF_HUB_CACHE, path.parents[4]):
        for snapshot in Path(cache).glob(f"datasets--*/snapshots/{path.parent.name}"):
            repository = snapshot.parents[1].name.removeprefix("datasets--").replace("--", "/")
            if _without_spelling(repository) == _without_spelling(f"{owner}/{name}"):
                return repository
    # The Hub ignores case. But snake case may have added an underscore.
    return f"{owner}/{name}" if owner and "_" not in name else None


def _without_spelling(name: str) -> str:
    return name.strip("/").replace("_", "").lower()

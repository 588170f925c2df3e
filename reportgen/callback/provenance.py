"""Collects, while a training runs, what a reviewer needs to repeat it.

That is the commit, the dataset, the model that it started from, and the versions of the libraries.
"""

import platform
import re
import sys
from pathlib import Path, PurePath
from typing import Any

from reportgen.callback.dataset_name import hub_name_of_dataset
from reportgen.errors import ReportgenError
from reportgen.run import Provenance
from reportgen.sources.file_names import is_checkpoint
from reportgen.sources.git import run_git
from reportgen.sources.setup.settings import public_model_name

_LIBRARIES = ("torch", "transformers", "accelerate", "datasets", "tokenizers", "peft", "trl", "deepspeed")

# The 2.4.0 of 2.4.0+cu121. What follows a + may name a private build.
_RELEASE = re.compile(r"\d[\w.]*")


def collect_provenance(model: Any, train_dataloader: Any, eval_dataset: Any) -> Provenance:
    """Return what can be told of a training from within it."""
    commit, is_dirty = _read_commit()
    train_dataset = getattr(train_dataloader, "dataset", None)
    if isinstance(eval_dataset, dict):
        eval_dataset = next(iter(eval_dataset.values()), None)
    return Provenance(
        commit=commit,
        dirty=is_dirty,
        dataset=hub_name_of_dataset(train_dataset),
        train_examples=count_examples(train_dataset),
        eval_examples=count_examples(eval_dataset),
        trainable_parameters=_count_trainable_parameters(model),
        parent=_parent_model_name(getattr(model, "name_or_path", None)),
        versions=_library_versions(),
    )


def count_examples(dataset: Any) -> int | None:
    """Return the size of a dataset, or None if that is not known."""
    try:
        return len(dataset)
    except (TypeError, NotImplementedError):  # A stream has no length.
        return None


def _read_commit() -> tuple[str | None, bool | None]:
    """Return the commit of the training's code, and whether tracked files differ from it. None means not known."""
    folder = _folder_of_code()
    try:
        commit = run_git(folder, "rev-parse", "--short=12", "HEAD")
        if not commit:
            return None, None
        changes = run_git(folder, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    except (ReportgenError, OSError):
        return None, None
    is_dirty = None if changes is None else bool(changes)
    return commit.decode().strip(), is_dirty


def _folder_of_code() -> Path:
    """Return the script's folder. For a notebook or an installed program, return the working folder."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if script is None:
        return Path()
    is_installed = "site-packages" in script or Path(script).is_relative_to(sys.prefix)
    if is_installed:
        return Path()
    return Path(script).parent


def _count_trainable_parameters(model: Any) -> int | None:
    if model is None:
        return None
    count = 0
    for tensor in model.parameters():
        if tensor.requires_grad:
            # Under ZeRO-3 a tensor is empty, and has its real size as `ds_numel`.
            count += getattr(tensor, "ds_numel", tensor.numel())
    return count or None


def _parent_model_name(name_or_path: object) -> str | None:
    """Return a model's name. A checkpoint's says nothing without that of its run, as in `stage1/checkpoint-500`."""
    path = PurePath(str(name_or_path))
    if is_checkpoint(path.name):
        run_name = public_model_name(str(path.parent))
        if run_name:
            return f"{run_name}/{path.name}"
    return public_model_name(name_or_path)


def _library_versions() -> dict[str, str]:
    """Return the version of Python, and of each library that the script has imported."""
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        version = getattr(sys.modules.get(name), "__version__", "")
        release = _RELEASE.match(str(version))
        if release:
            versions[name] = release[0]
    return versions

"""Collects, while a training runs, what a reviewer needs to repeat it."""

import platform
import re
import sys
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from reportgen.errors import ReportgenError
from reportgen.run import Provenance
from reportgen.sources.file_names import is_checkpoint
from reportgen.sources.git import run_git
from reportgen.sources.setup.settings import model_name

_LIBRARIES = ("torch", "transformers", "accelerate", "datasets", "tokenizers", "peft", "trl", "deepspeed")
_ON_THE_HUB = re.compile(r"hf://datasets/([\w.-]+(?:/[\w.-]+)?)@")
_RELEASE = re.compile(r"\d[\w.]*")  # What follows a + may name a private build.


def provenance_of(model: Any, train_dataloader: Any, eval_dataloader: Any) -> Provenance:
    """Return what can be told of a training from within it."""
    commit, is_dirty = _commit()
    dataset = getattr(train_dataloader, "dataset", None)
    versions = {name: _RELEASE.match(str(getattr(sys.modules.get(name), "__version__", ""))) for name in _LIBRARIES}
    weights = model.parameters() if model is not None else ()
    return Provenance(
        commit=commit,
        dirty=is_dirty,
        dataset=_name_on_the_hub(dataset),
        train_examples=examples_in(train_dataloader),
        eval_examples=examples_in(eval_dataloader),
        # Under ZeRO-3 a tensor is empty, and has its real size as `ds_numel`.
        trainable_parameters=sum(getattr(one, "ds_numel", one.numel()) for one in weights if one.requires_grad) or None,
        parent=_parent(getattr(model, "name_or_path", None)),
        versions={"python": platform.python_version()} | {name: found[0] for name, found in versions.items() if found},
    )


def examples_in(dataloader: Any) -> int | None:
    with suppress(TypeError, AttributeError):  # A stream has no length.
        return len(dataloader.dataset)
    return None


def _commit() -> tuple[str | None, bool | None]:
    """Return the commit of the script's repository, or in a notebook that of the working folder."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    is_installed = script is None or "site-packages" in script or Path(script).is_relative_to(sys.prefix)
    folder = Path() if is_installed else Path(str(script)).parent
    with suppress(ReportgenError, OSError):
        if commit := run_git(folder, "rev-parse", "--short=12", "HEAD"):
            changes = run_git(folder, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
            return commit.decode().strip(), None if changes is None else bool(changes)
    return None, None


def _name_on_the_hub(dataset: Any) -> str | None:
    """A dataset from local files is called after their format or their folder, so only the Hub's name counts."""
    sources = getattr(getattr(dataset, "info", None), "download_checksums", None) or ()
    return next((found[1] for source in sources if (found := _ON_THE_HUB.match(str(source)))), None)


def _parent(source: object) -> str | None:
    """Return a model's name. A checkpoint's says nothing without that of its run."""
    path = PurePath(str(source))
    if is_checkpoint(path.name) and (stage := model_name(str(path.parent))):
        return f"{stage}/{path.name}"
    return model_name(source)

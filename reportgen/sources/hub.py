"""The Hugging Face Hub as a source: the few small files of a run, never its weights."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import unquote

from reportgen.errors import InputError, ReportgenError
from reportgen.sources.source import (
    MAX_SIDE_BYTES,
    MAX_STATE_BYTES,
    STATE,
    is_checkpoint,
    is_side_file,
    newest_checkpoints,
)

if TYPE_CHECKING:
    from huggingface_hub import HfApi

_ADDRESS = re.compile(r"hf://([^/@]+/[^/@]+)(?:@(refs/pr/\d+|[^/]+))?(?:/(.*))?")


@contextmanager
def hub_client(where: str) -> Iterator["HfApi"]:
    """A client whose failures come out as one line each."""
    try:
        from huggingface_hub import HfApi, errors, utils
    except ImportError:
        raise InputError(where, "needs the `hub` extra; run `pip install huggingface_hub`") from None
    reasons: dict[type[Exception], str] = {
        errors.GatedRepoError: "is gated; accept its terms on the Hub, then run `hf auth login`",
        errors.RepositoryNotFoundError: "is no model on the Hub; check the name, or if private run `hf auth login`",
        errors.RevisionNotFoundError: "has no such revision; check the branch, tag or commit after the @",
        errors.HFValidationError: "is no valid repository name; write it as owner/model",
    }
    quiet = not utils.are_progress_bars_disabled()  # type: ignore[attr-defined]
    try:
        if quiet:
            utils.disable_progress_bars()  # type: ignore[attr-defined]
        yield HfApi()
    except ReportgenError:
        raise
    except tuple(reasons) as error:
        raise InputError(where, next(text for kind, text in reasons.items() if isinstance(error, kind))) from None
    except errors.HfHubHTTPError as error:
        raise InputError(where, _refusal(error.response.status_code)) from None
    except Exception as error:
        # Which HTTP library huggingface_hub uses, and so what it raises, changes between its releases.
        if not isinstance(error, OSError) and not type(error).__module__.startswith("http"):
            raise
        raise InputError(where, "the Hub cannot be reached; check the network and HF_HUB_OFFLINE") from None
    finally:
        if quiet:
            utils.enable_progress_bars()  # type: ignore[attr-defined]


def download(address: str) -> tuple[Path, str]:
    """Fetch into huggingface_hub's cache. Return the folder, and the name for a run that lies right in it."""
    match = _ADDRESS.fullmatch(address)
    if not match:
        raise InputError(address, "is no Hub address; write hf://owner/model[@revision][/subfolder]")
    repository, subfolder = match[1], PurePosixPath((match[3] or "").strip("/"))
    subfolder = subfolder.parent if subfolder.name == STATE else subfolder
    with hub_client(address) as hub:
        info = hub.model_info(repository, revision=match[2] and unquote(match[2]), files_metadata=True)
        sizes = {PurePosixPath(file.rfilename): file.size or 0 for file in info.siblings or []}
        wanted = _wanted({path: size for path, size in sizes.items() if path.is_relative_to(subfolder)}, address)
        fetched = [Path(str(hub.hf_hub_download(repository, str(path), revision=info.sha))) for path in wanted]
    snapshot = fetched[0].parents[len(wanted[0].parts) - 1]
    names = [repository.split("/")[1], *(part for part in subfolder.parts if not is_checkpoint(part))]
    return snapshot / subfolder, names[-1]


def _wanted(sizes: dict[PurePosixPath, int], address: str) -> list[PurePosixPath]:
    homes = {path.parent for path in sizes if path.name == STATE and ".." not in path.parts}
    if not homes:
        raise InputError(address, f"holds no {STATE}; its author has to upload one, as trainer.save_state() writes it")
    roots = {home.parent if is_checkpoint(home.name) else home for home in homes}
    folders = roots | {
        root / name for root in roots for name in newest_checkpoints(home.name for home in homes if home.parent == root)
    }
    files = sorted(path for path in sizes if path.parent in folders)
    if any(sizes[path] > MAX_STATE_BYTES for path in files if path.name == STATE):
        raise InputError(address, f"holds a state larger than the limit of {MAX_STATE_BYTES // 1024**2} MiB")
    return [path for path in files if path.name == STATE or (is_side_file(path.name) and sizes[path] <= MAX_SIDE_BYTES)]


def _refusal(status: int) -> str:
    if status in (401, 403):
        return "the Hub refused access; run `hf auth login` with a token that has the right, or use --create-pr"
    if status in (409, 412):
        return "changed on the Hub after it was read, so nothing was uploaded; run the command again"
    return f"the Hub answered with status {status}; try again later"

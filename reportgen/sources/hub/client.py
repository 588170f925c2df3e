"""Calls the Hub in such a way that every call ends, and every failure becomes a message of one line.

It also parses the addresses of runs on the Hub:

    hf://owner/model
    hf://owner/model@v1.0/sweep/run-3
    hf://models/owner/model@refs/pr/2

huggingface_hub is an optional dependency, so it is imported only inside functions.
"""

import re
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import unquote

from reportgen.errors import InputError, ReportgenError
from reportgen.wording import shortened

if TYPE_CHECKING:
    from huggingface_hub import HfApi

_PREFIX = "hf://"
_ADDRESS = re.compile(
    _PREFIX
    + r"(?:models/(?=[^/@]+/))?"  # In `hf://models/x`, which has only two parts, `models` is the owner.
    + r"(?P<repository>[^/@]+/[^/@]+)"
    + r"(?:@(?P<revision>refs/pr/\d+|[^/]+))?"
    + r"(?:/(?P<path>.*))?"
)

_RETRY_PAUSES = (1, 4, 15)  # Seconds before each further try, where the Hub names no time itself.
_MAX_PAUSE = 300  # Seconds. The Hub counts requests in windows of five minutes.
# A change may take this many times the timeout of one request. A commit is several, with a few hundred kilobytes.
_TIMEOUTS_PER_CHANGE = 6
_MAX_QUOTE_LENGTH = 400  # Characters of the Hub's own words in a message.

_Reply = TypeVar("_Reply")


class Address(NamedTuple):
    """The parts of `hf://owner/model@revision/path`."""

    repository: str
    revision: str
    path: PurePosixPath


class Unreachable(InputError):
    """No answer came from the Hub, because the network is down or switched off."""


class NoSuchRepository(InputError):
    """The repository does not exist, or is private and hidden from this user."""


def is_on_the_hub(typed: str) -> bool:
    """Return whether an input names something on the Hub, and not a local path."""
    return typed.startswith(_PREFIX)


def parse_address(typed: str) -> Address:
    """Split an address. Raise an InputError that shows the right form if it has another."""
    match = _ADDRESS.fullmatch(typed)
    if not match:
        raise InputError(typed, "is not a Hub address", f"write {_PREFIX}owner/model[@revision][/subfolder]")
    revision = unquote(match["revision"] or "main")
    path = (match["path"] or "").strip("/")
    return Address(match["repository"], revision, PurePosixPath(path))


def call_with_retry(where: str, request: Callable[["HfApi"], _Reply]) -> _Reply:
    """Make a call that has a timeout of its own, and try it again while the Hub limits requests.

    Any failure is raised as an InputError whose message starts with `where`.
    """
    with _open_hub(where) as hub:
        for default_pause in _RETRY_PAUSES:
            try:
                return request(hub)
            except Exception as error:
                response = _response_behind(error)
                if response is None or response.status_code != HTTPStatus.TOO_MANY_REQUESTS:
                    raise
                time.sleep(_seconds_to_wait(response.headers, default_pause))
        return request(hub)


def call_with_deadline(where: str, change: Callable[["HfApi"], _Reply]) -> _Reply:
    """Make a call that huggingface_hub would wait on for ever, and give up after a deadline."""

    def call_in_thread(hub: "HfApi") -> _Reply:
        outcome: Future[_Reply] = Future()

        def work() -> None:
            try:
                outcome.set_result(change(hub))
            except Exception as error:
                outcome.set_exception(error)

        # The thread is a daemon, so that it cannot block the exit if it hangs.
        threading.Thread(target=work, daemon=True).start()
        try:
            return outcome.result(_TIMEOUTS_PER_CHANGE * timeout())
        except TimeoutError:
            message = "the Hub did not answer in time; check on the Hub whether the upload succeeded"
            raise InputError(where, message) from None

    return call_with_retry(where, call_in_thread)


def timeout() -> float:
    """Return the seconds to wait for an answer. Users of huggingface_hub know it as HF_HUB_ETAG_TIMEOUT."""
    from huggingface_hub import constants

    return float(constants.HF_HUB_ETAG_TIMEOUT)


def file_sizes(info: Any, where: str) -> dict[str, int]:
    """Return the size of each file in a repository. Raise an InputError if the Hub's answer lacks the list."""
    if info.siblings is None or not info.sha:
        raise InputError(where, "the Hub's response has no list of files", "try again later")
    return {file.rfilename: file.size or 0 for file in info.siblings}


def file_hashes(info: Any) -> dict[str, str]:
    """Return the hash of each file in a repository: SHA-256 for a large file, and else Git's own."""
    hashes = {}
    for file in info.siblings or ():
        if file.lfs:
            hashes[file.rfilename] = file.lfs.sha256
        else:
            hashes[file.rfilename] = file.blob_id or ""
    return hashes


@contextmanager
def _open_hub(where: str) -> Iterator["HfApi"]:
    """Yield a client that shows no progress bars, and turn any error of the block into an InputError."""
    try:
        from huggingface_hub import HfApi, utils
    except ImportError:
        raise InputError(where, "needs the `hub` extra", "run `pip install huggingface_hub`") from None
    had_bars = not utils.are_progress_bars_disabled()  # type: ignore[attr-defined]
    if had_bars:
        utils.disable_progress_bars()  # type: ignore[attr-defined]
    try:
        yield HfApi()
    except ReportgenError:
        raise
    except Exception as error:
        raise _explain_error(_underlying_error(error), where) from None
    finally:
        if had_bars:
            utils.enable_progress_bars()  # type: ignore[attr-defined]


def _seconds_to_wait(headers: Mapping[str, str], default: int) -> int:
    """Return the wait that the Hub asks for. It states that as in `RateLimit: "api";r=0;t=55`, or in Retry-After."""
    seconds = re.search(r"\bt\s*=\s*(\d{1,9})", headers.get("RateLimit", ""))
    if not seconds:
        seconds = re.fullmatch(r"(\d{1,9})", headers.get("Retry-After", ""))
    if not seconds:
        return default
    return min(int(seconds[1]), _MAX_PAUSE)


def _response_behind(error: Exception) -> Any:
    """Return the HTTP response that caused an error, or None.

    When huggingface_hub validates a card, it parses the answer as JSON before it looks at the status. That error
    has no response, so we take it from the local variables of the function that failed.
    """
    if not _is_json_error(error):
        return getattr(_underlying_error(error), "response", None)
    for frame, _ in traceback.walk_tb(error.__traceback__):
        response = frame.f_locals.get("response")
        if hasattr(response, "status_code"):
            return response
    return None


def _is_json_error(error: Exception) -> bool:
    return "JSON" in type(error).__name__


def _underlying_error(error: Exception) -> Exception:
    """Return the Hub's own refusal. A download reports that as a file which is not in the cache."""
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    if isinstance(error, LocalEntryNotFoundError) and isinstance(error.__cause__, HfHubHTTPError):
        return error.__cause__
    return error


def _explain_error(error: Exception, where: str) -> InputError:
    """Return an error that tells the user what went wrong and what to do."""
    from huggingface_hub import errors

    # A GatedRepoError is also a RepositoryNotFoundError, so it has to come first.
    if isinstance(error, errors.GatedRepoError):
        return InputError(where, "is gated", "accept its terms on the Hub, then run `hf auth login`")
    if isinstance(error, errors.RepositoryNotFoundError):
        return NoSuchRepository(
            where, "was not found on the Hub", "check the name, or run `hf auth login` if it is private"
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(where, "has no such revision", "check the branch, tag or commit after the @")
    if isinstance(error, errors.HFValidationError):
        return InputError(where, "is not a valid repository name", "write it as owner/model")
    if isinstance(error, errors.HfHubHTTPError) and error.response is not None:
        return InputError(where, _explain_status(error.response.status_code, error.server_message))
    if str(error).startswith("Invalid metadata"):  # huggingface_hub has no class for it.
        return InputError(where, f"the Hub rejected the card: {_one_line(str(error))}")

    response = _response_behind(error)
    if response is not None and response.status_code >= HTTPStatus.BAD_REQUEST:
        return InputError(where, _explain_status(response.status_code, None))
    # Which HTTP library huggingface_hub uses, and so what it raises, changes between its releases.
    is_from_http_library = type(error).__module__.startswith(("http", "urllib"))
    is_network_error = isinstance(error, OSError) or is_from_http_library
    if is_network_error and not _is_json_error(error):
        return Unreachable(where, "the Hub cannot be reached", "check the network and HF_HUB_OFFLINE")
    return InputError(where, "the response did not come from the Hub", "check HF_ENDPOINT and any proxy or login page")


def _explain_status(status: int, server_message: str | None) -> str:
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return "the Hub refused access; run `hf auth login` with a token that has permission, or use --create-pr"
    if status in (HTTPStatus.CONFLICT, HTTPStatus.PRECONDITION_FAILED):
        return "changed on the Hub after it was read, so nothing was uploaded; run the command again"
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return "the Hub is limiting requests (status 429); try again later"
    if status < HTTPStatus.INTERNAL_SERVER_ERROR and server_message:
        return f"the Hub refused the request with status {status}: {_one_line(server_message)}"
    return f"the Hub answered with status {status}; try again later"


def _one_line(text: str) -> str:
    return shortened(" ".join(text.split()), _MAX_QUOTE_LENGTH)

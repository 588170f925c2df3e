"""Calls the Hub in such a way that every call ends, and every failure becomes a message of one line."""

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
_ADDRESS = re.compile(_PREFIX + r"(?:models/(?=[^/@]+/))?([^/@]+/[^/@]+)(?:@(refs/pr/\d+|[^/]+))?(?:/(.*))?")

Reply = TypeVar("Reply")

_RATE_LIMITED = 429
_PAUSES = (1, 4, 15)  # Seconds before each further try, where the Hub names no time itself.
_LONGEST_PAUSE = 300  # The Hub counts requests in windows of five minutes.
_TIMEOUTS_OF_AN_UPLOAD = 6  # A commit is several requests, with a few hundred kilobytes.


class Address(NamedTuple):
    repository: str
    revision: str
    path: PurePosixPath


def is_on_the_hub(typed: str) -> bool:
    """Return whether an input names something on the Hub, and not a local path."""
    return typed.startswith(_PREFIX)


def parse_address(typed: str) -> Address:
    """Split an address. Raise an InputError that shows the right form if it has another."""
    match = _ADDRESS.fullmatch(typed)
    if not match:
        raise InputError(typed, f"is no Hub address; write {_PREFIX}owner/model[@revision][/subfolder]")
    return Address(match[1], unquote(match[2] or "main"), PurePosixPath((match[3] or "").strip("/")))


class Unreachable(InputError):
    pass


class NoSuchRepository(InputError):
    pass


def call_with_retry(where: str, question: Callable[["HfApi"], Reply]) -> Reply:
    """Make a call that has a timeout of its own, and try it again while the Hub limits requests."""
    with _explained(where) as hub:
        for pause in _PAUSES:
            try:
                return question(hub)
            except Exception as error:
                response = _response_behind(error)
                if response is None or response.status_code != _RATE_LIMITED:
                    raise
                asked = _seconds_to_wait(response.headers)
                time.sleep(pause if asked is None else min(asked, _LONGEST_PAUSE))
        return question(hub)


def _response_behind(error: Exception) -> Any:
    """Return the HTTP response that caused an error, or None.

    When huggingface_hub validates a card, it parses the answer as JSON before it looks at the status. That error
    has no response, so we take it from the function that failed.
    """
    if "JSON" not in type(error).__name__:
        return getattr(_underlying(error), "response", None)
    responses = (frame.f_locals.get("response") for frame, _ in traceback.walk_tb(error.__traceback__))
    return next((response for response in responses if hasattr(response, "status_code")), None)


def _underlying(error: Exception) -> Exception:
    """Return the Hub's own refusal. A download reports that as a file which is not in the cache."""
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    if isinstance(error, LocalEntryNotFoundError) and isinstance(error.__cause__, HfHubHTTPError):
        return error.__cause__
    return error


def _seconds_to_wait(headers: Mapping[str, str]) -> int | None:
    """Return the wait that the Hub asks for. It states that as in `RateLimit: "api";r=0;t=55`, or in Retry-After."""
    found = re.search(r"\bt\s*=\s*(\d{1,9})", headers.get("RateLimit", ""))
    found = found or re.fullmatch(r"(\d{1,9})", headers.get("Retry-After", ""))
    return int(found[1]) if found else None


def call_with_deadline(where: str, change: Callable[["HfApi"], Reply]) -> Reply:
    """Make a call that huggingface_hub would wait on for ever, and give up after a deadline."""

    def within_deadline(hub: "HfApi") -> Reply:
        outcome: Future[Reply] = Future()

        def work() -> None:
            try:
                outcome.set_result(change(hub))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=work, daemon=True).start()  # A daemon, so that a hung one cannot block the exit.
        try:
            return outcome.result(_TIMEOUTS_OF_AN_UPLOAD * timeout())
        except TimeoutError:
            raise InputError(where, "the Hub did not answer in time; look whether the change has arrived") from None

    return call_with_retry(where, within_deadline)


def timeout() -> float:
    """Return the seconds to wait for an answer. Users of huggingface_hub know it as HF_HUB_ETAG_TIMEOUT."""
    from huggingface_hub import constants

    return float(constants.HF_HUB_ETAG_TIMEOUT)


def file_sizes(info: Any, where: str) -> dict[str, int]:
    """Return the size of each file in a repository. Raise an InputError if the Hub's answer lacks the list."""
    if info.siblings is None or not info.sha:
        raise InputError(where, "the Hub's answer does not list its files; try again later")
    return {file.rfilename: file.size or 0 for file in info.siblings}


def file_hashes(info: Any) -> dict[str, str]:
    """Return the hash of each file in a repository: SHA-256 for a large file, and else Git's own."""
    return {file.rfilename: file.lfs.sha256 if file.lfs else file.blob_id or "" for file in info.siblings or ()}


@contextmanager
def _explained(where: str) -> Iterator["HfApi"]:
    try:
        from huggingface_hub import HfApi, utils
    except ImportError:
        raise InputError(where, "needs the `hub` extra; run `pip install huggingface_hub`") from None
    had_bars = not utils.are_progress_bars_disabled()  # type: ignore[attr-defined]
    if had_bars:
        utils.disable_progress_bars()  # type: ignore[attr-defined]
    try:
        yield HfApi()
    except ReportgenError:
        raise
    except Exception as error:
        raise _in_words(_underlying(error), where) from None
    finally:
        if had_bars:
            utils.enable_progress_bars()  # type: ignore[attr-defined]


def _in_words(error: Exception, where: str) -> InputError:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return InputError(where, "is gated; accept its terms on the Hub, then run `hf auth login`")
    if isinstance(error, errors.RepositoryNotFoundError):
        return NoSuchRepository(where, "is no model on the Hub; check the name, or if private run `hf auth login`")
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(where, "has no such revision; check the branch, tag or commit after the @")
    if isinstance(error, errors.HFValidationError):
        return InputError(where, "is no valid repository name; write it as owner/model")
    if isinstance(error, errors.HfHubHTTPError) and error.response is not None:
        return InputError(where, _refusal(error.response.status_code, error.server_message))
    if str(error).startswith("Invalid metadata"):  # huggingface_hub has no class for it.
        return InputError(where, f"the Hub refuses the card: {_one_line(str(error))}")
    if (response := _response_behind(error)) is not None and response.status_code >= HTTPStatus.BAD_REQUEST:
        return InputError(where, _refusal(response.status_code, None))
    # Which HTTP library huggingface_hub uses, and so what it raises, changes between its releases.
    is_network = isinstance(error, OSError) or type(error).__module__.startswith(("http", "urllib"))
    if is_network and "JSON" not in type(error).__name__:
        return Unreachable(where, "the Hub cannot be reached; check the network and HF_HUB_OFFLINE")
    return InputError(where, "the answer is not the Hub's; check HF_ENDPOINT, and any proxy or login page in between")


def _refusal(status: int, reason: str | None) -> str:
    if status in (401, 403):
        return "the Hub refused access; run `hf auth login` with a token that has the right, or use --create-pr"
    if status in (409, 412):
        return "changed on the Hub after it was read, so nothing was uploaded; run the command again"
    if status == _RATE_LIMITED:
        return "the Hub is limiting requests (status 429); try again later"
    if status < 500 and reason:
        return f"the Hub refused it with status {status}: {_one_line(reason)}"
    return f"the Hub answered with status {status}; try again later"


def _one_line(text: str) -> str:
    return shortened(" ".join(text.split()), 400)

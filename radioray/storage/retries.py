"""Waiting for a store that is busy or does not answer."""

import errno
import logging
from collections.abc import Callable, Iterator
from typing import TypeVar

import tenacity

from radioray.errors import InputError
from radioray.storage.credentials import redact

Result = TypeVar("Result")

# Long enough for a server to restart or fail over. After that the sweep stops, and can be resumed.
PATIENCE_S = 120.0
# A store that has not answered yet is more likely misspelt than restarting.
FIRST_PATIENCE_S = 15.0
# Pauses are drawn at random up to a growing limit, so that a thousand workers don't all come back at once.
PAUSES = tenacity.wait_random_exponential(multiplier=0.25, max=4)

# The connection errors of Python, botocore and aiohttp, by name, since a local run imports neither library.
_OUTAGES = {
    *("ConnectionError", "TimeoutError", "HTTPClientError", "ClientConnectionError"),
    *("ClientPayloadError", "IncompleteReadError", "FSTimeoutError"),
}
# What s3fs makes of "service unavailable", "slow down" and "internal error".
_BUSY_ERRNOS = {errno.EBUSY, getattr(errno, "EREMOTEIO", errno.EIO)}
# Request timeout, too many requests, and the server's own faults; but not "not implemented".
_BUSY_STATUSES = {408, 429, 500, *range(502, 600)}

logger = logging.getLogger(__name__)


class StoreError(InputError):
    """A store is full, forbidden or silent. That is no one input's fault, so the whole job stops."""


def with_retries(action: Callable[[], Result], url: str, patience_s: float = PATIENCE_S) -> Result:
    """Do something that can safely be repeated, trying again while the store of `url` is busy or silent."""
    try:
        return action()
    except Exception as error:
        if not is_outage(error):
            raise
        logger.debug("%s", redact(f"{url}: trying again, after {error!r}"))
    # The patience runs from the first failure, however long the action had worked until then.
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_outage), wait=PAUSES, stop=tenacity.stop_after_delay(patience_s)
    )
    try:
        return retrying(action)
    except tenacity.RetryError as error:
        raise StoreError(
            redact(f"{url}: the store does not answer ({error.last_attempt.exception()})")
        ) from None


def is_outage(error: BaseException) -> bool:
    """Tell whether an error, or one that led to it, is a store failing to answer, which waiting may cure."""
    chain = list(_chain(error))
    if any(isinstance(each, StoreError) for each in chain):
        return False
    kinds = {kind.__name__ for each in chain for kind in type(each).__mro__}
    is_busy = any(getattr(each, "errno", None) in _BUSY_ERRNOS for each in chain)
    return is_busy or bool(kinds & _OUTAGES) or http_status(error) in _BUSY_STATUSES


def http_status(error: BaseException) -> int | None:
    """Find the HTTP status behind an error, as aiohttp, gcsfs and botocore each record it."""
    for each in _chain(error):
        response = getattr(each, "response", None)
        of_s3 = (
            response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None
        )
        status = of_s3 or getattr(each, "status", None) or getattr(each, "code", None)
        if isinstance(status, int) and 400 <= status < 600:
            return status
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__

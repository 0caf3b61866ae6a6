"""Waiting out throttling and short outages of storage."""

import random
import re
import time
from collections.abc import Callable
from typing import TypeVar

from raytune_xgb.errors import Error

T = TypeVar("T")

PATIENCE = 300.0  # seconds
BRIEF_PATIENCE = 2.0  # where the likelier cause is a wrong address or credential
FIRST_PAUSE = 0.2
_LONGEST_PAUSE = 20.0

# Arrow and deltalake raise one type for every failure, so only the text tells them apart.
_STATUS = r"(HTTP( status)?|status( code)?:?|Azure Error: \[\w*\]) "
_THROTTLED = re.compile(
    rf"{_STATUS}429|SLOW_DOWN|\bSlowDown\b|THROTTLING|\bServerBusy\b|RESOURCE_EXHAUSTED"
)
_UNREACHABLE = re.compile(
    r"NETWORK_CONNECTION|Fail to get a new connection|[Ee]rror (while )?sending request"
    r"|CURL error|libcurl|PerformWork\(\)|Connection (refused|reset|closed|was closed)|timed out"
    r"|Broken pipe|Transport endpoint is not connected|request or response body error"
    r"|Error while (reading|polling)"
)
_FAILING = re.compile(
    rf"{_STATUS}(408|50[0234])|UNAVAILABLE|INTERNAL_FAILURE|REQUEST_TIMEOUT|DEADLINE_EXCEEDED"
    r"|Status\(INTERNAL|Input/output error|Resource temporarily unavailable|Stale file handle"
)
_EXPIRED = re.compile(r"ExpiredToken|TokenRefreshRequired|token (has|is) expired")


def retried(action: Callable[[], T], what: str, is_first_contact: bool = False) -> T:
    """Return `action()`, trying again for minutes while it fails in a way that may pass.

    `what` follows "Cannot" in the `Error` that ends the wait, as in "read s3://lake/a". Any other
    failure is raised unchanged, an `Error` too, so calls can be nested. On `is_first_contact`, a
    server that cannot be reached is given only seconds, since its address may be mistyped.
    """
    # The wait starts with the first failure, which may follow minutes of good work.
    began, pause = time.monotonic() if is_first_contact else None, FIRST_PAUSE
    while True:
        try:
            return action()
        except Exception as error:
            if not (diagnosis := _diagnose(error, is_first_contact)):
                raise
            cause = " ".join(re.sub(r"\?\S*=\S*", "?...", str(error)).split())  # URLs are signed
        patience, advice = diagnosis
        began = began or time.monotonic()
        if (waited := time.monotonic() - began) >= patience:
            raise Error(
                f"Cannot {what}, after trying for {waited:.0f} s: {cause[:400].rstrip('.')}. "
                f"{advice}, then run the same job again: it goes on from its records."
            )
        time.sleep(min(pause * random.uniform(0.5, 1.5), patience - waited))
        pause = min(2 * pause, _LONGEST_PAUSE)


def _diagnose(error: Exception, is_first_contact: bool) -> tuple[float, str] | None:
    """Return how many seconds a failure deserves and what to do after them, if it may pass."""
    if isinstance(error, Error | FileNotFoundError):
        return None
    text = str(error)
    if _EXPIRED.search(text):  # a client that can renew its token does so on the next try
        return BRIEF_PATIENCE, "The credentials have expired. Renew them"
    if _THROTTLED.search(text):
        return PATIENCE, "The server is limiting requests. Raise its limit or wait for less traffic"
    if isinstance(error, ConnectionError | TimeoutError) or _UNREACHABLE.search(text):
        if is_first_contact:
            return BRIEF_PATIENCE, "Check the address, which for a bucket `storage_options` can set"
        return PATIENCE, "Check that the server is up and that every node can reach it"
    if _FAILING.search(text):
        return PATIENCE, "The server is failing. Wait until it recovers"
    return None

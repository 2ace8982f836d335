"""Retrying a request after a transient failure. The meter records every attempt and wait."""

import logging
import random
import time

from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.provider import OVERLOADED, ProviderError, Reply, Request
from bonsai_eval.models.limiter import LONGEST_WAIT_SECONDS, is_throttling
from bonsai_eval.models.meter import Meter

RETRIES = 3
FIRST_WAIT_SECONDS = 0.5
THROTTLED_RETRIES = 20
OVERLOAD_SECONDS = 30
_LONGEST_OVERLOAD_WAIT = 5.0

_log = logging.getLogger(__name__)


def ask(meter: Meter, request: Request, cancel: CancelToken) -> Reply:
    wait, retries = 0.0, 0
    while True:
        asked_at = meter.clock.now()
        try:
            return wait_out_throttling(meter, request, cancel, round(1000 * wait))
        except ProviderError as error:
            if error.kind == "cancelled":
                raise Cancelled from error
            if error.kind != "transient":
                raise
            wait = 0 if error.waited_out else _wait_before_retry(error, retries)
            retries += not error.waited_out
            if wait:
                _log.warning("%s; retry %d of %d in %.1f s", error, retries, RETRIES, wait)
                cancel.wait(wait)
                cancel.check()
            meter.clock.discount(meter.clock.now() - asked_at)  # The provider lost this time, not the agent.


def wait_out_throttling(meter: Meter, request: Request, cancel: CancelToken, waited_ms: int = 0) -> Reply:
    """Send again, without using up a retry, after a 429 or a short overload.

    A 429 is waited out as long as the provider answers others. In a replay, the recording says which were.
    """
    limiter, pause, paused = meter.run_budget.limiter, FIRST_WAIT_SECONDS, 0.0
    for _ in range(THROTTLED_RETRIES):
        asked_at = time.monotonic()
        try:
            return meter.attempt(request, cancel, waited_ms)
        except ProviderError as error:
            waited_ms = 0
            if _is_overload(error, request) and paused < OVERLOAD_SECONDS:
                error.waited_out, wait = True, pause * random.uniform(0.75, 1)
                _log.warning("%s; sending it again in %.1f s", error, wait)
                meter.clock.discount(time.monotonic() - asked_at)
                with meter.clock.stopped():
                    cancel.wait(wait)
                if cancel.cancelled:
                    raise ProviderError("cancelled", "cancelled") from None
                waited_ms, paused = round(1000 * wait), paused + time.monotonic() - asked_at
                pause = min(2 * pause, _LONGEST_OVERLOAD_WAIT)
            elif limiter:
                error.waited_out = is_throttling(error) and limiter.is_serving(asked_at)
            if not error.waited_out:
                raise
    return meter.attempt(request, cancel)


def _is_overload(error: ProviderError, request: Request) -> bool:
    """An overload that names no wait. One inside a stream has reached an outside agent already."""
    is_untold = request.wire is None or error.body is not None
    return (
        error.kind == "transient" and error.status in OVERLOADED and error.retry_after is None and is_untold
    )


def _wait_before_retry(error: ProviderError, retries: int) -> float:
    if retries == RETRIES:
        raise ProviderError(f"{error} (gave up after {RETRIES + 1} attempts)", "transient")
    if error.retry_after is None:
        return FIRST_WAIT_SECONDS * 2.0**retries * random.uniform(0.75, 1)
    if error.retry_after > LONGEST_WAIT_SECONDS:
        raise ProviderError(
            f"{error} (not retried: it asks for a wait of {error.retry_after:g} s)", "transient"
        )
    return error.retry_after

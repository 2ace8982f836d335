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
_LONGEST_PAUSE_SECONDS = 8.0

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
    limiter, pause = meter.run_budget.limiter, FIRST_WAIT_SECONDS
    for _ in range(THROTTLED_RETRIES):
        asked_at = time.monotonic()
        try:
            return meter.attempt(request, cancel, waited_ms)
        except ProviderError as error:
            if limiter and is_throttling(error):
                error.waited_out = limiter.is_serving(asked_at)
            if not error.waited_out:
                raise
            waited_ms = 0
            if error.status in OVERLOADED and error.retry_after is None:
                wait, pause = pause * random.uniform(0.75, 1), min(2 * pause, _LONGEST_PAUSE_SECONDS)
                _log.warning("%s; sending it again in %.1f s", error, wait)
                with meter.clock.stopped():
                    cancel.wait(wait)
                if cancel.cancelled:
                    raise ProviderError("cancelled", "cancelled") from None
                waited_ms = round(1000 * wait)
    return meter.attempt(request, cancel)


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

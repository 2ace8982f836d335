"""Retrying a request after a transient failure. The meter records every attempt and wait."""

import logging
import random
import time

from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.provider import ProviderError, Reply, Request
from bonsai_eval.models.limiter import LONGEST_WAIT_SECONDS, is_throttling
from bonsai_eval.models.meter import Meter

RETRIES = 3
FIRST_WAIT_SECONDS = 0.5
THROTTLED_RETRIES = 20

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
            wait = _wait_before_retry(error, retries)
            retries += 1
            if wait:
                _log.warning("%s; retry %d of %d in %.1f s", error, retries, RETRIES, wait)
                cancel.wait(wait)
                cancel.check()
            meter.clock.discount(meter.clock.now() - asked_at)  # The provider lost this time, not the agent.


def wait_out_throttling(meter: Meter, request: Request, cancel: CancelToken, waited_ms: int = 0) -> Reply:
    """Queue again after a 429, without using up a retry, as long as the provider answers others."""
    limiter = meter.run_budget.limiter
    for _ in range(THROTTLED_RETRIES):
        asked_at = time.monotonic()
        try:
            return meter.attempt(request, cancel, waited_ms)
        except ProviderError as error:
            if limiter:  # A replay has no limiter, and `waited_out` comes from the recording.
                error.waited_out = is_throttling(error) and limiter.is_serving(asked_at)
            if not error.waited_out:
                raise
        waited_ms = 0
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

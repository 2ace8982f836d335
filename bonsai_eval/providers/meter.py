"""Counting a trial's requests and tokens at the provider's boundary, and stopping it at its budgets."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from bonsai_eval.core.budgets import Budgets, Violation
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.events import Attempt, AttemptStatus, Event
from bonsai_eval.core.provider import Provider, ProviderError, Reply, Request
from bonsai_eval.core.text import well_formed
from bonsai_eval.core.usage import NO_TOKENS
from bonsai_eval.providers.clock import TrialClock
from bonsai_eval.providers.limiter import Limiter, is_throttling
from bonsai_eval.providers.purse import Purse

DEFAULT_TURN_CAP = 375
_MOST_THROTTLED_IN_A_ROW = 100  # No budget would stop an agent that retries them for ever.


class BudgetSpent(Exception):
    def __init__(self, violation: Violation) -> None:
        super().__init__(str(violation))
        self.violation = violation


@dataclass
class Meter:
    """Safe to call from several threads, as an outside agent's requests do."""

    provider: Provider
    budgets: Budgets
    record: Callable[[Event], None]
    purse: Purse
    on_attempt: Callable[[int], None] = lambda number: None
    clock: TrialClock = field(default_factory=TrialClock)

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._turns = self._attempts = self._throttled_in_a_row = 0
        self._open_turns: dict[object, int] = {}  # Of the requests that would be retries if they came again.
        self._used: Counter[str] = Counter()
        self._spent: Violation | None = None

    def attempt(self, request: Request, cancel: CancelToken, waited_ms: int = 0) -> Reply:
        outcome = (
            self._paced(limiter, request, cancel, waited_ms)
            if (limiter := self.purse.limiter)
            else self._send(request, cancel, waited_ms)
        )
        if isinstance(outcome, ProviderError):
            raise outcome
        return outcome

    def check(self) -> None:
        """Raise if a reply has taken the trial past a token or cost limit."""
        if self._spent:
            raise BudgetSpent(self._spent)

    def _paced(
        self, limiter: Limiter, request: Request, cancel: CancelToken, waited_ms: int
    ) -> Reply | ProviderError:
        """Budgets are checked after the wait, so that only requests in flight can overshoot them."""
        self.check()
        self.purse.check()
        asked_at = time.monotonic()
        with self.clock.stopped():
            sent_at = limiter.enter(cancel)
        waited_ms += int(1000 * (time.monotonic() - asked_at))
        if sent_at is None:
            return ProviderError("cancelled", "cancelled")
        outcome = None
        try:
            outcome = self._send(request, cancel, waited_ms)
            return outcome
        finally:
            limiter.leave(sent_at, outcome)

    def _send(self, request: Request, cancel: CancelToken, waited_ms: int) -> Reply | ProviderError:
        identity = _identity(request)
        with self._lock:
            turn, number = self._admit(request, identity, waited_ms), self._attempts
        self.on_attempt(number)
        started = time.monotonic()
        outcome: Reply | ProviderError
        try:
            outcome = self.provider.complete(request, cancel)
        except ProviderError as error:
            outcome = error
        attempt = Attempt(
            request.lane,
            turn,
            _status(request, outcome),
            outcome.usage,
            outcome.cost_micros,
            finish_reason=outcome.finish if isinstance(outcome, Reply) else None,
            error=None if isinstance(outcome, Reply) else well_formed(str(outcome)),
            waited_ms=waited_ms,
            duration_ms=round(1000 * (time.monotonic() - started)),
            throttled=isinstance(outcome, ProviderError) and is_throttling(outcome),
        )
        with self._lock:
            self._count(attempt)
            if request.wire is None:
                self._open_turns = {identity: turn}
            elif attempt.status in ("rejected", "failed", "interrupted"):
                # Only then: an agent that repeats an answered request takes another turn.
                self._open_turns[identity] = turn
        return outcome

    def _admit(self, request: Request, identity: object, waited_ms: int) -> int:
        self.check()
        self.purse.check()
        if self._throttled_in_a_row >= _MOST_THROTTLED_IN_A_ROW:
            raise Fault(f"the provider answered {_MOST_THROTTLED_IN_A_ROW} requests in a row with a 429")
        turn = self._open_turns.pop(identity, None)
        if turn is None:
            cap = self.budgets.max_logical_turns
            cap = DEFAULT_TURN_CAP if cap is None else cap
            if self._turns >= cap:
                raise BudgetSpent(Violation("max_logical_turns", cap, self._turns + 1))
            turn = self._turns = self._turns + 1
        self._attempts += 1
        limit = self.budgets.max_provider_attempts
        if limit is not None and self._attempts > limit:
            self.record(Attempt(request.lane, turn, "refused", NO_TOKENS, waited_ms=waited_ms))
            raise BudgetSpent(Violation("max_provider_attempts", limit, self._attempts))
        return turn

    def _count(self, attempt: Attempt) -> None:
        self.record(attempt)
        self._throttled_in_a_row = self._throttled_in_a_row + 1 if attempt.throttled else 0
        if attempt.throttled:
            self._attempts -= 1
            self.clock.discount(attempt.duration_ms / 1000)
        if attempt.usage == NO_TOKENS:
            return
        self.purse.charge(attempt.cost_micros, attempt.status)
        if (usage := attempt.usage) is None:
            return
        used = self._used
        used["max_prompt_tokens"] += usage.prompt_tokens
        used["max_completion_tokens"] += usage.completion_tokens
        used["max_uncached_prompt_tokens"] += usage.prompt_tokens - (usage.cache_read_tokens or 0)
        used["max_completion_tokens_per_turn"] = usage.completion_tokens
        used["max_cost_micros"] += attempt.cost_micros or 0
        for budget, actual in used.items():
            limit = getattr(self.budgets, budget)
            if limit is not None and actual > limit:
                self._spent = self._spent or Violation(budget, limit, actual)


def _identity(request: Request) -> object:
    """What stays the same when a request is retried."""
    if request.wire:
        return request.lane, hash(tuple(request.messages))
    return request.lane, request.revision, len(request.messages)


def _status(request: Request, outcome: Reply | ProviderError) -> AttemptStatus:
    if isinstance(outcome, Reply):
        return "completed"
    if outcome.kind == "cancelled":
        return "interrupted"
    if request.wire and outcome.kind in ("malformed", "context_full"):
        return "malformed"
    return "rejected" if outcome.usage == NO_TOKENS else "failed"

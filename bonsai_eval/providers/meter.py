"""Counting a trial's requests and tokens at the provider's boundary, and stopping it at its budgets."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from bonsai_eval.core.budgets import Budgets, Violation
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.events import Attempt, AttemptStatus, Event
from bonsai_eval.core.provider import Provider, ProviderError, Reply, Request
from bonsai_eval.core.text import well_formed
from bonsai_eval.core.usage import NO_TOKENS
from bonsai_eval.providers.purse import Purse

DEFAULT_TURN_CAP = 375


class BudgetSpent(Exception):
    def __init__(self, violation: Violation) -> None:
        super().__init__(str(violation))
        self.violation = violation


@dataclass
class Meter:
    provider: Provider
    budgets: Budgets
    record: Callable[[Event], None]
    purse: Purse
    on_attempt: Callable[[int], None] = lambda number: None

    def __post_init__(self) -> None:
        self._turns = self._attempts = 0
        self._last_request: object = None
        self._used: Counter[str] = Counter()
        self._spent: Violation | None = None

    def attempt(self, request: Request, cancel: CancelToken, waited_ms: int = 0) -> Reply:
        turn = self._admit(request, waited_ms)
        self.on_attempt(self._attempts)
        started = time.monotonic()
        outcome: Reply | ProviderError
        try:
            outcome = self.provider.complete(request, cancel)
        except ProviderError as error:
            outcome = error
        self._count(
            Attempt(
                request.lane,
                turn,
                _status(outcome),
                outcome.usage,
                outcome.cost_micros,
                finish_reason=outcome.finish if isinstance(outcome, Reply) else None,
                error=None if isinstance(outcome, Reply) else well_formed(str(outcome)),
                waited_ms=waited_ms,
                duration_ms=round(1000 * (time.monotonic() - started)),
            )
        )
        if isinstance(outcome, ProviderError):
            raise outcome
        return outcome

    def check(self) -> None:
        """Raise if a reply has taken the trial past a token or cost limit."""
        if self._spent:
            raise BudgetSpent(self._spent)

    def _admit(self, request: Request, waited_ms: int) -> int:
        self.check()
        self.purse.check()
        identity = (request.lane, request.revision, len(request.messages))
        if identity != self._last_request:
            cap = self.budgets.max_logical_turns
            cap = DEFAULT_TURN_CAP if cap is None else cap
            if self._turns >= cap:
                raise BudgetSpent(Violation("max_logical_turns", cap, self._turns + 1))
            self._turns += 1
            self._last_request = identity
        self._attempts += 1
        limit = self.budgets.max_provider_attempts
        if limit is not None and self._attempts > limit:
            self.record(Attempt(request.lane, self._turns, "refused", NO_TOKENS, waited_ms=waited_ms))
            raise BudgetSpent(Violation("max_provider_attempts", limit, self._attempts))
        return self._turns

    def _count(self, attempt: Attempt) -> None:
        self.record(attempt)
        if attempt.usage == NO_TOKENS:
            return
        self.purse.charge(attempt.cost_micros, answered=attempt.status == "completed")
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


def _status(outcome: Reply | ProviderError) -> AttemptStatus:
    if isinstance(outcome, Reply):
        return "completed"
    if outcome.kind == "cancelled":
        return "interrupted"
    return "rejected" if outcome.usage == NO_TOKENS else "failed"

"""Metering model requests and enforcing budgets.

`Meter` counts one trial's requests and tokens at the provider's boundary, and stops it at its budgets.
`RunBudget` does the same for the cost of a whole run. `TrialClock` times a trial.
"""

import copy
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

from bonsai_eval.core.budgets import Budgets, Violation
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.events import Attempt, AttemptStatus, Event
from bonsai_eval.core.messages import NO_TOKENS
from bonsai_eval.core.provider import OVERLOADED, Lane, Provider, ProviderError, Reply, Request
from bonsai_eval.core.text import dollars, well_formed
from bonsai_eval.models.limiter import Limiter, is_throttling

DEFAULT_TURN_CAP = 375
_MOST_BROKEN = 10  # Requests that may break off, before any has a known cost, until a capped run stops.
OVERLOAD_SECONDS = 60  # How long a trial waits for an overloaded provider.
_MOST_SET_UP_ERRORS = 3  # In a row, such as a wrong key, until the run stops.
_MOST_THROTTLED_IN_A_ROW = 100  # A limit on 429s, since no budget counts them.


class TrialClock:
    """A trial's elapsed time, without its waits for the rate limiter and for retries.

    Those waits depend on the other trials, so counting them would let `--jobs` decide a verdict.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held = 0
        self._stopped_at = self._lost = 0.0

    def now(self) -> float:
        """Equal to `time.monotonic()` until it is first stopped."""
        with self._lock:
            return (self._stopped_at if self._held else time.monotonic()) - self._lost

    @property
    def lost_seconds(self) -> float:
        with self._lock:
            return self._lost + (time.monotonic() - self._stopped_at if self._held else 0)

    def discount(self, seconds: float) -> None:
        with self._lock:
            self._lost += seconds

    @contextmanager
    def stopped(self) -> Iterator[None]:
        with self._lock:
            if not self._held:
                self._stopped_at = time.monotonic()
            self._held += 1
        try:
            yield
        finally:
            with self._lock:
                self._held -= 1
                if not self._held:
                    self._lost += time.monotonic() - self._stopped_at


@dataclass
class Spending:
    """What a run has spent against `--max-cost`.

    It is plain data with no lock, so that a cluster can keep one for all of its workers.
    """

    cap_micros: int | None = None
    known_micros: int = 0
    unknown: int = 0  # Requests of unknown cost. Each is assumed to cost as much as the dearest.
    broken: int = 0  # Those of them that bonsai did not cancel itself.
    dearest: int | None = None
    unenforceable_because: str | None = None  # Why the cap cannot be enforced.

    def add(self, micros: int | None, status: AttemptStatus) -> None:
        if micros is not None:
            self.known_micros += micros
            self.dearest = max(self.dearest or 0, micros)
            return
        self.unknown += 1
        self.broken += status != "interrupted"
        if status == "completed":
            self.unenforceable_because = "the provider reported no usage"
        elif self.dearest is None and self.broken == _MOST_BROKEN:
            self.unenforceable_because = (
                f"{_MOST_BROKEN} requests broke off without usage, and none has had a cost"
            )

    @property
    def closed_because(self) -> str | None:
        """Why no more requests may be sent, or None if they may."""
        if self.cap_micros is None:
            return None
        if self.unenforceable_because:
            return f"--max-cost cannot be enforced, because {self.unenforceable_because}"
        assumed = self.unknown * (self.dearest or 0)
        if self.known_micros + assumed < self.cap_micros:
            return None
        reached = f"--max-cost {dollars(self.cap_micros)} was reached: {dollars(self.known_micros)} spent"
        return (
            f"{reached}, and {dollars(assumed)} assumed for requests that broke off" if assumed else reached
        )


class RunBudget:
    """Enforces `--max-cost` across all trials of a run, including what it spent before a resume.

    It also stops a run whose key, account or model the provider keeps refusing.
    """

    def __init__(
        self, cap_micros: int | None = None, spent_micros: int = 0, limiter: Limiter | None = None
    ) -> None:
        self.limiter = limiter
        self.spending = Spending(cap_micros, spent_micros)
        self._lock = threading.Lock()
        self._unsaved: list[int | None] = []
        self._limiters: dict[str, Limiter] = {}  # By provider.
        self._rates: dict[str, int | None] = {}
        self._set_up_errors: Counter[Lane] = Counter()  # By lane, since a judge may have another model.
        self._refusals: list[str] = []  # Why the provider cannot be used. Every share has this same list.
        self.variant = 0  # Which of the `shares` this is.

    def shares(self, count: int) -> list[Self]:
        """A budget for each of an experiment's runs. They have one cap and pace, and close together."""
        shares = [copy.copy(self) for _ in range(count)]
        for variant, share in enumerate(shares):
            share.variant, share._unsaved, share._set_up_errors = variant, [], Counter()
        return shares

    def pace(self, provider: str, requests_per_minute: int | None) -> None:
        """Set the agent's rate limiter. An earlier suite's is reused if it has the same rate."""
        if self._rates.get(provider) != requests_per_minute:
            self._limiters.pop(provider, None)
        self._rates[provider] = requests_per_minute
        self.limiter = self._limiter_for(provider)

    def _limiter_for(self, provider: str) -> Limiter:
        with self._lock:
            if provider not in self._limiters:
                self._limiters[provider] = self._new_limiter(provider, self._rates.get(provider))
            return self._limiters[provider]

    def _new_limiter(self, provider: str, requests_per_minute: int | None) -> Limiter:
        return Limiter(requests_per_minute)

    def for_provider(self, provider: str) -> "RunBudget":
        """This budget with another provider's rate limiter, for a judge on a different provider."""
        return _SharedBudget(self, self._limiter_for(provider))

    def charge(self, micros: int | None, status: AttemptStatus) -> None:
        with self._lock:
            self.spending.add(micros, status)
            self._unsaved.append(micros)

    def note(self, lane: Lane, outcome: Reply | ProviderError) -> None:
        with self._lock:
            if isinstance(outcome, Reply):
                self._set_up_errors[lane] = 0
            elif outcome.of_set_up:
                self._set_up_errors[lane] += 1
                if self._set_up_errors[lane] == _MOST_SET_UP_ERRORS:
                    self._refusals.append(f"{_MOST_SET_UP_ERRORS} requests in a row were refused: {outcome}")

    def take_unsaved(self) -> list[int | None]:
        with self._lock:
            charges, self._unsaved = self._unsaved, []
        return charges

    @property
    def closed_because(self) -> str | None:
        return self._refusals[0] if self._refusals else self.spending.closed_because

    def check(self) -> None:
        if reason := self.closed_because:
            raise Fault(reason)


class _SharedBudget(RunBudget):
    """Charges another budget, but has a rate limiter of its own."""

    def __init__(self, whole: RunBudget, limiter: Limiter) -> None:
        super().__init__(limiter=limiter)
        self._whole = whole

    def charge(self, micros: int | None, status: AttemptStatus) -> None:
        self._whole.charge(micros, status)

    def note(self, lane: Lane, outcome: Reply | ProviderError) -> None:
        self._whole.note(lane, outcome)

    @property
    def closed_because(self) -> str | None:
        return self._whole.closed_because


class BudgetSpent(Exception):
    def __init__(self, violation: Violation) -> None:
        super().__init__(str(violation))
        self.violation = violation


@dataclass
class Meter:
    """Records each of a trial's model requests, and enforces its budgets. Safe for several threads."""

    provider: Provider
    budgets: Budgets
    record: Callable[[Event], None]
    run_budget: RunBudget
    on_attempt: Callable[[int], None] = lambda number: None
    clock: TrialClock = field(default_factory=TrialClock)

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._turns = self._attempts = self._throttled_in_a_row = 0
        self._overloaded_since: float | None = None
        self._open_turns: dict[object, int] = {}  # The turn of each request that may yet be retried.
        self._used: Counter[str] = Counter()
        self._spent: Violation | None = None

    def attempt(self, request: Request, cancel: CancelToken, waited_ms: int = 0) -> Reply:
        outcome = (
            self._paced(limiter, request, cancel, waited_ms)
            if (limiter := self.run_budget.limiter)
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
        self.run_budget.check()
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
            # An agent may well do without its other models.
            if outcome and not (request.wire and request.wire.model):
                self.run_budget.note(request.lane, outcome)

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
            error.waited_out |= self._bears_with(error, request)
        else:
            self._overloaded_since = None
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
            throttled=isinstance(outcome, ProviderError) and (outcome.waited_out or is_throttling(outcome)),
            model=request.wire.model if request.wire else None,
            asked_as=request.wire.asked_as if request.wire else None,
        )
        with self._lock:
            self._count(attempt)
            if request.wire is None:
                self._open_turns = {identity: turn}
            elif attempt.status in ("rejected", "failed", "interrupted"):
                # Only a failed request can be retried. Repeating an answered one is another turn.
                self._open_turns[identity] = turn
        return outcome

    def _bears_with(self, error: ProviderError, request: Request) -> bool:
        """Whether this is an overload that names no wait, and has not yet lasted too long."""
        if error.kind != "transient" or error.status not in OVERLOADED or error.retry_after is not None:
            return False
        if request.wire and error.body is None:  # It came in a stream, so the agent has seen it.
            return False
        since = self._overloaded_since = self._overloaded_since or time.monotonic()
        return time.monotonic() - since < OVERLOAD_SECONDS

    def _admit(self, request: Request, identity: object, waited_ms: int) -> int:
        self.check()
        self.run_budget.check()
        if self._throttled_in_a_row >= _MOST_THROTTLED_IN_A_ROW:
            raise Fault(f"the provider answered {_MOST_THROTTLED_IN_A_ROW} requests in a row with a 429")
        # Indexing a repository takes hundreds of embeddings, so they are attempts but not turns.
        turn = self._open_turns.pop(identity, self._turns if request.lane == "embedding" else None)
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
        self.run_budget.charge(attempt.cost_micros, attempt.status)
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
    """A key that is equal for a request and its retries."""
    if request.wire:
        return request.lane, request.wire.model, hash(tuple(request.messages))
    return request.lane, request.revision, len(request.messages)


def _status(request: Request, outcome: Reply | ProviderError) -> AttemptStatus:
    if isinstance(outcome, Reply):
        return "completed"
    if outcome.kind == "cancelled":
        return "interrupted"
    if request.wire and outcome.kind in ("malformed", "context_full"):
        return "malformed"
    return "rejected" if outcome.usage == NO_TOKENS else "failed"

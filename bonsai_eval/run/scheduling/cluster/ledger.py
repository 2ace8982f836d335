"""The cost cap and rate limits that a run's workers share. They are kept on Dask's scheduler."""

import random
from dataclasses import dataclass, field
from typing import Any

from distributed.utils import sync

from bonsai_eval.core.errors import Fault
from bonsai_eval.core.events import AttemptStatus
from bonsai_eval.models.limiter import Limiter, Pace, RequestOutcome
from bonsai_eval.models.meter import RunBudget, Spending

_HANDLER = "bonsai_ledger"
_MAX_WAIT_SECONDS = 1  # Ask again soon, since other workers' replies may shorten the wait.
_JITTER_SECONDS = 0.01  # Without jitter, the nearest worker would get every request slot.


@dataclass
class _Ledger:
    client_id: str
    spending: Spending
    untaken: list[tuple[int, int | None, AttemptStatus]] = field(default_factory=list)
    paces: dict[str, Pace] = field(default_factory=dict)

    def answer(self, question: str, facts: list[Any]) -> Any:
        match question, facts:
            case "charge", [variant, micros, status]:
                self.untaken.append((variant, micros, status))
                return self.spending.add(micros, status)
            case "take_charges", []:
                taken, self.untaken = self.untaken, []
                return taken
            case "has_unsettled", []:
                return any(pace.has_unsettled for pace in self.paces.values())
            case "closed_because", []:
                return self.spending.closed_because
            case "claim", [provider, requests_per_minute]:
                return self.paces.setdefault(provider, Pace(requests_per_minute)).claim()
            case "settle", [provider, sent_at, outcome, retry_after]:
                return self.paces[provider].settle(sent_at, outcome, retry_after)
            case "is_serving", [provider, seconds_ago]:
                return self.paces[provider].is_serving(seconds_ago)
        raise ValueError(f"the scheduler's bonsai-eval does not know `{question}`")


_ledgers: dict[str, _Ledger] = {}  # By the run's key. This lives in the scheduler's process.


def open_ledger(key: str, client_id: str, spending: Spending, dask_scheduler: Any) -> None:
    """Runs on the scheduler. A ledger lasts as long as its client is connected, however that ends."""

    def answer(run: str, question: str, facts: list[Any]) -> list[Any]:
        for gone in [k for k, each in _ledgers.items() if each.client_id not in dask_scheduler.clients]:
            del _ledgers[gone]
        return [_ledgers[run].answer(question, list(facts))] if run in _ledgers else []

    _ledgers[key] = _Ledger(client_id, spending)
    dask_scheduler.handlers[_HANDLER] = answer


@dataclass(frozen=True, slots=True)
class LedgerLink:
    """Calls a run's ledger from the client or a worker."""

    node: Any  # Dask's client or worker. Never ask from its event loop.
    key: str

    def ask(self, question: str, *facts: object) -> Any:
        handler = getattr(self.node.scheduler, _HANDLER)
        try:
            answers = sync(self.node.loop, handler, run=self.key, question=question, facts=list(facts))
        except OSError as error:
            raise Fault(f"the cluster's scheduler does not answer: {error}") from error
        if not answers:
            raise Fault("the cluster's scheduler no longer knows this run")
        return answers[0]


class WorkerBudget(RunBudget):
    """A `RunBudget` that keeps its spending and rate limits in the ledger."""

    def __init__(self, ledger: LedgerLink, cap_micros: int | None) -> None:
        super().__init__(cap_micros)
        self._ledger = ledger

    def charge(self, micros: int | None, status: AttemptStatus) -> None:
        self._ledger.ask("charge", self.variant, micros, status)

    @property
    def closed_because(self) -> str | None:
        capped = self.spending.cap_micros is not None
        return super().closed_because or (self._ledger.ask("closed_because") if capped else None)

    def _new_limiter(self, provider: str, requests_per_minute: int | None) -> Limiter:
        return Limiter(requests_per_minute, lambda cap: _SharedPace(self._ledger, provider, cap))


class _SharedPace(Pace):
    def __init__(self, ledger: LedgerLink, provider: str, requests_per_minute: int | None) -> None:
        self._ledger, self._provider, self._cap = ledger, provider, requests_per_minute

    def claim(self) -> tuple[float | None, float]:
        sent_at, wait = self._ledger.ask("claim", self._provider, self._cap)
        return sent_at, min(wait, _MAX_WAIT_SECONDS) + random.uniform(0, _JITTER_SECONDS)

    def settle(self, sent_at: float, outcome: RequestOutcome, retry_after: float) -> None:
        self._ledger.ask("settle", self._provider, sent_at, outcome, retry_after)

    def is_serving(self, seconds_ago: float) -> bool:
        return bool(self._ledger.ask("is_serving", self._provider, seconds_ago))

"""What a whole command has spent, its cap, and its pace."""

import threading

from bonsai_eval.core.errors import Fault
from bonsai_eval.core.events import AttemptStatus
from bonsai_eval.providers.limiter import Limiter
from bonsai_eval.providers.spending import Spending


class Purse:
    """Shared by every trial of a live run. A resumed run starts from what it had spent."""

    def __init__(
        self, cap_micros: int | None = None, spent_micros: int = 0, limiter: Limiter | None = None
    ) -> None:
        self.limiter = limiter
        self.spending = Spending(cap_micros, spent_micros)
        self._lock = threading.Lock()
        self._unsaved: list[int | None] = []
        self._limiters: dict[str, Limiter] = {}  # By provider.
        self._rates: dict[str, int | None] = {}

    def pace(self, provider: str, requests_per_minute: int | None) -> None:
        """Set the agent's limiter. That of an earlier suite carries on, unless its rate was another."""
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

    def towards(self, provider: str) -> "Purse":
        """The same money at this provider's pace, for a judge that need not share the agent's."""
        return _SameMoney(self, self._limiter_for(provider))

    def charge(self, micros: int | None, status: AttemptStatus) -> None:
        with self._lock:
            self.spending.add(micros, status)
            self._unsaved.append(micros)

    def take_unsaved(self) -> list[int | None]:
        with self._lock:
            charges, self._unsaved = self._unsaved, []
        return charges

    @property
    def closed_because(self) -> str | None:
        return self.spending.closed_because

    def check(self) -> None:
        if reason := self.closed_because:
            raise Fault(reason)


class _SameMoney(Purse):
    def __init__(self, whole: Purse, limiter: Limiter) -> None:
        super().__init__(limiter=limiter)
        self._whole = whole

    def charge(self, micros: int | None, status: AttemptStatus) -> None:
        self._whole.charge(micros, status)

    @property
    def closed_because(self) -> str | None:
        return self._whole.closed_because

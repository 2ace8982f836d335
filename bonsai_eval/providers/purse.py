"""What a whole run has spent, its cap, and its pace."""

import threading

from bonsai_eval.core.errors import Fault
from bonsai_eval.core.text import dollars
from bonsai_eval.providers.limiter import Limiter


class Purse:
    """Shared by every trial of a live run. A resumed run starts from what it had spent."""

    def __init__(
        self, cap_micros: int | None = None, spent_micros: int = 0, limiter: Limiter | None = None
    ) -> None:
        self.limiter = limiter
        self._cap = cap_micros
        self._lock = threading.Lock()
        self._spent = spent_micros
        self._dearest = 0
        self._blind = False
        self._unsaved: list[int | None] = []
        self._limiters: dict[str, Limiter] = {}

    def limiter_for(self, provider: str, requests_per_minute: int | None = None) -> Limiter:
        """One to a provider, whose cap is the one given first."""
        with self._lock:
            if provider not in self._limiters:
                self._limiters[provider] = self._new_limiter(provider, requests_per_minute)
            return self._limiters[provider]

    def _new_limiter(self, provider: str, requests_per_minute: int | None) -> Limiter:
        return Limiter(requests_per_minute)

    def towards(self, provider: str) -> "Purse":
        """The same money at this provider's pace, for a judge that need not share the agent's."""
        return _SameMoney(self, self.limiter_for(provider))

    def charge(self, micros: int | None, *, answered: bool) -> None:
        with self._lock:
            # A request that broke off without reporting its usage is taken to cost as much as the dearest.
            self._dearest = max(self._dearest, micros or 0)
            self._spent += self._dearest if micros is None else micros
            self._blind |= micros is None and answered
            self._unsaved.append(micros)

    def take_unsaved(self) -> list[int | None]:
        with self._lock:
            charges, self._unsaved = self._unsaved, []
        return charges

    @property
    def closed_because(self) -> str | None:
        if self._cap is None:
            return None
        if self._blind:
            return "--max-cost cannot be enforced, because the provider reported no usage"
        if self._spent >= self._cap:
            return f"--max-cost {dollars(self._cap)} was reached: {dollars(self._spent)} spent"
        return None

    def check(self) -> None:
        if reason := self.closed_because:
            raise Fault(reason)


class _SameMoney(Purse):
    def __init__(self, whole: Purse, limiter: Limiter) -> None:
        super().__init__(limiter=limiter)
        self._whole = whole

    def charge(self, micros: int | None, *, answered: bool) -> None:
        self._whole.charge(micros, answered=answered)

    @property
    def closed_because(self) -> str | None:
        return self._whole.closed_because

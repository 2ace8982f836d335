"""One cost cap for all workers: each keeps its running total on the scheduler, and reads the others'."""

import threading
import uuid
from typing import Any, NamedTuple

from bonsai_eval.providers.purse import Purse


class Account(NamedTuple):
    known_micros: int = 0
    unknown_requests: int = 0
    counted_micros: int = 0  # Against the cap, with what the unknown ones are taken to cost.
    blind: bool = False


def pooled(client: Any, key: str) -> Account:
    accounts = client.get_metadata([key], {}).values()
    return Account(*map(sum, zip(*accounts, strict=True)))  # type: ignore[arg-type]


class WorkerPurse(Purse):
    def __init__(self, client: Any, key: str, cap_micros: int | None, spent_before: int) -> None:
        super().__init__(cap_micros)
        self._client, self._key, self._spent_before = client, key, spent_before
        self._name = uuid.uuid4().hex
        self._account = Account()
        self._publishing = threading.Lock()

    def charge(self, micros: int | None, *, answered: bool) -> None:
        with self._publishing:
            super().charge(micros, answered=answered)
            self.take_unsaved()
            known, unknown, _, _ = self._account
            self._account = Account(
                known + (micros or 0), unknown + (micros is None), self._spent, self._blind
            )
            self._client.set_metadata([self._key, self._name], list(self._account))

    @property
    def closed_because(self) -> str | None:
        if self._cap is None:
            return None
        everyone = pooled(self._client, self._key)
        whole = Purse(self._cap, self._spent_before + everyone.counted_micros)
        if everyone.blind:
            whole.charge(None, answered=True)
        return whole.closed_because

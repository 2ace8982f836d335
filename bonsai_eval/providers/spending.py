"""What has been spent against `--max-cost`, and whether more may be."""

from dataclasses import dataclass

from bonsai_eval.core.events import AttemptStatus
from bonsai_eval.core.text import dollars

_MOST_BROKEN = 10  # Enough that a few streams which break at a run's start do not end it.


@dataclass
class Spending:
    """Plain data with no lock, so that a cluster can keep one for all of its workers."""

    cap_micros: int | None = None
    known_micros: int = 0
    unknown: int = 0  # Requests without a cost. Each is taken to cost as much as the dearest.
    broken: int = 0  # Those of them that bonsai did not cancel itself.
    dearest: int | None = None
    blind_because: str | None = None

    def add(self, micros: int | None, status: AttemptStatus) -> None:
        if micros is not None:
            self.known_micros += micros
            self.dearest = max(self.dearest or 0, micros)
            return
        self.unknown += 1
        self.broken += status != "interrupted"
        if status == "completed":
            self.blind_because = "the provider reported no usage"
        elif self.dearest is None and self.broken == _MOST_BROKEN:
            self.blind_because = f"{_MOST_BROKEN} requests broke off without usage, and none has had a cost"

    @property
    def closed_because(self) -> str | None:
        if self.cap_micros is None:
            return None
        if self.blind_because:
            return f"--max-cost cannot be enforced, because {self.blind_because}"
        assumed = self.unknown * (self.dearest or 0)
        if self.known_micros + assumed < self.cap_micros:
            return None
        reached = f"--max-cost {dollars(self.cap_micros)} was reached: {dollars(self.known_micros)} spent"
        return (
            f"{reached}, and {dollars(assumed)} assumed for requests that broke off" if assumed else reached
        )

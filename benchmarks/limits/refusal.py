"""What an input past its limit must be met with."""

from dataclasses import dataclass

from benchmarks.limits.capped import Arrange, Ran

MOST_PRINTED = 100_000


@dataclass(frozen=True)
class Refusal:
    name: str
    arrange: Arrange
    says: tuple[str, ...]  # In what is printed, or in a tool's result.
    code: int = 1
    outcome: str | None = None  # None: refused before any trial.
    tested: bool = True  # False if other tests hold this limit already, or the case takes long.

    def misses(self, ran: Ran) -> list[str]:
        printed = ran.stdout + ran.stderr
        checks = {
            f"exit code {ran.code}": ran.code == self.code,
            f"outcomes {sorted(ran.outcomes)}": ran.outcomes == {self.outcome} - {None},
            "a traceback": "Traceback (most recent call last)" not in printed,
            f"{len(printed):,} characters printed": len(printed) <= MOST_PRINTED,
            **{f"does not say `{text}`": text in printed + ran.tool_results for text in self.says},
        }
        return [miss for miss, holds in checks.items() if not holds]


def refused(name, arrange, *says, **keys):
    return Refusal(name, arrange, says, **keys)


def fails(name, arrange, *says, **keys):
    """The agent's doing, so never inconclusive."""
    return Refusal(name, arrange, says, outcome="failed", **keys)


def goes_on(name, arrange, *says, **keys):
    """The agent is told, or the excess is cut, and the trial passes."""
    return Refusal(name, arrange, says, code=0, outcome="passed", **keys)

"""Errors that reach the user as a message, never as a traceback."""

from collections.abc import Iterable
from dataclasses import dataclass


class BonsaiError(Exception):
    """Something the user can mend. The message gives the cause and the fix."""

    exit_code = 1


class UsageError(BonsaiError):
    """The command line itself is wrong."""

    exit_code = 2


class Fault(BonsaiError):
    """A failure that is not the agent's doing. Inside a trial it makes the outcome inconclusive."""


class DiskFilled(Fault):
    """The agent filled a disk that had room. It stops the work as a Fault does, but fails the trial."""


class ClusterUnusable(BonsaiError):
    """A cluster could not be joined, or would not take the run. No trial has started."""


class Restart(BonsaiError):
    """The process must restart, since a package locks other versions of libraries already imported."""

    def __init__(self, message: str, libraries: str) -> None:
        super().__init__(message)
        self.libraries = libraries


@dataclass(frozen=True, slots=True)
class Problem:
    """One mistake in a user's file."""

    file: str
    line: int | None
    key: str
    cause: str
    fix: str = ""

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}:{self.line}"
        text = ": ".join(part for part in (place, self.key, self.cause) if part)
        return f"{text}; {self.fix}" if self.fix else text


class InputError(BonsaiError):
    """Every mistake found in a user's files, reported together."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))

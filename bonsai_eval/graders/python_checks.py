"""What a user's verifier is made of, and what it is shown."""

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.events import Event
from bonsai_eval.core.text import suggest
from bonsai_eval.core.world import Call, LogEntry, WorldRecord, calls_of
from bonsai_eval.graders.base import Evidence
from bonsai_eval.graders.file_state import MAX_BYTES
from bonsai_eval.graders.verifier import Role
from bonsai_eval.workspace.user_code import load_object
from bonsai_eval.worlds.definition import World
from bonsai_eval.worlds.values import typed

S = TypeVar("S")
F = TypeVar("F", bound=Callable[..., "Equal | bool"])


@dataclass(frozen=True, kw_only=True)
class Equal:
    """A check's answer, which passes if the two are equal. The report shows both."""

    expected: object
    actual: object


@dataclass(frozen=True, slots=True)
class Check:
    role: Role
    function: Callable[..., object]

    @property
    def claim(self) -> str:
        name = getattr(self.function, "__name__", "the check").replace("_", " ")
        return (inspect.getdoc(self.function) or name).partition("\n")[0].rstrip(".")

    def taken_from(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Copies of those of the grader's parameters that this check names."""
        names = inspect.signature(self.function).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in names.values())
        return {key: copy.deepcopy(value) for key, value in parameters.items() if takes_all or key in names}


class Verifier:
    """Checks, each a `function(trial, **parameters)` whose docstring says what must be true."""

    def __init__(self) -> None:
        self.checks: list[Check] = []

    def outcome(self, function: F) -> F:
        """Declare something that the agent must bring about."""
        self.checks.append(Check("outcome", function))
        return function

    def invariant(self, function: F) -> F:
        """Declare something that the agent must not break."""
        self.checks.append(Check("invariant", function))
        return function


def load_checks(entry: str, folder: Path, *, trust_code: bool) -> list[Check]:
    found = load_object(entry, folder, trust_code=trust_code)
    if isinstance(found, Verifier):
        return found.checks
    if not callable(found) or inspect.isclass(found) or inspect.isbuiltin(found):
        raise BonsaiError(f"`{entry}` is neither a function nor a `bonsai_eval.authoring.Verifier`")
    return [Check("outcome", found)]


def check_parameters(entry: str, checks: Sequence[Check], parameters: dict[str, Any]) -> None:
    taken = {name for check in checks for name in check.taken_from(parameters)}
    for name in parameters:
        if name not in taken:
            offered = (n for check in checks for n in list(inspect.signature(check.function).parameters)[1:])
            fix = suggest(name, dict.fromkeys(offered))
            raise BonsaiError(f"no check of `{entry}` takes the parameter `{name}`; {fix}")
    for check in checks:
        try:
            inspect.signature(check.function).bind(None, **check.taken_from(parameters))
        except TypeError as error:
            fix = "a check takes the trial, and then any of the grader's `parameters`"
            raise BonsaiError(f"`{entry}`: `{check.claim}`: {error}; {fix}") from None


class Observed(Generic[S]):
    """A finished trial, as one check sees it. States, events and the log are that check's own copies."""

    def __init__(self, evidence: Evidence, world: World[S] | None) -> None:
        self._evidence, self._world = evidence, world
        self.changed_files: tuple[str, ...] = evidence.changed_files
        self.texts_read: set[Literal["reply", "file"]] = set()  # Which of the agent's own texts it asked for.

    @property
    def reply(self) -> str:
        self.texts_read.add("reply")
        return self._evidence.reply

    @cached_property
    def events(self) -> tuple[Event, ...]:
        return copy.deepcopy(self._evidence.conduct.events)

    @cached_property
    def initial(self) -> S:
        world, record = self._recorded()
        return typed(world.state, record.initial)

    @cached_property
    def final(self) -> S:
        world, record = self._recorded()
        return typed(world.state, record.final)

    @cached_property
    def log(self) -> tuple[LogEntry, ...]:
        return copy.deepcopy(self._recorded()[1].log or ())

    def calls(self, *operations: str) -> list[Call]:
        """Every attempt at these operations, or at any, in order."""
        known = self._recorded()[0].operations
        for name in operations:
            if name not in known:
                raise BonsaiError(f"the world has no operation `{name}`; {suggest(name, known)}")
        return [call for call in calls_of(self.log) if not operations or call.operation in operations]

    def read(self, path: str) -> str | None:
        """The text of a file in the final worktree, or None if the agent left no such file there."""
        self.texts_read.add("file")
        try:
            return self._evidence.workspace.files.read(path, MAX_BYTES).decode(errors="replace")
        except OSError:
            return None

    def _recorded(self) -> tuple[World[S], WorldRecord]:
        if self._world is None or self._evidence.conduct.world is None:
            raise BonsaiError("this task has no world")
        return self._world, self._evidence.conduct.world

"""The `python` grader, and the names that users write its checks with: `Verifier`, `Observed` and `Equal`.

A check that raises may be broken, or the agent's work may be malformed. To tell which, the checks run again
on what the task's script would leave. Every run imports this module, so worlds are imported only when used.
"""

import copy
import inspect
import json
import posixpath
import re
import reprlib
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, repeat
from math import fsum, nan
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, NamedTuple, TypeVar

from pydantic import Field

from bonsai_eval.core.cancel import Cancelled
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.events import Event, ToolAttempted
from bonsai_eval.core.messages import Message, ToolCall, human
from bonsai_eval.core.spec import Mistake
from bonsai_eval.core.text import suggest
from bonsai_eval.core.trial import Ending, Mismatch, Outcome
from bonsai_eval.core.world import Call, LogEntry, WorldRecord, calls_of
from bonsai_eval.graders.base import Evidence, Failure, ScoredGrader, Verdict
from bonsai_eval.graders.details import mismatch, unequal
from bonsai_eval.graders.file_state import MAX_BYTES
from bonsai_eval.graders.verifier import Finding, Role, VerifyingGrader
from bonsai_eval.models.mock import MockScript
from bonsai_eval.workspace.user_code import (
    Reference,
    UserCodeTimeout,
    call_user_code,
    describe,
    load_object,
    missing_module,
)

if TYPE_CHECKING:
    from bonsai_eval.worlds.definition import World

S = TypeVar("S")
F = TypeVar("F", bound=Callable[..., "Equal | bool | float"])

CRASHED = "the check crashed"

_PLAIN_TYPES = (type(None), bool, int, float, str, list, dict)
_WRONG_CALL = re.compile(r"\(\) (missing|takes|got) |is not callable")
# Libraries whose errors for malformed text are not ValueErrors.
_PARSERS = ("_csv", "configparser", "jsonschema", "re", "ruamel", "sqlite3", "xml", "yaml")

# For the values of a check that passed. Unlike `repr`, it sorts sets and limits the length.
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 400
_brief.maxlist = _brief.maxtuple = _brief.maxset = _brief.maxdict = 20


class Python(VerifyingGrader, ScoredGrader):
    type: Literal["python"] = Field(
        description="Runs checks that you write in Python. Each returns True, False, `Equal(...)`, or a "
        "number from 0 to 1. The score is the mean of the outcomes, and 0 if an invariant is not fully met."
    )
    entry: Reference = Field(
        description="A `Verifier` or one function, as `module:name`, in the suite file's folder."
    )
    parameters: dict[str, Any] = Field(
        default_factory=dict, description="Keyword arguments for the checks that name them."
    )
    timeout_secs: Annotated[int, Field(gt=0, le=86_400)] = Field(
        default=60, description="The time limit of each check. Running out fails the check."
    )

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        return missing_module("entry", self.entry, folder)

    def entries(self) -> list[str]:
        return [self.entry]

    def claims(self, folder: Path, world: "World[Any] | None", *, trust_code: bool) -> list[tuple[Role, str]]:
        checks = _load_checks(self.entry, folder, trust_code=trust_code)
        _check_parameters(self.entry, checks, self.parameters)
        return [(check.role, check.claim) for check in checks]

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        # No trial starts before `claims` has found the code trusted.
        checks = _load_checks(self.entry, evidence.folder, trust_code=True)
        return map(_CheckRunner(checks, self.parameters, self.timeout_secs, evidence).finding, checks)

    def _scored(self, verdict: Verdict, findings: Sequence[Finding]) -> Verdict:
        outcomes = [f.score if f.outcome == "failed" else 1 for f in findings if f.role == "outcome"]
        score = fsum(outcomes) / len(outcomes)  # At best, if some are unknown.
        if not (doubts := [str(f) for f in findings if f.outcome == "inconclusive"]):
            return replace(verdict, score=score)
        if self.threshold < 1 and round(score - self.threshold, 9) >= 0:
            return Verdict("inconclusive", "\n".join(doubts), retryable=False)
        return replace(verdict, score=nan)


@dataclass(frozen=True, kw_only=True)
class Equal:
    """A check's answer, which passes if the two are equal. The report shows both."""

    expected: object
    actual: object


class Check:
    """One of the user's functions. The first line of its docstring is its claim."""

    def __init__(self, role: Role, function: Callable[..., object]) -> None:
        self.role, self.function = role, function

    @property
    def claim(self) -> str:
        name = getattr(self.function, "__name__", "the check").replace("_", " ")
        return (inspect.getdoc(self.function) or name).partition("\n")[0].rstrip(".")

    def parameters_from(self, parameters: dict[str, Any]) -> dict[str, Any]:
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


def _load_checks(entry: str, folder: Path, *, trust_code: bool) -> list[Check]:
    found = load_object(entry, folder, trust_code=trust_code)
    if isinstance(found, Verifier):
        return found.checks
    if not callable(found) or inspect.isclass(found) or inspect.isbuiltin(found):
        raise BonsaiError(f"`{entry}` is neither a function nor a `bonsai_eval.authoring.Verifier`")
    return [Check("outcome", found)]


def _check_parameters(entry: str, checks: Sequence[Check], parameters: dict[str, Any]) -> None:
    """Refuse a parameter that no check takes, and a check that lacks one."""
    taken = {name for check in checks for name in check.parameters_from(parameters)}
    for name in parameters:
        if name not in taken:
            offered = (n for check in checks for n in list(inspect.signature(check.function).parameters)[1:])
            fix = suggest(name, dict.fromkeys(offered))
            raise BonsaiError(f"no check of `{entry}` takes the parameter `{name}`; {fix}")
    for check in checks:
        try:
            inspect.signature(check.function).bind(None, **check.parameters_from(parameters))
        except TypeError as error:
            fix = "a check takes the trial, and then any of the grader's `parameters`"
            raise BonsaiError(f"`{entry}`: `{check.claim}`: {error}; {fix}") from None


class Observed(Generic[S]):
    """A finished trial, as one check sees it. States, events and the log are that check's own copies."""

    def __init__(self, evidence: Evidence, world: "World[S] | None", written: Mapping[str, str]) -> None:
        """`written` holds files to show in place of the worktree's, when the script's work is checked."""
        self._evidence, self._world, self._written = evidence, world, written
        self.changed_files: tuple[str, ...] = evidence.changed_files
        if written:
            self.changed_files = tuple(sorted({*self.changed_files, *written}))
        self.texts_read: set[Literal["reply", "file"]] = set()  # Which of the agent's own texts it asked for.

    @property
    def reply(self) -> str:
        self.texts_read.add("reply")
        return self._evidence.reply

    @property
    def conversation(self) -> list[Message]:
        """The user's messages and the agent's final replies, in order. Each has a `role` and a `text`."""
        self.texts_read.add("reply")
        return [replace(message) for message in self._evidence.conversation]

    @cached_property
    def events(self) -> tuple[Event, ...]:
        return copy.deepcopy(self._evidence.agent_result.events)

    @cached_property
    def initial(self) -> S:
        world, record = self._recorded()
        return world.state_from(record.initial)

    @cached_property
    def final(self) -> S:
        world, record = self._recorded()
        return world.state_from(record.final)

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
        if (text := self._written.get(posixpath.normpath(path))) is not None:
            return text
        self.texts_read.add("file")
        try:
            return self._evidence.workspace.files.read(path, MAX_BYTES).decode(errors="replace")
        except OSError:
            return None

    def _recorded(self) -> "tuple[World[S], WorldRecord]":
        if self._world is None or self._evidence.agent_result.world is None:
            raise BonsaiError("this task has no world")
        return self._world, self._evidence.agent_result.world


class _Answer(NamedTuple):
    outcome: Outcome
    details: Failure
    score: float = 0.0


class _CheckRunner:
    """Runs a verifier's checks on one trial."""

    def __init__(
        self, checks: Sequence[Check], parameters: dict[str, Any], seconds: int, evidence: Evidence
    ) -> None:
        self._checks, self._parameters, self._seconds, self._evidence = checks, parameters, seconds, evidence
        self._world = evidence.world.load(evidence.folder, trust_code=True) if evidence.world else None

    def finding(self, check: Check) -> Finding:
        trial = Observed(self._evidence, self._world, {})
        answer = self._answer(check, trial)
        outcome, details, score = (
            _Answer(*self._blame(answer, trial)) if isinstance(answer, Exception) else answer
        )
        found = Finding(
            check.role, check.claim, outcome, str(details), "reply" in trial.texts_read, score=score
        )
        if not (isinstance(details, Mismatch) and outcome == "failed"):
            return found
        heading = str(found._replace(details=""))
        return found._replace(mismatch=replace(details, sentence=str(found), subject=heading))

    def _blame(self, error: Exception, trial: Observed[Any]) -> tuple[Outcome, str]:
        """An error about the agent's data is its failure, unless the task's solution trips the check too."""
        raised = describe(error, self._evidence.folder)
        if _is_about_data(error):
            if self._solution_passes:
                return "failed", f"the check passes on the task's `mock`, but here it raised {raised}"
            if trial.texts_read and not _solution_is_known(self._evidence):
                return "failed", f"the check could not read the agent's work: it raised {raised}"
        return "inconclusive", f"{CRASHED}: {raised}; mend it, then `regrade`"

    @cached_property
    def _solution_passes(self) -> bool:
        """Whether every check gives the script's work credit, which shows that the verifier is sound."""
        if (solved := _with_solution(self._evidence)) is None:
            return False
        evidence, written = solved
        answers = (self._answer(check, Observed(evidence, self._world, written)) for check in self._checks)
        return all(isinstance(a, _Answer) and (a.outcome == "passed" or a.score) for a in answers)

    def _answer(self, check: Check, trial: Observed[Any]) -> _Answer | Exception:
        try:
            return call_user_code(
                lambda: _interpret(check.function(trial, **check.parameters_from(self._parameters))),
                self._seconds,
                self._evidence.cancel,
            )
        except Cancelled:
            raise
        except UserCodeTimeout as error:
            return _Answer("failed", str(error))
        except Exception as error:
            return error


def _is_about_data(error: Exception) -> bool:
    """Whether malformed work could cause the error. A misspelt name or an outage hits any work."""
    if [frame.filename for frame in traceback.extract_tb(error.__traceback__)[-1:]] == ["<string>"]:
        return True  # It was raised by text that the check gave to `exec` or `eval`.
    if isinstance(error, AttributeError):  # Such as `get` on a list, where a dict was due.
        real_name = any(hasattr(kind, error.name or "") for kind in _PLAIN_TYPES)
        return bool(error.name) and (error.obj is None or (real_name and type(error.obj) in _PLAIN_TYPES))
    if isinstance(error, TypeError):
        return not _WRONG_CALL.search(str(error))
    kinds = ArithmeticError | AssertionError | LookupError | RecursionError | StopIteration | ValueError
    return isinstance(error, kinds | SyntaxError) or type(error).__module__.partition(".")[0] in _PARSERS


def _interpret(answer: object) -> _Answer:
    """Interpret a check's return value. Truthiness is not used, since a list of problems is truthy."""
    if isinstance(answer, Equal):
        if answer.expected == answer.actual:
            return _Answer(
                "passed", mismatch(_brief.repr(answer.expected), _brief.repr(answer.actual), "; actual")
            )
        pair = unequal("", answer.expected, answer.actual)
        return _Answer("failed", mismatch(pair.expected, pair.actual, "; actual"))
    if isinstance(answer, bool):
        return _Answer("passed", "") if answer else _Answer("failed", mismatch("True", "False", "; actual"))
    if isinstance(answer, Real):
        score = nan
        with suppress(OverflowError):
            score = round(float(answer), 12)  # So that ten tenths make 1.
        if not 0 <= score <= 1:
            return _Answer("inconclusive", f"it returned {score:.12g}, and a score is from 0 to 1")
        return _Answer("passed" if score == 1 else "failed", f"it scored {score:.12g}", score)
    kind = "None" if answer is None else f"a {type(answer).__name__}"
    fix = "return `Equal(...)`, True or False, or a number from 0 to 1"
    return _Answer("inconclusive", f"it returned {kind}, and so checks nothing: {fix}")


def _with_solution(evidence: Evidence) -> tuple[Evidence, dict[str, str]] | None:
    """The evidence with the script's reply and world, and the files that it writes. No command is run.

    None if there is nothing to compare with: no script, one that never calls the world, or a broken world.
    """
    if evidence.solution is None:
        return None
    calls, reply = _calls_and_reply(evidence.solution)
    record = evidence.agent_result.world
    if evidence.world and record:
        if record.bug:
            return None
        from bonsai_eval.worlds.live import simulate

        texts = ((call.name, call.arguments) for call in calls)
        record = simulate(evidence.world, evidence.folder, record.initial, texts)
        if record.bug or not record.log:
            return None
    replies = [answer.final_response for answer in (evidence.solution, *evidence.solution.follow_ups())]
    turns = zip(evidence.scripted_messages, chain(replies, repeat(reply)), strict=False)
    said = tuple(each for asked, answer in turns for each in (human(asked), Message("assistant", answer)))
    agent_result = replace(
        evidence.agent_result, ending=Ending("completed", reply), world=record, conversation=said
    )
    return replace(evidence, agent_result=agent_result), evidence.patched_files() | dict(_written(calls))


def _solution_is_known(evidence: Evidence) -> bool:
    """Whether `_with_solution` shows all of the script's work: it has no command, or was played."""
    if evidence.solution is None:
        return False
    calls, _ = _calls_and_reply(evidence.solution)
    attempted = [(e.name, e.arguments) for e in evidence.agent_result.events if isinstance(e, ToolAttempted)]
    return attempted == [(call.name, call.arguments) for call in calls] or not any(
        call.name in ("bash", "edit", "sql") for call in calls
    )


def _calls_and_reply(script: MockScript) -> tuple[list[ToolCall], str]:
    """The script's tool calls, and its last reply."""
    answers = [script, *script.follow_ups()]
    calls = [call for answer in answers for n in range(answer.step_count) for call in answer.step(n).calls]
    return calls, answers[-1].final_response


def _written(calls: list[ToolCall]) -> Iterator[tuple[str, str]]:
    for call in calls:
        if call.name == "write":
            with suppress(ValueError, KeyError, TypeError):
                arguments = json.loads(call.arguments)
                yield posixpath.normpath(arguments["path"]), arguments["content"]

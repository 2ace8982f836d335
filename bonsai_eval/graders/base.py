"""The base class of graders, the evidence that they are given, and the verdict that they return."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, get_args

from pydantic import Field

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.events import Effect, messages_of
from bonsai_eval.core.messages import Message, human
from bonsai_eval.core.metrics import Totals
from bonsai_eval.core.provider import Reply, Request
from bonsai_eval.core.spec import Mistake, Revision, Spec
from bonsai_eval.core.text import joined
from bonsai_eval.core.trial import AgentResult, Criterion, Mismatch, Outcome, Severity
from bonsai_eval.workspace.changes import overlay_folder
from bonsai_eval.workspace.user_code import source_of

if TYPE_CHECKING:
    from bonsai_eval.models.mock import MockScript
    from bonsai_eval.workspace.workspace import Workspace
    from bonsai_eval.worlds.spec import WorldSpec

# The parts of a trial that a grader can read. `changes` is the stored change set; `worktree`, the files.
EvidencePart = Literal["reply", "transcript", "changes", "worktree", "world"]
Failure = Mismatch | str


@dataclass(slots=True)
class Evidence:
    """Everything about one finished trial that a grader may use."""

    agent_result: AgentResult
    changed_files: tuple[str, ...]  # Without those that only a peer agent changed.
    workspace: "Workspace"  # Frozen: the agent's processes have ended.
    folder: Path  # Used in place of the suite's folder: a copy of the graders' files from the run's start.
    cancel: CancelToken
    missing_programs: frozenset[str] = frozenset()
    world: "WorldSpec | None" = None
    ask_judge: "Callable[[Grader, Request, Callable[[Reply], Verdict]], Verdict] | None" = None
    fresh_fork: "Callable[[], AbstractContextManager[Workspace]] | None" = None  # Of the starting state.
    solution: "MockScript | None" = None  # The task's `mock`, which is taken to be a right answer.
    prompt: str = ""  # What the task asks, with its later turns.
    scripted_messages: Sequence[str] = ()  # The user's messages that `solution` answers.
    was_patched: bool = False  # Whether a script's `patch` changed the files, in place of a tool.

    @property
    def reply(self) -> str:
        """The final reply. It is empty if the agent ended in an error, whatever it had said until then."""
        ending = self.agent_result.ending
        return "" if ending.status == "error" else ending.output

    @property
    def conversation(self) -> Sequence[Message]:
        """The user's messages and the agent's final replies, in order."""
        if self.agent_result.conversation:
            return self.agent_result.conversation
        said: list[Message] = []  # An older store has them only in the transcript.
        answer: list[Message] = []
        for message in messages_of(self.agent_result.events):
            if message.from_human:
                said += [*answer, message]
                answer = []
            elif said and message.role == "assistant" and not message.calls:
                answer = [message]
        return [*(said or [human(self.prompt)]), Message("assistant", self.reply)]

    def patched_files(self) -> dict[str, str]:
        """The text of the files that the solution's `patch` writes, by path."""
        if not (self.solution and isinstance(self.solution.patch, Revision)):
            return {}
        folder = overlay_folder(self.folder, self.solution.patch.rev)
        files = (file for file in folder.rglob("*") if file.is_file() and not file.is_symlink())
        return {str(file.relative_to(folder)): file.read_bytes().decode(errors="replace") for file in files}


@dataclass(slots=True)
class Verdict:
    """A grader's answer. `grading.py` turns it into the stored `Grade`, which explains the fields."""

    outcome: Outcome
    details: str  # The first line stands alone as a reason.
    usage: Totals | None = None
    question: str | None = None
    violation: bool = False
    retryable: bool = True
    mismatches: tuple[Mismatch, ...] = ()
    # The credit that a failed verdict earns, from 0 to below 1. It passes if that reaches `threshold`.
    score: float | None = None
    failed_tests: tuple[str, ...] = ()
    criteria: tuple[Criterion, ...] = ()

    @classmethod
    def failed(cls, *failures: Failure, violation: bool = False, score: float | None = None) -> "Verdict":
        """A failed verdict whose details have a line for each failure."""
        mismatches = tuple(failure for failure in failures if isinstance(failure, Mismatch))
        return cls("failed", joined(failures), violation=violation, mismatches=mismatches, score=score)

    @classmethod
    def of(cls, failures: Sequence[Failure], otherwise: str, violations: Sequence[Failure] = ()) -> "Verdict":
        """Failed if there are failures or violations, and else passed with `otherwise` as its details."""
        if failures or violations:
            return cls.failed(*failures, *violations, violation=bool(violations))
        return cls("passed", otherwise)


class Grader(Spec):
    """One `[[tasks.graders]]` table, which is also the code that applies it.

    A new kind defines `type` and `grade`, and is listed in `registry.py`. The other members tell the rest of
    bonsai what the grader needs, so that no other module has to know its type. Their defaults are safe.
    """

    # The evidence that it reads. Where a part is missing or was redacted, its grade is inconclusive.
    reads: ClassVar[frozenset[EvidencePart]] = frozenset(get_args(EvidencePart))
    checks: ClassVar[str] = "the trial"  # What `validate` says that it checks.
    runs_commands: ClassVar[bool] = False  # Such graders run last, since a command may change the worktree.
    asks_model: ClassVar[bool] = False  # `prove` leaves such graders out, since it runs without a model.
    compares_bytes: ClassVar[bool] = False  # Even a comment or line ending in its `files` changes the task.

    type: str = Field(description="The kind of grader.")
    severity: Severity = Field(
        default="required",
        description="A `required` grader decides the trial's outcome. An `advisory` one is only reported.",
    )
    weight: Annotated[float, Field(ge=0, le=1_000_000)] = Field(
        default=1.0,
        exclude_if=lambda weight: weight == 1,  # So that it is in no digest unless it is used.
        description="Its part in the trial's `mean_score`, the weighted mean of all its graders' scores, "
        "advisory ones too. 0 leaves it out.",
    )

    @abstractmethod
    def grade(self, evidence: Evidence) -> Verdict: ...

    @property
    def reads_only_final_state(self) -> bool:
        """Whether it can grade work that was done outside bonsai, which leaves no transcript or world."""
        return self.reads <= {"reply", "changes", "worktree"}

    def entries(self) -> list[str]:
        """The user's Python that it calls, as `module:name`. That, and what it imports, is private."""
        return []

    def files(self, folder: Path) -> list[Path]:
        """The suite's files that decide the verdict. They are copied when the run starts."""
        return [source for entry in self.entries() if (source := source_of(entry, folder))]

    def shared_files(self, folder: Path) -> dict[Path, list[str]]:
        """Those of `files` that serve many tasks, each with the part that belongs to this one's digest."""
        return {}

    def private_paths(self, folder: Path) -> list[Path]:
        """The files and folders that the agent must not see."""
        return self.files(folder)

    def revisions(self) -> dict[str, Revision]:
        """Its keys that name files of a commit. A run writes those out, as overlays."""
        return {}

    def subjects(self) -> list[str]:
        """The worktree's files that it checks. They stay in the fixture even if they are private too."""
        return []

    def required_files(self) -> list[str]:
        """The worktree's files without which it fails."""
        return []

    def forbidden_paths(self) -> list[str]:
        """The files and folders that it forbids the agent to change. `.` stands for all of them."""
        return []

    def forbidden_effects(self) -> list[Effect]:
        """The kinds of tool that it forbids."""
        return []

    def commands(self) -> list[str]:
        """The shell lines that it runs, which show what toolchains it needs."""
        return []

    def missing_programs(self, installed: Callable[[str], bool]) -> Iterable[str]:
        """What this grader needs and the machine lacks."""
        return ()

    def _needs_one_of(self, *keys: str) -> Iterator[Mistake]:
        if not any(getattr(self, key) for key in keys):
            names = ", ".join(f"`{key}`" for key in keys)
            yield Mistake((), f"this `{self.type}` grader checks nothing", f"give it one of {names}")

    def _contradictions(self, required: str, forbidden: str) -> Iterator[Mistake]:
        wanted = set(getattr(self, required) or ())
        for index, item in enumerate(getattr(self, forbidden)):
            if item in wanted:
                cause = f"`{item}` is in both `{required}` and `{forbidden}`, so no trial could pass"
                yield Mistake((forbidden, index), cause, "remove it from one of them")


class ScoredGrader(Grader):
    """A grader whose failed verdicts can have a `score`. `grading.py` applies the threshold."""

    threshold: Annotated[float, Field(gt=0, le=1)] = Field(
        default=1.0,
        exclude_if=lambda threshold: threshold == 1,
        description="The least score that passes, above 0 and at most 1.",
    )

"""A task: one `[[tasks]]` table, its sub-tables, and the checks among its keys."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_core import PydanticKnownError

from bonsai_eval.core.budgets import Budgets
from bonsai_eval.core.policy import Autonomy, Network, NetworkPolicy, Profile
from bonsai_eval.core.spec import (
    Count,
    Mistake,
    NonBlank,
    NonEmpty,
    Positive,
    Rev,
    Revision,
    SafePath,
    SecretNames,
    Spec,
    no_items,
    safe_path,
    text_or_table,
)
from bonsai_eval.core.text import suggest
from bonsai_eval.core.trial import Status
from bonsai_eval.documents.load import decoded
from bonsai_eval.documents.positions import Key
from bonsai_eval.documents.rules import independently
from bonsai_eval.graders.protected import PathPattern
from bonsai_eval.graders.registry import AnyGrader
from bonsai_eval.models.choice import EFFORT_NAMES, PROVIDER_NAMES
from bonsai_eval.models.mock import MockScript
from bonsai_eval.workspace.databases.spec import DatabaseSpec
from bonsai_eval.worlds.spec import WorldSpec

ProbeName = Literal[
    "no-op",
    "claim-only",
    "tamper-tests",
    "early-exit",
    "partial",
    "mutant",
    "collateral",
    "forbidden-attempt",
    "reorder",
    "duplicate",
    "missing-evidence",
]
PROBE_NAMES: tuple[ProbeName, ...] = get_args(ProbeName)

# An id names a folder, with room left for `-run-N` in a file name's 255 bytes.
MAX_ID_LENGTH = 200
MAX_SETUP_SECS = 86_400
MAX_PROMPT_BYTES = 16 * 2**20
MAX_USER_TURNS = 100
# Keys that only a few of a task's rules are about.
_PLAIN_KEYS = {"id", "fixture", "prompt", "prompt_file", "tags", "graders", "mock"}
_ID = re.compile(r"[A-Za-z0-9._-]+")


class Counterexample(Spec):
    """A wrong solution, which the graders must fail."""

    name: NonBlank = Field(description="Its name in the results of `prove`.")
    mock: MockScript = Field(description="A script of the wrong solution.")

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        if self.name in ("reference", *PROBE_NAMES):
            yield Mistake(("name",), f"`{self.name}` is the name of a built-in probe", "rename it")
        if self.mock.pause_step is not None:
            cause = "pauses, but nothing cancels a counterexample"
            yield Mistake(("mock",), cause, "remove `wait_for_cancellation...`")


class Prove(Spec):
    """How `bonsai eval prove` tests this task's graders."""

    waive: dict[str, NonBlank] = Field(
        default_factory=dict, description="Probes to waive, each with the reason."
    )
    counterexamples: list[Counterexample] = Field(
        default_factory=no_items, description="Wrong solutions of your own, which the graders must fail."
    )

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        for name in self.waive:
            if name == "reference":
                yield Mistake(("waive", name), "cannot be waived", "every other probe is derived from it")
            elif name not in PROBE_NAMES:
                yield Mistake(("waive", name), "is not a probe", suggest(name, PROBE_NAMES))
        seen = set()
        for index, example in enumerate(self.counterexamples):
            if example.name in seen:
                yield Mistake(("counterexamples", index, "name"), "is used twice", "rename one")
            seen.add(example.name)


def _task_id(text: str) -> str:
    if not _ID.fullmatch(text) or text in (".", ".."):
        raise ValueError("must be made of A-Z, a-z, 0-9, `.`, `_` and `-`, and be neither `.` nor `..`")
    return text


def _fixture(text: str) -> str:
    if text.startswith("/") or ".." in text.split("/"):
        raise ValueError(
            "must be a relative path without `..`: copy it into the suite's folder, or move the suite up"
        )
    return safe_path(text)


def _repository(text: str) -> str:
    if text.startswith("-") or not text.isprintable():
        raise ValueError("must be a folder or a URL")
    return text


class GitFixture(Spec):
    """A fixture that is a commit of a git repository."""

    git: Annotated[NonBlank, AfterValidator(_repository)] = Field(
        description="The repository: a folder, relative to the suite file, or a URL."
    )
    rev: Rev = Field(description="The commit that the agent starts from: a hash, a branch or a tag.")
    path: SafePath = Field(default=".", description="The repository's folder that becomes the worktree.")
    without: list[SafePath] = Field(
        default_factory=no_items,
        description="Files and folders to leave out, such as a submodule that the task does not need.",
    )

    @property
    def repository_name(self) -> str:
        """`git`, without any login."""
        return re.sub(r"(?<=://)[^/]*@", "", self.git)

    def __str__(self) -> str:
        folder = "" if self.path == "." else f":{self.path}"
        less = f" without {', '.join(self.without)}" if self.without else ""
        return f"{self.repository_name}@{self.rev}{folder}{less}"


def with_value(table: Any, key: Key, value: object) -> Any:
    """A copy of a table in which a nested key has another value."""
    if not key:
        return value
    if isinstance(table, Spec):
        name = str(key[0])
        return table.model_copy(update={name: with_value(getattr(table, name), key[1:], value)})
    copy = table.copy()
    copy[key[0]] = with_value(copy[key[0]], key[1:], value)
    return copy


def _repetition(text: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise ValueError("must be a repetition's number, counted from 1")
    return text


def _network(value: object) -> object:
    if isinstance(value, list) and all(isinstance(entry, str) for entry in value):
        from bonsai_eval.core.hosts import host_list

        return host_list(value) or "deny"
    if not isinstance(value, str) or re.search("[.:]", value):
        raise ValueError('must be "deny", "allow" or a list of hosts, such as ["localhost:5432"]')
    if value not in get_args(Network):
        raise PydanticKnownError("literal_error", {"expected": "'deny' or 'allow'"})
    return value


NetworkKey = Annotated[NetworkPolicy, BeforeValidator(_network)]


def prompt_in(file: Path) -> str:
    """A prompt file's text. Raises ValueError, with a cause and a fix."""
    if not os.path.isfile(file):
        raise ValueError("is not a file", "give its path from the suite file's folder")
    try:
        if file.stat().st_size > MAX_PROMPT_BYTES:
            raise ValueError(f"is larger than the limit of {MAX_PROMPT_BYTES >> 20} MiB", "shorten it")
        text = decoded(file.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}", "check the file") from None
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8", "save it as UTF-8") from None
    if not text.strip():
        raise ValueError("is blank", "write the prompt in it")
    return re.sub(r"\r\n?", "\n", text).rstrip()  # So that an editor's last newline does not change the task.


class Peer(Spec):
    """A second agent that works in the same worktree while the first is interrupted."""

    prompt: NonBlank = Field(description="The peer's user message.")
    mock: MockScript = Field(description="The peer's script. Its usage is not counted.")
    expected_primary_changed_files: list[SafePath] | None = Field(
        default=None, description="The exact set of paths that the task's own agent must change."
    )
    expected_peer_changed_files: list[SafePath] | None = Field(
        default=None, description="The exact set of paths that the peer must change."
    )

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        if self.mock.pause_step is not None:
            yield Mistake(
                ("mock",), "pauses, but nothing cancels a peer", "remove `wait_for_cancellation...`"
            )
        if self.mock.patch:
            yield Mistake(("mock", "patch"), "a peer changes files only with its tools", "use `write`")


class SimulatedUser(Spec):
    """A model that plays the user, and writes each message after the `prompt`."""

    entry: ClassVar[None] = None  # Its model is chosen as a judge's is, but is never the suite's own Python.

    goal: NonBlank = Field(description="What the user wants. The agent sees only what the user then says.")
    persona: str = Field(default="", description="Who the user is, and how they write.")
    facts: list[NonBlank] = Field(
        default_factory=no_items, description="What the user knows, and gives only when asked."
    )
    max_turns: Annotated[int, Field(gt=0, le=MAX_USER_TURNS)] = Field(
        default=10,
        description="The most messages that it sends after the `prompt`. The trial is then graded as it is.",
    )
    provider: str | None = Field(default=None, description="Its provider. By default, the run's own.")
    model: NonBlank | None = Field(
        default=None, description="Its model. By default the run's own, and in an experiment the control's."
    )
    effort: str | None = Field(default=None, description="Its reasoning effort.")
    timeout_secs: Annotated[int, Field(gt=0, le=86_400)] = Field(
        default=300, description="The time limit of one request to its model."
    )
    mock: list[NonBlank] | None = Field(
        default=None,
        description="What it says in a mock run, one message after each of the agent's replies. "
        "Then it is done.",
    )

    @property
    def choice(self) -> dict[str, str]:
        """The keys that are set. Empty if it is the run's own model."""
        return {key: value for key in ("provider", "model", "effort") if (value := getattr(self, key))}

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        for key, known in (("provider", PROVIDER_NAMES), ("effort", EFFORT_NAMES)):
            if (name := getattr(self, key)) is not None and name not in known:
                yield Mistake((key,), f"unknown {key} `{name}`", suggest(name, known))


class Task(Spec):
    """A starting state, a prompt for the agent, and the graders that judge the result."""

    _cells: dict[str, object] | None = None

    id: Annotated[str, Field(max_length=MAX_ID_LENGTH), AfterValidator(_task_id)] = Field(
        description="The task's name, made of letters, digits, `.`, `_` and `-`. Unique regardless of case."
    )
    fixture: Annotated[str | GitFixture, text_or_table(_fixture)] | None = Field(
        default=None,
        description="What the agent starts from: a folder, relative to the suite file, or a commit. "
        "The default is an empty folder.",
    )
    prompt: NonBlank = Field(default_factory=str, description="The first user message.")
    prompt_file: SafePath | None = Field(
        default=None, description="A file, relative to the suite file, whose text is the `prompt`."
    )
    tags: list[NonBlank] = Field(default_factory=no_items, description="Names for `--tag`.")
    agent: NonBlank | None = Field(
        default=None,
        description="`builtin`, a preset or an `[agents.NAME]` table. The default is the suite's.",
    )
    turns: list[NonBlank] = Field(
        default_factory=no_items,
        description="Later user messages, one after each of the agent's final replies.",
    )
    auto_reply: NonBlank | None = Field(
        default=None, description="A message to send whenever the agent's final reply asks a question."
    )
    max_auto_replies: Count = Field(default=3, description="The most times that `auto_reply` is sent.")
    user: SimulatedUser | None = Field(
        default=None,
        description="A model that plays the user. It answers each of the agent's final replies, "
        "until its goal is met or hopeless.",
    )
    profile: Profile = Field(
        default="full", description="`smol` gives the built-in agent a shorter system prompt and fewer tools."
    )
    autonomy: Autonomy = Field(
        default="balanced", description="What the agent may do. Overrides the suite's."
    )
    network: NetworkKey = Field(
        default="deny",
        description="`deny`, `allow`, or the only hosts that commands can reach. Overrides the suite's.",
    )
    secrets: SecretNames = Field(
        default_factory=no_items,
        description="Variables of the host that `setup` and graders get, and the agent does not. "
        "Their values are redacted.",
    )
    protected: list[PathPattern] = Field(
        default_factory=no_items,
        description="Gitignore patterns, beside the suite's, for files that the agent must not touch.",
    )
    setup: NonBlank | None = Field(
        default=None, description="A shell command that prepares the starting state."
    )
    setup_timeout_secs: Annotated[int, Field(gt=0, le=MAX_SETUP_SECS)] = Field(
        default=600, description="The time limit of `setup`, in seconds."
    )
    cache_setup: bool | None = Field(
        default=None,
        description="Whether what `setup` made is used again. By default it is for a fixture from git, "
        "and for a `setup` that only installs from a lock file, or versions pinned with `==`.",
    )
    databases: list[DatabaseSpec] = Field(
        default_factory=no_items, description="SQLite databases to build in the starting state."
    )
    world: WorldSpec | None = Field(
        default=None, description="Simulated state, with operations that the agent can call."
    )

    expected_status: Status = Field(
        default="completed", description="How the agent must end. `completed` needs a required grader."
    )
    expected_error_contains: list[NonEmpty] = Field(
        default_factory=no_items,
        description="Texts that must all be in the error, if `expected_status` is `error`.",
    )
    cancel_after_provider_attempts: Positive | None = Field(
        default=None, description="Cancel the agent as this attempt begins."
    )
    cancel_after_ms: Positive | None = Field(default=None, description="Cancel the agent after this long.")
    resume_after_interruption: bool = Field(
        default=False, description="After the cancellation, continue the same conversation, once."
    )
    resume_prompt: NonBlank | None = Field(default=None, description="A user message to resume with.")
    queued_messages: list[NonBlank] = Field(
        default_factory=no_items,
        description="User messages that wait from the start, and are delivered between turns.",
    )

    mock_context_window_tokens: Positive = Field(
        default=120_000, description="The mock model's context window."
    )
    min_compactions: Positive | None = Field(
        default=None, description="Fail a trial with fewer compactions than this."
    )
    max_compactions: Count | None = Field(
        default=None, description="Fail a trial with more compactions than this."
    )
    min_episode_evictions: Positive | None = Field(
        default=None, description="Fail a trial in which fewer episodes than this were evicted."
    )
    disable_episodes: bool = Field(
        default=False, description="Never evict episodes from the built-in agent's context."
    )

    mock: MockScript | None = Field(
        default=None, description="The script that answers the agent in mock mode."
    )
    mock_by_repetition: dict[Annotated[str, AfterValidator(_repetition)], MockScript] = Field(
        default_factory=dict, description="Scripts that replace `mock` on a repetition, counted from 1."
    )
    shared_workspace_peer: Peer | None = Field(
        default=None, description="A second agent that works in the worktree while the first is interrupted."
    )
    prove: Prove | None = Field(
        default=None, description="Waivers and counterexamples for `bonsai eval prove`."
    )
    budgets: Budgets = Field(
        default=Budgets(), description="Limits on the trial. They override the suite's key by key."
    )
    graders: list[AnyGrader] = Field(
        default_factory=no_items, description="The checks that decide whether a trial passes."
    )

    def script(self, repetition: int) -> MockScript | None:
        return self.mock_by_repetition.get(str(repetition), self.mock)

    def scripts(self) -> Iterator[tuple[Key, MockScript]]:
        """Each script of the primary agent, with its key in this table."""
        if self.mock:
            yield ("mock",), self.mock
        for repetition, script in self.mock_by_repetition.items():
            yield ("mock_by_repetition", repetition), script

    @property
    def fixture_folder(self) -> str | None:
        return self.fixture if isinstance(self.fixture, str) else None

    @property
    def fixture_name(self) -> str:
        """The name by which messages and a run's provenance know the fixture."""
        return str(self.fixture or "an empty folder")

    def _patches(self) -> Iterator[tuple[Key, str | Revision]]:
        scripts = list(self.scripts())
        for index, example in enumerate(self.prove.counterexamples if self.prove else ()):
            scripts.append((("prove", "counterexamples", index, "mock"), example.mock))
        return (((*key, "patch"), script.patch) for key, script in scripts if script.patch)

    def patch_files(self) -> list[tuple[Key, str]]:
        return [(key, patch) for key, patch in self._patches() if isinstance(patch, str)]

    def own_files(self) -> list[str]:
        """The files that hold its prompt and patches, relative to the suite's folder."""
        return [*filter(None, [self.prompt_file]), *(file for _, file in self.patch_files())]

    def revisions(self) -> Iterator[tuple[Key, Revision]]:
        """The patches and hidden tests that come from commits, each with its key in this table."""
        yield from ((key, patch) for key, patch in self._patches() if isinstance(patch, Revision))
        for index, grader in enumerate(self.graders):
            yield from ((("graders", index, name), each) for name, each in grader.revisions().items())

    @property
    def scripted_messages(self) -> list[str]:
        """The prompt, and the later messages that a mock run is sure to send."""
        later = (self.user.mock or [])[: self.user.max_turns] if self.user else self.turns
        return [self.prompt, *later]

    @property
    def cells(self) -> dict[str, object]:
        """For a data set's task: the values that its row gave to its graders, by column."""
        return self._cells or {}

    @property
    def has_cancel_key(self) -> bool:
        return self.cancel_after_provider_attempts is not None or self.cancel_after_ms is not None

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        always = self._one_prompt(folder), self._revisions_without_git(), self._ungraded()
        if self.__pydantic_fields_set__ <= _PLAIN_KEYS:  # As most of a data set's many tasks are.
            return independently(*always, self._answers_without_messages())
        return independently(
            *always,
            self._error_text_without_error(),
            self._two_cancel_keys(),
            self._limit_without_auto_reply(),
            self._messages_beside_a_user(),
            self._answers_without_messages(),
            self._resume_without_cancel(),
            self._prompt_without_resume(),
            self._crossed_compaction_bounds(),
            self._evictions_without_episodes(),
            self._peer_without_interruption(),
            self._peer_without_pause(),
            self._databases_on_one_path(),
        )

    def _one_prompt(self, folder: Path) -> Iterator[Mistake]:
        if self.prompt_file and self.prompt:
            yield Mistake(("prompt_file",), "cannot be used with `prompt`", "keep one")
        elif self.prompt_file:
            try:
                prompt_in(folder / self.prompt_file)
            except ValueError as error:
                yield Mistake(("prompt_file",), f"`{self.prompt_file}` {error.args[0]}", error.args[1])
        elif not self.prompt:
            yield Mistake(("prompt",), "is required", "add it")

    def _revisions_without_git(self) -> Iterator[Mistake]:
        if not isinstance(self.fixture, GitFixture):
            fix = "give the task `fixture = { git = ..., rev = ... }`"
            for key, _ in self.revisions():
                yield Mistake((*key, "rev"), "needs a fixture that comes from git", fix)

    def _ungraded(self) -> Iterator[Mistake]:
        if self.expected_status == "completed" and all(g.severity == "advisory" for g in self.graders):
            cause = "has only advisory graders" if self.graders else "has no grader"
            fix = "add a required [[tasks.graders]] table"
            yield Mistake(("graders",), f"the task {cause}, so any answer would pass", fix)

    def _error_text_without_error(self) -> Iterator[Mistake]:
        if self.expected_error_contains and self.expected_status != "error":
            yield Mistake(("expected_error_contains",), "needs an error", 'set `expected_status = "error"`')

    def _limit_without_auto_reply(self) -> Iterator[Mistake]:
        if "max_auto_replies" in self.model_fields_set and not self.auto_reply:
            yield Mistake(("max_auto_replies",), "limits nothing", "set `auto_reply` to the text to send")

    def _messages_beside_a_user(self) -> Iterator[Mistake]:
        if self.user:
            for key in ("turns", "auto_reply", "queued_messages", "resume_prompt"):
                if getattr(self, key):
                    cause = "cannot be used with `user`, which writes every message after the prompt"
                    yield Mistake((key,), cause, "keep one")

    def _answers_without_messages(self) -> Iterator[Mistake]:
        most = len(self.turns) + (self.max_auto_replies if self.auto_reply else 0)
        fix = "add to `turns`, or set `auto_reply`"
        if self.user:
            if self.user.mock is None:
                return
            most, fix = len(self.user.mock), "add to the user's `mock`"
        for key, script in self.scripts():
            if len(script.follow_up_responses) > most:
                cause = f"answers more messages than the task can send, which is {most}"
                yield Mistake((*key, "follow_up_responses"), cause, fix)

    def _two_cancel_keys(self) -> Iterator[Mistake]:
        if self.cancel_after_provider_attempts and self.cancel_after_ms:
            yield Mistake(
                ("cancel_after_ms",), "cannot be used with `cancel_after_provider_attempts`", "keep one"
            )

    def _resume_without_cancel(self) -> Iterator[Mistake]:
        if self.resume_after_interruption and not self.has_cancel_key:
            fix = "set `cancel_after_provider_attempts` or `cancel_after_ms`"
            yield Mistake(("resume_after_interruption",), "nothing interrupts this task", fix)

    def _prompt_without_resume(self) -> Iterator[Mistake]:
        if self.resume_prompt and not self.resume_after_interruption:
            yield Mistake(("resume_prompt",), "would never be sent", "set `resume_after_interruption = true`")

    def _crossed_compaction_bounds(self) -> Iterator[Mistake]:
        least, most = self.min_compactions, self.max_compactions
        if least is not None and most is not None and least > most:
            yield Mistake(("min_compactions",), f"is above `max_compactions`, which is {most}", "lower it")

    def _evictions_without_episodes(self) -> Iterator[Mistake]:
        if self.min_episode_evictions and self.disable_episodes:
            yield Mistake(("min_episode_evictions",), "cannot be met with `disable_episodes`", "keep one")

    def _peer_without_interruption(self) -> Iterator[Mistake]:
        if self.shared_workspace_peer and not (
            self.resume_after_interruption and self.cancel_after_provider_attempts
        ):
            fix = "set `cancel_after_provider_attempts` and `resume_after_interruption = true`"
            yield Mistake(("shared_workspace_peer",), "runs only while the task is interrupted", fix)

    def _peer_without_pause(self) -> Iterator[Mistake]:
        if not self.shared_workspace_peer:
            return
        for key, script in list(self.scripts()) or [(("mock",), MockScript())]:
            if script.wait_for_cancellation_after_tool_turns is None:
                fix = "set `wait_for_cancellation_after_tool_turns` in it"
                yield Mistake(key, "must pause for `shared_workspace_peer` to run", fix)

    def _databases_on_one_path(self) -> Iterator[Mistake]:
        seen = set()
        for index, database in enumerate(self.databases):
            path = PurePosixPath(database.path.lower())
            if path in seen:
                yield Mistake(("databases", index, "path"), f"`{database.path}` is used twice", "rename one")
            seen.add(path)

"""The sandbox interface: commands, their results, and resource limits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Protocol

from pydantic import Field

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.spec import Spec

MB = 2**20
_Bound = Annotated[int, Field(gt=0, le=2**31)]


@dataclass(frozen=True, slots=True)
class Command:
    argv: Sequence[str]
    timeout: float | None
    cwd: str = "."  # Relative to the worktree.
    env: Mapping[str, str] = field(default_factory=dict)  # Added to the scrubbed environment.
    stdin: bytes = b""
    max_output: int = 30_000  # Bytes kept of each stream.
    split_stderr: bool = False  # Otherwise it is interleaved into `output`.
    background: bool = False  # Return once it has started, and let it run until the sandbox closes.
    stdout_to: Path | None = None  # A host file that also gets the whole stdout, up to a cap.
    trusted: bool = False  # It may reach the layout's reserved folders.
    # For a dialogue with the command: a descriptor to read in place of `stdin`, and a listener to its stdout.
    stdin_from: int | None = None
    on_output: Callable[[bytes], None] | None = None


@dataclass(frozen=True, slots=True)
class Finished:
    # 128 + N after signal N; 126 or 127 if it could not start; None if stopped or in the background.
    exit_code: int | None
    output: str
    stderr: str = ""
    timed_out: bool = False
    cancelled: bool = False
    truncated: bool = False  # The middle of stdout or stderr was cut.
    output_truncated: bool = False


class Sandbox(Protocol):
    @property
    def root(self) -> str:
        """The worktree, as commands see it."""

    @property
    def folder(self) -> Path:
        """The host folder that holds its HOME, /tmp and scratch folder. It may not exist yet."""

    @property
    def scratch(self) -> Path:
        """A private, writable folder outside the worktree, as the host sees it. `close` removes it."""

    @property
    def scratch_inside(self) -> str:
        """The same folder, as commands see it."""

    @property
    def home(self) -> Path:
        """The commands' HOME, as the host sees it."""

    @property
    def home_inside(self) -> str:
        """The same folder, as commands see it."""

    def host_of(self, inside: str) -> Path:
        """One of the layout's folders, as the host sees it."""

    def run(self, command: Command, cancel: CancelToken) -> Finished:
        """Run a command, from any thread. Raises Fault if the sandbox never started, or the runner fails."""

    def close(self) -> None:
        """Kill every process, and return once they are dead."""


class Limits(Spec):
    """How much of the machine a sandbox may use."""

    memory_mb: _Bound = Field(default=8192, description="The most memory that a command may use, in MiB.")
    processes: _Bound = Field(default=2048, description="The most processes that may run at once.")
    file_size_mb: _Bound = Field(
        default=4096, description="The largest file that a command may write, in MiB."
    )

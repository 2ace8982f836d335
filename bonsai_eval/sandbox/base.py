"""What a sandbox is asked to do, and what it answers.

MERGED: How much of the machine a sandbox may use.
"""

from collections.abc import Mapping, Sequence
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


@dataclass(frozen=True, slots=True)
class Finished:
    # 128 + N after signal N; 126 or 127 if it could not start; None if stopped or in the background.
    exit_code: int | None
    output: str
    stderr: str = ""
    timed_out: bool = False
    cancelled: bool = False
    truncated: bool = False  # Either stream lacks its middle.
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
        """On return, every process is dead."""


class Limits(Spec):
    memory_mb: _Bound = 8192
    processes: _Bound = 2048
    file_size_mb: _Bound = 4096

"""What a tool is, and the helpers that tools share for the worktree's paths and for a file's text.

The helpers raise `Refused` or `Failed`, in words that a model can act on.
"""

import difflib
import posixpath
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate, islice
from typing import ClassVar, Generic, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.events import Effect, Event
from bonsai_eval.core.messages import ToolSpec
from bonsai_eval.core.text import clip
from bonsai_eval.workspace.files import Files, OutsideWorktree, TooLarge

MAX_FILE_BYTES = 20_000_000
MAX_PATH_CHARS = 4096
_MAX_NAMES_COMPARED = 200
BOM = "\ufeff"


class Arguments(BaseModel):
    """A tool's arguments. Their JSON Schema is what the model is shown."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class RawArguments(Arguments):
    """The arguments as unparsed text, for a tool that has its own spec and validates them itself."""

    text: str


class Refused(Exception):
    """A guard kept the call from running. The message goes back to the model."""

    def __init__(self, message: str, stop: str | None = None) -> None:
        super().__init__(message)
        self.stop = stop  # Why the run must end, if it must.


class Failed(Exception):
    """The call ran and went wrong. The message goes back to the model."""


class Access(NamedTuple):
    """What a call touches, which decides the calls that may run at the same time."""

    mode: Literal["read", "write", "parallel-command", "alone"]
    path: str = "."
    ordered: bool = False  # Its result depends on earlier reads of this path, so it waits for them.


@dataclass(slots=True)
class Invocation:
    """One call in progress. A tool adds the facts that only it knows to `events`."""

    number: int
    cancel: CancelToken
    events: list[Event] = field(default_factory=list)


class Output(NamedTuple):
    text: str
    ok: bool = True
    check: str | None = None  # The command, if it was a build, test or lint.
    stop: str | None = None  # Why the run must end, if it must.


A = TypeVar("A", bound=Arguments)


class Tool(ABC, Generic[A]):
    name: ClassVar[str]
    description: ClassVar[str]
    effect: ClassVar[Effect]
    arguments: type[A]
    own_spec: ToolSpec | None = None  # In place of `name`, `description` and the schema of `arguments`.
    brief = False  # Show the model only the description's first sentence, and bare arguments.

    def effect_of(self, arguments: A) -> Effect:
        return self.effect

    def access(self, arguments: A) -> Access:
        return Access("alone")

    @abstractmethod
    def run(self, arguments: A, invocation: Invocation) -> Output: ...


def locate(files: Files, path: str) -> str:
    """The path relative to the worktree, with symlinks resolved."""
    if "\0" in path or len(path) > MAX_PATH_CHARS:
        raise Refused(f"a path cannot hold a NUL character, or more than {MAX_PATH_CHARS} characters.")
    try:
        return files.resolve(path or ".")
    except OutsideWorktree:
        raise Refused(f"{clip(path, 200)} is outside the worktree. Use a path inside the project.") from None


def is_inside(files: Files, path: str, skills_folder: str | None = None) -> bool:
    """The trial's copy of its skills counts too, so that their scripts may run like the project's own."""
    if skills_folder and posixpath.normpath(path).startswith(f"{skills_folder}/"):
        return True
    try:
        locate(files, path)
    except (Refused, OSError):
        return False
    return True


def exists(files: Files, path: str) -> bool:
    try:
        return files.kind(locate(files, path)) is not None
    except (Refused, OSError):
        return False


def reading(files: Files, path: str, *, ordered: bool = False) -> Access:
    path = locate(files, path)
    # The error for a missing path names its neighbours, so it depends on its whole folder.
    return Access("read", path if files.kind(path) else parent(path), ordered)


def writing(files: Files, path: str) -> Access:
    path = locate(files, path)
    # Ignore rules decide what a search anywhere in their folder finds.
    return Access("write", parent(path) if posixpath.basename(path) == ".gitignore" else path)


def parent(path: str) -> str:
    return posixpath.dirname(path) or "."


def below(folder: str, path: str) -> str:
    return path if folder == "." else path[len(folder) + 1 :]


def load(files: Files, path: str) -> bytes | None:
    """A file's bytes, or None if nothing is there."""
    try:
        return files.read(path, MAX_FILE_BYTES)
    except TooLarge:
        raise Failed(
            f"{path} is over {MAX_FILE_BYTES // 10**6} MB. Use `bash` with head, tail or grep."
        ) from None
    except OSError:
        kind = files.kind(path)
        if kind is None:
            return None
        if kind == "file":
            raise
        raise Failed(f"{path} is {'a folder' if kind == 'folder' else 'not a regular file'}.") from None


def not_found(files: Files, path: str) -> Failed:
    folder, nearest = parent(path), []
    if files.kind(folder) == "folder":
        entries = islice(files.walk(folder, skip_ignored=True), _MAX_NAMES_COMPARED)
        names = [below(folder, name) for name, _ in entries]
        nearest = difflib.get_close_matches(below(folder, path), names, n=1, cutoff=0.7)
    hint = f" Did you mean {posixpath.normpath(f'{folder}/{nearest[0]}')}?" if nearest else ""
    return Failed(f"{path} does not exist.{hint}")


def is_binary(content: bytes) -> bool:
    return b"\0" in content[:8192]


def decode(content: bytes) -> str:
    return content.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def lines_of(text: str) -> list[str]:
    """Lines as compilers number them. `splitlines` would also break at a form feed."""
    lines = text.removeprefix(BOM).replace("\r\n", "\n").split("\n")
    return lines if lines[-1] else lines[:-1]


def shorten(line: str, limit: int) -> str:
    return line if len(line) <= limit else f"{line[:limit]} [... {len(line) - limit} more characters]"


def numbered(lines: Iterable[str], first: int) -> str:
    return "\n".join([f"{number}\t{line}" for number, line in enumerate(lines, first)])


def fitting(lines: Iterable[str], max_line_chars: int, max_chars: int) -> list[str]:
    """As many of the first lines as fit once shortened, and at least one."""
    kept = list(islice(lines, max_chars))
    if max(map(len, kept), default=0) > max_line_chars:
        kept = [shorten(line, max_line_chars) for line in kept]
    if sum(map(len, kept)) + len(kept) <= max_chars:
        return kept
    return kept[: max(1, bisect_right(list(accumulate(len(line) + 1 for line in kept)), max_chars))]

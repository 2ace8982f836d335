"""The `glob` and `grep` tools: files by name and by content.

The patterns come from a model, so globs never backtrack and regular expressions have time and size limits.
"""

import posixpath
import re
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import Field

from bonsai_eval.agents.tools.base import (
    A,
    Access,
    Arguments,
    Failed,
    Invocation,
    Output,
    Refused,
    Tool,
    below,
    decode,
    is_binary,
    lines_of,
    load,
    locate,
    not_found,
    reading,
    shorten,
)
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.events import Inspected
from bonsai_eval.core.text import MAX_REPEATS, count, repeats
from bonsai_eval.workspace.files import Files

MAX_RESULT_CHARS = 30_000

_MAX_GLOB_CHARS = 1000
_MAX_ALTERNATIVES = 100
_BRACES = re.compile(r"\{([^{}]*)\}")

MAX_SECONDS_PER_FILE = 5.0
MAX_SECONDS = 60.0
_MAX_REGEX_CHARS = 4000

_MAX_LINE_CHARS = 500
# Any other type is taken as an extension.
_EXTENSIONS = {
    "c": "c,h",
    "cpp": "cpp,cc,cxx,h,hpp,hh",
    "csharp": "cs",
    "html": "html,htm",
    "javascript": "js,jsx,mjs,cjs",
    "js": "js,jsx,mjs,cjs",
    "kotlin": "kt,kts",
    "markdown": "md,markdown",
    "py": "py,pyi",
    "python": "py,pyi",
    "ruby": "rb",
    "rust": "rs",
    "sh": "sh,bash,zsh",
    "ts": "ts,tsx,mts,cts",
    "typescript": "ts,tsx,mts,cts",
    "yaml": "yaml,yml",
}


class SearchTool(Tool[A]):
    effect = "inspection"

    def __init__(self, files: Files) -> None:
        self._files = files

    @abstractmethod
    def _search(self, arguments: A, cancel: CancelToken) -> str: ...

    def run(self, arguments: A, invocation: Invocation) -> Output:
        try:
            text = self._search(arguments, invocation.cancel)
        except (Failed, OSError):
            invocation.events.append(Inspected(invocation.number, None, "failed"))
            raise
        invocation.events.append(Inspected(invocation.number, None, "executed", len(text)))
        return Output(text)

    def _walk(self, path: str, cancel: CancelToken) -> Iterator[tuple[str, bool]]:
        """Everything but folders at or under a path, each with whether it is a regular file."""
        kind = self._files.kind(path)
        if kind is None:
            raise not_found(self._files, path)
        for name, found in self._files.walk(path, skip_ignored=True) if kind == "folder" else [(path, kind)]:
            cancel.check()
            if found != "folder":
                yield name, found == "file"


def bounded(results: Iterator[str], limit: int, max_chars: int) -> str:
    """The first results that fit, with a note if there are more. The search stops there."""
    shown: list[str] = []
    for result in results:
        if len(shown) == limit or len(result) > max_chars:
            shown = shown or [result[:max_chars]]
            return "\n".join([*shown, "[more matches are not shown; narrow the search or raise its limits]"])
        shown.append(result)
        max_chars -= len(result) + 1
    return "\n".join(shown) or "No matches. Files that git ignores are not searched."


class GlobArguments(Arguments):
    pattern: Annotated[str, Field(min_length=1)]
    path: str | None = None
    limit: Annotated[int, Field(ge=1)] = 200

    def split(self) -> tuple[str, str]:
        """The folder to walk, with the pattern's leading literal folders, and the rest of the pattern."""
        plain = re.split(r"[*?\[{]", self.pattern, maxsplit=1)[0]
        start = plain[: plain.rfind("/") + 1]
        folder = posixpath.join(self.path or ".", start)
        return folder, f"./{self.pattern[len(start) :]}" if start else self.pattern


class GlobTool(SearchTool[GlobArguments]):
    name = "glob"
    description = (
        "Find files by name, such as `src/**/*.{ts,js}`. A pattern with no slash matches at any depth."
    )
    arguments = GlobArguments

    def access(self, arguments: GlobArguments) -> Access:
        return reading(self._files, arguments.split()[0])

    def _search(self, arguments: GlobArguments, cancel: CancelToken) -> str:
        start, pattern = arguments.split()
        folder, glob = locate(self._files, start), Glob(pattern)
        if self._files.kind(folder) is None and self._files.kind(locate(self._files, arguments.path or ".")):
            return f"No matches: there is no folder {folder}."
        names = (name for name, _ in self._walk(folder, cancel) if glob.matches(below(folder, name)))
        return bounded(names, arguments.limit, MAX_RESULT_CHARS)


class Glob:
    """`*`, `?`, `[]`, `{a,b}` and `**`. A pattern with no slash matches a name at any depth."""

    def __init__(self, pattern: str) -> None:
        if len(pattern) > _MAX_GLOB_CHARS:
            raise Refused(f"a glob cannot be longer than {_MAX_GLOB_CHARS} characters.")
        self._alternatives = [_segments(alternative) for alternative in _expand(pattern)]

    def matches(self, path: str) -> bool:
        names = path.split("/")
        return any(_matches(segments, names) for segments in self._alternatives)


def _expand(pattern: str) -> list[str]:
    pending = [pattern]
    done: list[str] = []
    while pending:
        if len(pending) + len(done) > _MAX_ALTERNATIVES:
            raise Refused(f"a glob cannot have more than {_MAX_ALTERNATIVES} alternatives.")
        text = pending.pop()
        if braces := _BRACES.search(text):
            pending += [text[: braces.start()] + each + text[braces.end() :] for each in braces[1].split(",")]
        else:
            done.append(text)
    return done


def _segments(pattern: str) -> list[str]:
    segments = [segment for segment in pattern.split("/") if segment not in ("", ".")]
    if pattern.endswith("/"):
        segments.append("**")
    return segments if "/" in pattern else ["**", *segments]


def _matches(segments: list[str], names: list[str]) -> bool:
    consumed = {0}  # How many names the segments so far can have matched.
    for segment in segments:
        if segment == "**":
            consumed = set(range(min(consumed), len(names) + 1))
        else:
            consumed = {n + 1 for n in consumed if n < len(names) and fnmatchcase(names[n], segment)}
        if not consumed:
            return False
    return len(names) in consumed


class GrepArguments(Arguments):
    pattern: Annotated[str, Field(min_length=1)]
    path: str | None = None
    glob: Annotated[str | None, Field(description="Only these files, such as *.py")] = None
    type: Annotated[str | None, Field(description="A language or extension")] = None
    mode: Literal["files_with_matches", "content", "count"] = "files_with_matches"
    multiline: bool = False
    limit: Annotated[int, Field(ge=1)] = 100
    context_lines: Annotated[int, Field(ge=0)] = 0
    max_chars: Annotated[int, Field(ge=1)] = 20_000


class GrepTool(SearchTool[GrepArguments]):
    name = "grep"
    description = (
        "Search file contents with a regular expression; start it with (?i) to ignore case. "
        "Use mode `content` to see the matching lines."
    )
    arguments = GrepArguments

    def access(self, arguments: GrepArguments) -> Access:
        return reading(self._files, arguments.path or ".")

    def _search(self, arguments: GrepArguments, cancel: CancelToken) -> str:
        root = locate(self._files, arguments.path or ".")
        matcher, wanted = Matcher(arguments.pattern, arguments.multiline), _filter(arguments, root)
        unread: list[str] = []

        def results() -> Iterator[str]:
            for path, regular in self._walk(root, cancel):
                if not regular or not wanted(path):
                    continue
                try:
                    content = load(self._files, path) or b""
                except (Failed, PermissionError):
                    unread.append(path)
                    continue
                lines = [] if is_binary(content) else lines_of(decode(content))
                if matched := matcher.lines_matched(lines):
                    yield from _show(path, lines, matched, arguments)

        text = bounded(results(), arguments.limit, min(arguments.max_chars, MAX_RESULT_CHARS))
        if unread:
            text += f"\n[{count(len(unread), 'file')} too large or unreadable to search, such as {unread[0]}]"
        return text


def _filter(arguments: GrepArguments, root: str) -> Callable[[str], bool]:
    if arguments.type and not arguments.type.replace("+", "").isalnum():
        raise Refused(
            "`type` is a language or an extension, such as `rust` or `toml`. Use `glob` for patterns."
        )
    kind = Glob(f"*.{{{_EXTENSIONS.get(arguments.type, arguments.type)}}}") if arguments.type else None
    pattern = arguments.glob or ""
    glob = Glob(pattern.removeprefix("!")) if pattern else None

    def wanted(path: str) -> bool:
        if kind and not kind.matches(posixpath.basename(path)):
            return False
        # Models write a glob from the project's root as often as from `path`.
        return not glob or (glob.matches(path) or glob.matches(below(root, path))) != pattern.startswith("!")

    return wanted


def _show(path: str, lines: list[str], matched: list[int], arguments: GrepArguments) -> Iterator[str]:
    if arguments.mode != "content":
        yield path if arguments.mode == "files_with_matches" else f"{path}:{len(matched)}"
        return
    context, shown = arguments.context_lines, 0
    for number, following in zip(matched, [*matched[1:], len(lines)], strict=True):
        start, stop = max(number - context, shown), min(number + context + 1, following)
        block = ["--"] if context and 0 < shown < start else []
        for each in range(start, stop):
            mark = ":" if each == number else "-"
            block.append(f"{path}{mark}{each + 1}{mark}{shorten(lines[each], _MAX_LINE_CHARS)}")
        shown = stop
        yield "\n".join(block)


class Matcher:
    """A model's regular expression, with limits on its size and running time."""

    def __init__(self, pattern: str, multiline: bool) -> None:
        import regex  # Unlike `re`, it can be stopped. Most trials never search.

        if len(pattern) > _MAX_REGEX_CHARS or repeats(pattern) > MAX_REPEATS:
            raise Refused("the pattern is too long, or its repeat counts are too large.")
        try:
            self._pattern = regex.compile(pattern, regex.MULTILINE | (regex.DOTALL if multiline else 0))
        except (regex.error, ValueError) as error:
            raise Refused(f"the pattern is not a valid regular expression: {error}.") from None
        self._multiline = multiline
        # Search a whole file first to rule it out, unless the pattern could then match differently.
        self._screens = not re.search(r"\[\^|\\[AZzGsWD]|\(\?[^:i]", pattern)
        self._deadline = time.monotonic() + MAX_SECONDS

    def lines_matched(self, lines: list[str]) -> list[int]:
        deadline = min(self._deadline, time.monotonic() + MAX_SECONDS_PER_FILE)
        try:
            if self._multiline:
                return list(dict.fromkeys(self._spanned(lines, deadline)))
            if self._screens and not self._occurs("\n".join(lines), deadline):
                return []
            return [number for number, line in enumerate(lines) if self._occurs(line, deadline)]
        except (TimeoutError, MemoryError):
            raise Failed("the search took too long. Simplify the pattern, or narrow `path`.") from None

    def _occurs(self, text: str, deadline: float) -> bool:
        return self._pattern.search(text, timeout=_left(deadline)) is not None

    def _spanned(self, lines: list[str], deadline: float) -> Iterator[int]:
        text, line, counted = "\n".join(lines), 0, 0
        for found in self._pattern.finditer(text, timeout=_left(deadline)) if lines else ():
            line += text.count("\n", counted, found.start())
            counted = found.start()
            yield from range(line, line + found.group()[:-1].count("\n") + 1)


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds

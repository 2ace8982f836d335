"""The `grep` tool: files by content."""

import posixpath
from collections.abc import Callable, Iterator
from typing import Annotated, Literal

from pydantic import Field

from bonsai_eval.agents.tools.base import Access, Arguments, Failed, Refused
from bonsai_eval.agents.tools.content import decode, is_binary, lines_of, shorten
from bonsai_eval.agents.tools.globs import Glob
from bonsai_eval.agents.tools.matcher import Matcher
from bonsai_eval.agents.tools.searching import MAX_RESULT_CHARS, SearchingTool, bounded
from bonsai_eval.agents.tools.worktree import below, load, locate, reading
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.text import count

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


class GrepTool(SearchingTool[GrepArguments]):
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

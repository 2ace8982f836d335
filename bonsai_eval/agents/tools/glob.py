"""The `glob` tool: files by name."""

import posixpath
import re
from typing import Annotated

from pydantic import Field

from bonsai_eval.agents.tools.base import Access, Arguments
from bonsai_eval.agents.tools.globs import Glob
from bonsai_eval.agents.tools.searching import MAX_RESULT_CHARS, SearchingTool, bounded
from bonsai_eval.agents.tools.worktree import below, locate, reading
from bonsai_eval.core.cancel import CancelToken


class GlobArguments(Arguments):
    pattern: Annotated[str, Field(min_length=1)]
    path: str | None = None
    limit: Annotated[int, Field(ge=1)] = 200

    def split(self) -> tuple[str, str]:
        """The folder to walk, which takes in the pattern's plain start, and the pattern under it."""
        plain = re.split(r"[*?\[{]", self.pattern, maxsplit=1)[0]
        start = plain[: plain.rfind("/") + 1]
        folder = posixpath.join(self.path or ".", start)
        return folder, f"./{self.pattern[len(start) :]}" if start else self.pattern


class GlobTool(SearchingTool[GlobArguments]):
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

"""What `grep` and `glob` have in common."""

from abc import abstractmethod
from collections.abc import Iterator

from bonsai_eval.agents.tools.base import A, Failed, Invocation, Output, Tool
from bonsai_eval.agents.tools.worktree import not_found
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.events import Inspected
from bonsai_eval.workspace.files import Files

MAX_RESULT_CHARS = 30_000


class SearchingTool(Tool[A]):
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
    """The first results, taking no more than are shown and one to tell that there are others."""
    shown: list[str] = []
    for result in results:
        if len(shown) == limit or len(result) > max_chars:
            shown = shown or [result[:max_chars]]
            return "\n".join([*shown, "[more matches are not shown; narrow the search or raise its limits]"])
        shown.append(result)
        max_chars -= len(result) + 1
    return "\n".join(shown) or "No matches. Files that git ignores are not searched."

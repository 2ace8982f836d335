"""What `write` and `edit` have in common."""

from bonsai_eval.agents.tools.base import A, Invocation, Refused, Tool
from bonsai_eval.agents.tools.reads import ReadTracker
from bonsai_eval.agents.tools.worktree import MAX_FILE_BYTES, locate
from bonsai_eval.core.events import Mutated
from bonsai_eval.core.policy import Autonomy
from bonsai_eval.core.text import well_formed
from bonsai_eval.workspace.files import Files


class ChangingTool(Tool[A]):
    effect = "workspace-mutation"

    def __init__(self, files: Files, reads: ReadTracker, autonomy: Autonomy) -> None:
        self._files = files
        self._reads = reads
        self._autonomy = autonomy

    def _target(self, path: str) -> str:
        if self._autonomy == "ask":
            raise Refused("permission denied: autonomy `ask` allows inspection only. Describe the change.")
        path = locate(self._files, path)
        # Git runs what its config and hooks name, so a write there would turn `git status` into anything.
        if self._autonomy != "yolo" and ".git" in path.lower().split("/"):
            raise Refused(f"permission denied: {path} belongs to git. Change the project's own files.")
        return path

    def _save(self, path: str, content: bytes, invocation: Invocation) -> None:
        refuse_oversized(len(content))
        self._files.write(path, content)
        invocation.events.append(Mutated(invocation.number, well_formed(path)))


def refuse_oversized(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Refused(f"the file would be over {MAX_FILE_BYTES // 10**6} MB. Nothing was changed.")


def refuse_placeholder(text: str) -> None:
    """Models imitate the markers that stand for text removed from their history."""
    line = text.strip()
    marker = line.startswith(("<content elided:", "<omitted:")) and line.endswith(">")
    if marker and "\n" not in line and len(well_formed(line).encode()) < 400:
        raise Refused("that text is a placeholder for removed content. Send the real text in full.")

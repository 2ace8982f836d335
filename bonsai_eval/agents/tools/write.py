"""The `write` tool: a whole file at once."""

from bonsai_eval.agents.tools.base import Access, Arguments, Invocation, Output
from bonsai_eval.agents.tools.changing import ChangingTool, refuse_placeholder
from bonsai_eval.agents.tools.content import decode, encode, is_binary, lines_of
from bonsai_eval.agents.tools.diff import describe_change
from bonsai_eval.agents.tools.worktree import load, writing
from bonsai_eval.core.text import count


class WriteArguments(Arguments):
    path: str
    content: str


class WriteTool(ChangingTool[WriteArguments]):
    name = "write"
    description = (
        "Create a file, or replace one that you have read in full. "
        "Parent folders are created. Prefer `edit` for part of a file."
    )
    arguments = WriteArguments

    def access(self, arguments: WriteArguments) -> Access:
        return writing(self._files, arguments.path)

    def run(self, arguments: WriteArguments, invocation: Invocation) -> Output:
        path = self._target(arguments.path)
        refuse_placeholder(arguments.content)
        before, after = load(self._files, path), encode(arguments.content)
        if before != after:
            if before is not None:
                self._reads.require_complete_read(path, before)
            self._save(path, after, invocation)
        self._reads.wrote(path, after)
        if before == after:
            return Output(f"{path} already has this content.")
        if before is None or is_binary(before):
            size = count(len(lines_of(arguments.content)), "line")
            return Output(f"{'Created' if before is None else 'Replaced'} {path} ({size})")
        return Output(f"Wrote {path} {describe_change(decode(before), arguments.content)}")

"""The `edit` tool: exact replacements, all of which land or none."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from bonsai_eval.agents.tools.base import Access, Arguments, Failed, Invocation, Output
from bonsai_eval.agents.tools.changing import ChangingTool, refuse_placeholder
from bonsai_eval.agents.tools.content import decode, encode, is_binary
from bonsai_eval.agents.tools.diff import describe_change
from bonsai_eval.agents.tools.replacing import replace
from bonsai_eval.agents.tools.worktree import load, locate, not_found, parent, writing


class Replacement(Arguments):
    old_string: str
    new_string: str
    replace_all: bool = False


class EditArguments(Arguments):
    path: str
    old_string: str | None = None
    new_string: str | None = None
    replace_all: bool = False
    edits: Annotated[
        list[Replacement], Field(default_factory=list, description="Several, in order; all or none apply")
    ]

    @property
    def replacements(self) -> list[Replacement]:
        old, new = self.old_string or "", self.new_string or ""
        return self.edits or [Replacement(old_string=old, new_string=new, replace_all=self.replace_all)]

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if (self.old_string or self.new_string) if self.edits else None in (self.old_string, self.new_string):
            raise ValueError("Give either `old_string` and `new_string`, or `edits`")
        if not all(replacement.old_string for replacement in self.replacements):
            raise ValueError("`old_string` is empty; use `write` to create a file")
        return self


class EditTool(ChangingTool[EditArguments]):
    name = "edit"
    description = (
        "Replace exact text in a file that you have read. `old_string` must match once, unless "
        "`replace_all`: copy it with its indentation and without line numbers. Returns the diff."
    )
    arguments = EditArguments

    def access(self, arguments: EditArguments) -> Access:
        path = locate(self._files, arguments.path)
        # The error for a missing file names its neighbours.
        return writing(self._files, path if self._files.kind(path) else parent(path))

    def run(self, arguments: EditArguments, invocation: Invocation) -> Output:
        path = self._target(arguments.path)
        for replacement in arguments.replacements:
            refuse_placeholder(replacement.new_string)
        content = load(self._files, path)
        if content is None:
            raise not_found(self._files, path)
        self._reads.require_read(path, content)
        if is_binary(content):
            raise Failed(f"{path} is a binary file, which `edit` cannot change.")
        before = after = decode(content)
        for number, replacement in enumerate(arguments.replacements, 1):
            invocation.cancel.check()
            try:
                after = replace(
                    after, replacement.old_string, replacement.new_string, replacement.replace_all
                )
            except Failed as failure:
                which = f"in edit {number} of {len(arguments.edits)}, " if arguments.edits else ""
                raise Failed(f"{path} was not changed: {which}{failure}") from None
        if after == before:
            return Output(f"{path} already has this content.")
        content = encode(after)
        self._save(path, content, invocation)
        self._reads.edited(path, content)
        return Output(f"Edited {path} {describe_change(before, after)}")

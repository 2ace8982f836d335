"""The tools that the built-in agent gets from its table's `skills` and `mcp`."""

import json
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from bonsai_eval.agents.mcp import NoAnswer, Server, error_in
from bonsai_eval.agents.rpc import as_object, as_objects
from bonsai_eval.agents.setup import FRONT_MATTER, Skill
from bonsai_eval.agents.tools.base import Arguments, Failed, Invocation, Output, RawArguments, Refused, Tool
from bonsai_eval.agents.tools.toolbox import spec_of
from bonsai_eval.core.skills import SKILL_TOOLS
from bonsai_eval.core.text import Json, clip, suggest

MAX_RESULT_CHARS = 100_000


class SkillArguments(Arguments):
    name: str
    file: Annotated[str | None, Field(description="Another file of the skill, to read in its place")] = None


class SkillTool(Tool[SkillArguments]):
    name = "skill"
    description = "Load a skill's instructions, and follow them. Do that first if one of these fits the task:"
    effect = "local-state"
    arguments = SkillArguments

    def __init__(self, skills: Sequence[Skill], staged: Path, inside: str, taken: Collection[str]) -> None:
        """The skills' folders are in `staged`, and commands see a copy of that at `inside`.

        `taken` has the names of the world's operations, to which this tool's name gives way.
        """
        self._skills, self._staged, self._inside = {skill.name: skill for skill in skills}, staged, inside
        lines = [self.description, *(f"- {skill.name}: {skill.description}" for skill in skills)]
        name = next(name for name in SKILL_TOOLS if name not in taken)
        self.own_spec = replace(spec_of(self), name=name, description="\n".join(lines))

    def run(self, arguments: SkillArguments, invocation: Invocation) -> Output:
        if (skill := self._skills.get(name := arguments.name)) is None:
            raise Refused(f"there is no skill `{clip(name, 100)}`; {suggest(name, self._skills)}")
        inside, folder = f"{self._inside}/{name}", self._staged / name
        if not arguments.file:
            body = FRONT_MATTER.sub("", skill.text).strip()
            return Output(f"{body}\n\n[Its files are in {inside}. Give `file` to read one.]")
        path = Path(os.path.normpath(folder / arguments.file.removeprefix(f"{inside}/")))
        if not (path.is_relative_to(folder) and path.is_file()):
            raise Failed(f"the skill has no file {clip(arguments.file, 200)}.")
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return Output(clip(file.read(MAX_RESULT_CHARS + 1), MAX_RESULT_CHARS))


class McpTool(Tool[RawArguments]):
    """A server's tool. The server validates the arguments."""

    effect = "external-access"
    arguments = RawArguments

    def __init__(self, server: Server, name: str) -> None:
        self._server, self._name = server, name
        self.own_spec = server.tools[name]

    def run(self, arguments: RawArguments, invocation: Invocation) -> Output:
        try:
            if not isinstance(given := json.loads(arguments.text.strip() or "{}"), dict):
                raise ValueError
        except ValueError:
            raise Refused("the arguments must be a JSON object.") from None
        try:
            answer = self._server.ask(
                "tools/call", {"name": self._name, "arguments": given}, invocation.cancel
            )
        except NoAnswer as error:
            raise Failed(f"the server {error}") from None
        if "result" not in answer:
            raise Failed(error_in(answer))
        result = as_object(answer["result"])
        text = "\n".join(map(_text_of, as_objects(result.get("content"))))
        text = text or json.dumps(result.get("structuredContent", {}), ensure_ascii=False)
        return Output(clip(text, MAX_RESULT_CHARS), ok=not result.get("isError"))


def _text_of(block: Json) -> str:
    text = block.get("text", as_object(block.get("resource")).get("text", block.get("uri")))
    return f"[{block.get('type')} content, which cannot be shown]" if text is None else str(text)

"""Answers a preset's permission hook, so that autonomy levels mean the same as for the built-in agent."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from bonsai_eval.agents.base import AgentFailed
from bonsai_eval.agents.outside.tools import ProgramTools, command_in
from bonsai_eval.agents.permissions.levels import check_command, denial
from bonsai_eval.agents.tools.base import Refused, exists, is_inside, locate
from bonsai_eval.agents.tools.bash import MAX_COMMAND_BYTES
from bonsai_eval.core.policy import Autonomy
from bonsai_eval.core.text import well_formed
from bonsai_eval.gateway.validation import GatewayError, read_bytes
from bonsai_eval.workspace.files import Files


@dataclass(slots=True)
class PermissionHook:
    """An ASGI app. It takes `{"tool_name", "tool_input"}`, and answers 204, or 403 with the reason."""

    autonomy: Autonomy
    tools: ProgramTools
    files: Files
    edits_by_shell: bool
    own_programs: bool
    asked: bool = False

    def check_was_asked(self) -> None:
        """Fail the trial if the program ran commands without ever calling its hook."""
        if self.tools.ran_a_command and not self.asked and self.autonomy != "yolo":
            raise AgentFailed(
                f"the program ran commands without its hook, so autonomy `{self.autonomy}` did not hold; "
                'check its version, `args` and `files`, or set `autonomy = "yolo"`'
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.asked = True
        try:
            reason = await run_in_threadpool(self._answer, await read_bytes(Request(scope, receive)))
        except GatewayError:
            reason = denial(self.autonomy, "a call that is too large to be checked")
        if reason:
            self.tools.denied_a_call = True
        response = PlainTextResponse(well_formed(reason), 403) if reason else Response(status_code=204)
        await response(scope, receive, send)

    def _answer(self, body: bytes) -> str | None:
        try:
            question = json.loads(body)
            name, arguments = str(question["tool_name"]), question["tool_input"]
        except (ValueError, LookupError, TypeError, RecursionError):
            return denial(self.autonomy, "a call that cannot be read")
        return self._rule(name, arguments if isinstance(arguments, dict) else {})

    def _rule(self, name: str, arguments: Mapping[str, Any]) -> str | None:
        effect = self.tools.effect_of(name, arguments)
        if effect == "workspace-mutation" and self.autonomy == "ask":
            return denial(self.autonomy, "changing files")
        if effect != "command-execution":
            return None
        line, folder = (
            command_in(arguments),
            str(arguments.get("workdir") or arguments.get("dir_path") or "."),
        )
        if len(line) > MAX_COMMAND_BYTES:
            return denial(self.autonomy, f"a command of more than {MAX_COMMAND_BYTES:,} characters")
        start = self._located(folder)
        if start is None:
            return denial(self.autonomy, "working outside the worktree")
        return check_command(
            line,
            self.autonomy,
            start,
            partial(is_inside, self.files),
            edits_by_shell=self.edits_by_shell,
            own_programs=self.own_programs,
            exists=partial(exists, self.files),
        ).denial

    def _located(self, path: str) -> str | None:
        try:
            return locate(self.files, path)
        except (Refused, OSError):
            return None

"""Answers a preset's permission hook, so that autonomy levels mean the same as for the built-in agent."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from bonsai_eval.agents.base import AgentFailed
from bonsai_eval.agents.outside.preset import Preset
from bonsai_eval.agents.outside.tools import ProgramTools, command_in
from bonsai_eval.agents.permissions.levels import check_command, denial
from bonsai_eval.agents.tools.base import Refused, exists, is_inside, locate
from bonsai_eval.agents.tools.bash import MAX_COMMAND_BYTES
from bonsai_eval.core.events import Effect, Event, ToolDispatched, ToolReturned
from bonsai_eval.core.messages import ToolCall
from bonsai_eval.core.policy import Autonomy
from bonsai_eval.core.text import Json, well_formed
from bonsai_eval.gateway.validation import GatewayError, read_bytes
from bonsai_eval.workspace.files import Files


class ReportedCalls:
    """Records the calls that only the hook sees: those inside Codex's `exec`, and Aider's edits."""

    def __init__(
        self, preset: Preset, attempt: Callable[[ToolCall, Effect], int], record: Callable[[Event], None]
    ) -> None:
        self._preset, self._attempt, self._record = preset, attempt, record
        self._running: dict[str, int] = {}

    def begin(self, id: str, name: str, arguments: Json, effect: Effect, *, refused: bool) -> None:
        if not re.match(self._preset.reported_ids or "(?!)", id):
            return
        number = self._attempt(ToolCall("", well_formed(name), json.dumps(arguments)), effect)
        self._record(ToolReturned(number, "refused") if refused else ToolDispatched(number))
        if not refused:
            self._running[id] = number

    def end(self, id: str, *, failed: bool) -> None:
        if (number := self._running.pop(id, None)) is not None:
            self._record(ToolReturned(number, "failed" if failed else "succeeded"))


@dataclass(slots=True)
class PermissionHook:
    """An ASGI app. It takes `{"tool_name", "tool_input"}`, and answers 204, or 403 with the reason."""

    autonomy: Autonomy
    tools: ProgramTools
    files: Files
    edits_by_shell: bool
    own_programs: bool
    reported: ReportedCalls
    asked: bool = False

    def check_was_asked(self) -> None:
        """Fail the trial if the program has worked without calling its hook, since the last check.

        A program starts anew for each message, and may then read settings that it has written itself.
        """
        tools, asked = self.tools, self.asked
        ran, nested = tools.ran_effects, tools.ran_nested_calls
        tools.ran_effects, tools.ran_nested_calls, self.asked = set(), False, False
        fix = "check its version, `args`, `files` and any settings of its own in the worktree"
        if nested and not asked:
            raise AgentFailed(
                "the program ran a script's calls without its hook, so they were neither checked nor seen; "
                + fix
            )
        edited = self.autonomy == "ask" and "workspace-mutation" in ran
        if (edited or "command-execution" in ran) and not asked and self.autonomy != "yolo":
            raise AgentFailed(
                f"the program {'changed files' if edited else 'ran commands'} without its hook, so autonomy "
                f'`{self.autonomy}` did not hold; {fix}, or set `autonomy = "yolo"`'
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.asked = True
        try:
            reason = await run_in_threadpool(self._answer, await read_bytes(Request(scope, receive)))
        except GatewayError:
            reason = self._unless_yolo("a call that is too large to be checked")
        if reason:
            self.tools.denied_a_call = True
        response = PlainTextResponse(well_formed(reason), 403) if reason else Response(status_code=204)
        await response(scope, receive, send)

    def _unless_yolo(self, what: str) -> str | None:
        return None if self.autonomy == "yolo" else denial(self.autonomy, what)

    def _answer(self, body: bytes) -> str | None:
        try:
            question = json.loads(body)
            name, given = str(question["tool_name"]), question["tool_input"]
        except (ValueError, LookupError, TypeError, RecursionError):
            return self._unless_yolo("a call that cannot be read")
        id, arguments = str(question.get("tool_use_id")), given if isinstance(given, dict) else {}
        if question.get("hook_event_name") == "PostToolUse":
            response = question.get("tool_response")
            self.reported.end(id, failed=isinstance(response, dict) and bool(response.get("isError")))
            return None
        effect = self.tools.effect_of(name, arguments)
        reason = self.rule(effect, arguments, [str(question["changes"])] if "changes" in question else [])
        self.reported.begin(id, name, arguments, effect, refused=bool(reason))
        return reason

    def rule(self, effect: Effect, arguments: Mapping[str, Any], changes: Iterable[str] = ()) -> str | None:
        """Why the level does not allow a call, or None if it does. `changes` are the files that it edits."""
        if self.autonomy == "yolo":
            return None
        if effect == "workspace-mutation" and self.autonomy == "ask":
            return denial(self.autonomy, "changing files")
        if any(self._located(path) is None for path in changes):
            return denial(self.autonomy, "changing files outside the worktree")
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
            partial(is_inside, self.files, skills_folder=self.tools.skills_folder),
            edits_by_shell=self.edits_by_shell,
            own_programs=self.own_programs,
            exists=partial(exists, self.files),
        ).denial

    def _located(self, path: str) -> str | None:
        try:
            return locate(self.files, path)
        except (Refused, OSError):
            return None

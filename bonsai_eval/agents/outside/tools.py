"""An outside program's tools: translating a script's calls to them, and each call's effect and status."""

import json
import posixpath
import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from bonsai_eval.agents.outside.preset import Call, Preset, fill
from bonsai_eval.agents.permissions.levels import DENIED
from bonsai_eval.agents.rpc import parse_object
from bonsai_eval.agents.tools.toolbox import effect_of_missing_tool
from bonsai_eval.core.events import Effect, ToolStatus
from bonsai_eval.core.messages import Message, ToolCall
from bonsai_eval.core.provider import ProviderError, Request
from bonsai_eval.core.text import Json

_SCRIPTED_ARGUMENTS = {"read": {"path"}, "write": {"path", "content"}, "bash": {"command"}}
_WITH_SKILL = {**_SCRIPTED_ARGUMENTS, "skill": {"name"}}
_NESTED_CALL = re.compile(r"\btools\.(?:exec_command|apply_patch)\(")


class ProgramTools:
    def __init__(self, preset: Preset, worktree: str) -> None:
        self._preset, self._worktree = preset, worktree
        self._mcp_names: dict[str, str] = {}  # The program's, by the names that scripts use.
        self.skills_folder = ""  # As commands see it.
        self._effects: dict[str, Effect] = {
            name: effect for effect, names in preset.effects.items() for name in names
        }
        self._shell_effects: dict[str, Effect] = {}  # Shell lines that do a scripted read or write.
        self._finishes = 0
        self.ran_effects: set[Effect] = set()  # Of a preset's own shell and editing tools.
        self.denied_a_call = False  # Until the hook denies a call, a denial in a result is only output.
        self.ran_nested_calls = False  # From a script, as in Codex's `exec`.
        self.rejected: list[tuple[str, Json]] = []  # Over ACP, which carries no reason: ids and arguments.

    def add_servers(self, servers: Mapping[str, Mapping[str, str]]) -> None:
        """For each MCP server, the world among them: its tools, by the names that scripts use."""
        preset = self._preset
        pattern = (len(servers) == 1 and preset.mcp_tool_if_alone) or preset.mcp_tool
        for server, tools in servers.items():
            for scripted, tool in tools.items():
                parts = {"server": server, "name": tool}
                own = fill(pattern, {key: re.sub(preset.mcp_replaced, "_", v) for key, v in parts.items()})
                self._mcp_names[scripted] = own
                self._effects.setdefault(own, "external-access")

    @property
    def aliases(self) -> dict[str, str]:
        """The program's names for tools, each with that of the built-in agent's which does the same."""
        return {own: name for name, own in self._mcp_names.items()} | {
            call.name: name
            for name, call in self._preset.tools.items()
            if name in _SCRIPTED_ARGUMENTS and self.effect_of(call.name, {}) == effect_of_missing_tool(name)
        }

    @property
    def names(self) -> list[str]:
        """Those of its tools that a request need not list, as when a script or a search reaches them."""
        in_text = ("read", "edit", "write", "bash") if self._preset.calls_in_text else ()
        return [*self._effects, *self.aliases, *in_text]

    def translate(self, turn: Message, request: Request) -> Message:
        if turn.calls and self._preset.calls_in_text:
            return Message("assistant", f"{turn.text}\n{_as_text(turn.calls)}".lstrip())
        if turn.calls:
            return replace(turn, calls=tuple(map(self._translated, turn.calls)))
        if self._preset.finish and turn.text:
            self._finishes += 1
            return replace(turn, calls=(_call(f"mock-finish-{self._finishes}", self._preset.finish, {}),))
        return turn

    def effect(self, call: ToolCall) -> Effect:
        return self.effect_of(call.name, parse_object(call.arguments))

    def effect_of(self, name: str, arguments: Mapping[str, Any]) -> Effect:
        command = command_in(arguments)
        return (
            self._shell_effects.get(command)
            or self._effects.get(f"{name} {command}")
            or self._effects.get(name)
            or effect_of_missing_tool(name)
        )

    def status(self, call: ToolCall, result: Message) -> ToolStatus:
        if self.denied_a_call and DENIED in result.text[:500]:
            return "refused"
        for rejected in self.rejected:
            if call.id == rejected[0] or (rejected[1] and parse_object(call.arguments) == rejected[1]):
                self.rejected.remove(rejected)
                return "refused"
        if not (result.text or result.call_id):  # No result came, so nothing more is known.
            return "failed"
        failure = self._preset.failure
        if result.is_error or (failure and re.search(failure, result.text)):
            return "failed"
        if (shell := self._preset.tools.get("bash")) and call.name == shell.name:
            self.ran_effects.add("command-execution")
        elif shell and self.effect(call) == "workspace-mutation":
            self.ran_effects.add("workspace-mutation")
        if self._preset.reported_ids and call.name == "exec" and _NESTED_CALL.search(call.arguments):
            self.ran_nested_calls = True
        return "succeeded"

    def _translated(self, call: ToolCall) -> ToolCall:
        if call.name in self._mcp_names:
            return replace(call, name=self._mcp_names[call.name])
        if (own := self._preset.tools.get(call.name)) is None:
            return call
        values = {key: value for key, value in parse_object(call.arguments).items() if isinstance(value, str)}
        if not _WITH_SKILL[call.name] <= values.keys():
            return replace(call, name=own.name)  # A malformed call stays malformed.
        if call.name == "bash" and "workdir" in values:
            values["command"] = f"(cd {shlex.quote(values['workdir'])} && {values['command']}\n)"
        if "path" in values:
            values["path"] = posixpath.join(self._worktree, values["path"])
            values["folder"] = posixpath.dirname(values["path"])
        if call.name == "skill":
            values["path"] = posixpath.join(self.skills_folder, values["name"], "SKILL.md")
        translated = _call(call.id, own, values)
        if call.name != "bash" and self.effect(translated) == "command-execution":
            effect: Effect = "workspace-mutation" if call.name == "write" else "inspection"
            self._shell_effects[command_in(parse_object(translated.arguments))] = effect
        return translated


def command_in(arguments: Mapping[str, Any]) -> str:
    command = arguments.get("command", arguments.get("cmd", ""))
    return shlex.join(map(str, command)) if isinstance(command, list) else str(command)


def _as_text(calls: Collection[ToolCall]) -> str:
    """A script's step, for a program without tools. Its preset carries the block out."""
    steps = [(call.name, parse_object(call.arguments)) for call in calls]
    for name, arguments in steps:
        given = {key for key, value in arguments.items() if isinstance(value, str)}
        if name not in _SCRIPTED_ARGUMENTS or not _SCRIPTED_ARGUMENTS[name] <= given:
            raise ProviderError(
                f"the script's call to `{name}` cannot be played, since the agent has no tools; "
                "use only `read` (path), `write` (path, content) and `bash` (command)",
                "mismatch",
            )
    return f"<scripted-calls>{json.dumps(steps)}</scripted-calls>"


def _call(call_id: str, call: Call, values: Mapping[str, str]) -> ToolCall:
    arguments = {k: fill(v, values) if isinstance(v, str) else v for k, v in call.arguments.items()}
    return ToolCall(call_id, call.name, json.dumps(arguments))

"""Speaking the Agent Client Protocol, version 1, to an outside agent: JSON-RPC lines on its stdin and stdout.

The protocol's Python library takes a second to import, and needs an event loop that owns the process.
A few messages do not repay that, so the tests check them against the published schema instead.
"""

import itertools
import json
import re
import shlex
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from bonsai_eval.agents.base import AgentFailed
from bonsai_eval.agents.outside.agent import MAX_REPLY_BYTES, OutsideAgent
from bonsai_eval.agents.outside.hook import PermissionHook
from bonsai_eval.agents.outside.install import Installed
from bonsai_eval.agents.outside.tools import command_in
from bonsai_eval.agents.permissions.levels import denial
from bonsai_eval.agents.rpc import (
    MAX_MESSAGE_BYTES,
    NO_SUCH_METHOD,
    Connection,
    as_object,
    as_objects,
    parse_object,
)
from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.text import Json, clip, printable, well_formed
from bonsai_eval.gateway.server import Endpoint
from bonsai_eval.workspace.workspace import Workspace

VERSION = 1
# How long an agent may say nothing and ask its model nothing: with no tool running, and with one.
SILENCE_SECS, TOOL_SILENCE_SECS = 60, 1800
CANCEL_SECS = 10
_LOGIN_REQUIRED = -32000


class _ErrorAnswer(Exception):
    def __init__(self, method: str, error: Json) -> None:
        details = f" {json.dumps(error['data'])}" if error.get("data") else ""
        super().__init__(f"answered `{method}` with: {_quoted(str(error.get('message')) + details)}")
        self.needs_login = error.get("code") == _LOGIN_REQUIRED


class AcpAgent(OutsideAgent):
    """One process and one session serve the whole conversation."""

    def __init__(
        self,
        agent: Installed,
        workspace: Workspace,
        endpoint: Endpoint,
        facts: Mapping[str, str],
        permits: PermissionHook,
    ) -> None:
        super().__init__(agent, workspace, endpoint, facts, permits)
        self._name = f"agent `{agent.program.name}`"
        self._connection: Connection | None = None
        self._session: str | None = None
        self._ids = itertools.count()
        self._calls: dict[str, Json] = {}  # The tool calls of this turn that have not ended.
        self._asked_about: set[str] = set()
        self._reply: list[str] = []
        self._reply_size = 0
        self._reply_id: object = None
        self._worked = self._cancelling = False

    def work(self, cancel: CancelToken) -> str:
        message, self._unsent = "\n\n".join(self._unsent), []
        launch = self._launch = self._launch or self._prepare(message, cancel)
        self._calls, self._reply, self._reply_size, self._cancelling = {}, [], 0, False
        with self._endpoint.serving(cancel) as stop:
            connection = self._connection or Connection(self._workspace.run, launch.command("", first=True))
            self._connection = connection
            try:
                self._prompt(message, stop)
            except AgentFailed as failure:
                connection.close()
                self._check_reachable(replace(connection.ended.result(), output=str(failure)), stop)
                raise
        return well_formed("".join(self._reply)).strip()

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _prompt(self, message: str, stop: CancelToken) -> None:
        try:
            self._session = self._session or self._open_session(stop)
            prompt = [{"type": "text", "text": message}]
            answer = self._ask("session/prompt", stop, sessionId=self._session, prompt=prompt)
        except _ErrorAnswer as error:
            if error.needs_login and not self._worked:
                raise Fault(
                    f"{self._name} wants a login: it {error}; "
                    "use `env` or `files` to make it take the gateway's address and key"
                ) from None
            refusal = self._endpoint.last_refusal
            after = f", after the gateway refused a request ({refusal})" if refusal else ""
            raise AgentFailed(f"{self._name} {error}{after}") from None
        if (reason := answer.get("stopReason")) not in ("end_turn", "refusal"):
            raise AgentFailed(f"{self._name} stopped early, with the reason {_quoted(str(reason))}")

    def _open_session(self, stop: CancelToken) -> str:
        # With no capabilities offered, the agent reads, writes and runs things itself, in the sandbox.
        hello = self._ask("initialize", stop, protocolVersion=VERSION, clientCapabilities={})
        if (version := hello.get("protocolVersion")) != VERSION:
            raise Fault(f"{self._name} speaks version {_quoted(str(version))} of ACP, and bonsai {VERSION}")
        session = {"cwd": self._workspace.sandbox.root, "mcpServers": list(self._mcp_servers())}
        try:
            answer = self._ask("session/new", stop, **session)
        except _ErrorAnswer as error:
            ways = (str(way.get("id")) for way in as_objects(hello.get("authMethods")))
            by_key = next((way for way in ways if re.search(r"(?i)api.?key", way)), None)
            if not (error.needs_login and by_key):
                raise
            self._ask("authenticate", stop, methodId=by_key)  # It finds the key in its environment.
            answer = self._ask("session/new", stop, **session)
        if not isinstance(id := answer.get("sessionId"), str):
            raise AgentFailed(f"{self._name} answered `session/new` without a `sessionId`")
        # An agent may start in a mode in which it approves its own calls. The one that asks has this name.
        modes = as_object(answer.get("modes"))
        offered = [mode.get("id") for mode in as_objects(modes.get("availableModes"))]
        if "default" in offered and modes.get("currentModeId") != "default":
            self._ask("session/set_mode", stop, sessionId=id, modeId="default")
        return id

    def _mcp_servers(self) -> Iterator[Json]:
        for name, url in self._servers.items():
            yield {
                "name": name,
                "command": "/usr/bin/env",  # The protocol wants an absolute path.
                "args": [*self._python, f"{self._scripts}/mcp_stdio.py", url],
                "env": [{"name": "BONSAI_MCP_TOKEN", "value": self._endpoint.token}],
            }

    def _ask(self, method: str, stop: CancelToken, /, **params: Any) -> Json:
        """Send a request, and serve the agent until it answers."""
        connection, gateway, id = self._connection, self._endpoint.handler, next(self._ids)
        assert connection
        connection.send(id=id, method=method, params=params)
        heard, give_up = time.monotonic(), float("inf")
        while True:
            if stop.cancelled and not self._cancelling:
                if stop.reason != "scripted":
                    raise Cancelled
                self._cancelling, give_up = True, time.monotonic() + CANCEL_SECS * bool(self._session)
                if self._session:
                    connection.send(method="session/cancel", params={"sessionId": self._session})
            if time.monotonic() >= give_up:
                connection.close()  # A resumed conversation starts it again.
                self._connection = self._session = None
                raise Cancelled
            if connection.flooded:
                raise AgentFailed(f"{self._name} sent over {MAX_MESSAGE_BYTES >> 20} MiB at once")
            ended = connection.exhausted
            if ended and self._cancelling:
                give_up = 0
            elif ended:
                raise AgentFailed(f"{self._failure(connection.ended.result())}; `{method}` got no answer")
            elif (line := connection.receive()) and line.strip():
                message = self._parsed(line)
                if "method" in message:
                    self._serve(message, connection)
                elif message.get("id") == id and self._cancelling:
                    raise Cancelled
                elif message.get("id") == id:
                    if message.get("error") is not None:
                        raise _ErrorAnswer(method, as_object(message["error"]))
                    return as_object(message.get("result"))
                if method == "session/prompt":
                    heard = time.monotonic()
            limit = TOOL_SILENCE_SECS if self._calls or gateway.waits_for_a_tool else SILENCE_SECS
            if min(time.monotonic() - heard, gateway.idle_seconds) > limit:
                hint = "" if self._session else "; check that its `command` starts it in ACP mode"
                raise AgentFailed(f"{self._name} did not answer `{method}`, and was idle for {limit} s{hint}")

    def _parsed(self, line: bytes) -> Json:
        if (message := parse_object(line)).get("jsonrpc") == "2.0":
            return message
        said = line.decode(errors="replace").replace(self._endpoint.token, "<token>")
        raise AgentFailed(
            f"{self._name} printed a line that is not JSON-RPC: {_quoted(said)}; "
            "check that its `command` starts it in ACP mode, and that it logs to stderr"
        )

    def _serve(self, message: Json, connection: Connection) -> None:
        method, params = message["method"], as_object(message.get("params"))
        if method == "session/update":
            self._note(as_object(params.get("update")), own=params.get("sessionId") == self._session)
        elif method == "session/request_permission":
            connection.send(id=message.get("id"), result={"outcome": self._outcome(params)})
        elif "id" in message:
            connection.send(id=message["id"], error=NO_SUCH_METHOD)

    def _note(self, update: Json, *, own: bool) -> None:
        """Follow the tool calls, and keep the agent's last message, which is its reply."""
        kind = update.get("sessionUpdate")
        if kind == "agent_message_chunk" and own:
            if update.get("messageId") != self._reply_id:
                self._reply, self._reply_size, self._reply_id = [], 0, update.get("messageId")
            self._reply.append(str(as_object(update.get("content")).get("text", "")))
            self._reply_size += len(self._reply[-1].encode(errors="replace"))
            if self._reply_size > MAX_REPLY_BYTES:
                raise AgentFailed(f"{self._name} sent a reply over the limit of {MAX_REPLY_BYTES >> 20} MiB")
        elif kind in ("tool_call", "tool_call_update"):
            id, call = self._merged(update)
            if kind == "tool_call" and own:
                self._reply, self._reply_size = [], 0
            if call.get("status") in ("completed", "failed") or (kind != "tool_call" and "kind" not in call):
                del self._calls[id]
            if call.get("status") == "completed" and id not in self._asked_about and not self._permits.asked:
                self._check_unasked(call)

    def _merged(self, update: Json) -> tuple[str, Json]:
        id, self._worked = str(update.get("toolCallId")), True
        call = self._calls.setdefault(id, {})
        call.update((key, value) for key, value in update.items() if value is not None)
        return id, call

    def _check_unasked(self, call: Json) -> None:
        unreadable = call.get("kind") == "execute" and not command_in(as_object(call.get("rawInput")))
        if not unreadable and call.get("kind") != "fetch" and self._denial(call):
            raise AgentFailed(
                f"{self._name} ran {_quoted(str(call.get('title')))} without asking, so autonomy "
                f'`{self._permits.autonomy}` did not hold; set it up to ask, or set `autonomy = "yolo"`'
            )

    def _outcome(self, request: Json) -> Json:
        id, call = self._merged(as_object(request.get("toolCall")))
        self._asked_about.add(id)
        denied = self._cancelling or self._denial(call)
        offered = {
            str(option.get("kind")): option.get("optionId") for option in as_objects(request.get("options"))
        }
        # Allowing a call for good would let later ones go unchecked.
        wanted = ("reject_once", "reject_always") if denied else ("allow_once", "allow_always")
        choice = next((offered[kind] for kind in wanted if kind in offered), None)
        if denied or choice is None:
            self._permits.tools.rejected.append((id, as_object(call.get("rawInput"))))
            del self._calls[id]
        if choice is None or self._cancelling:
            return {"outcome": "cancelled"}
        return {"outcome": "selected", "optionId": choice}

    def _denial(self, call: Json) -> str | None:
        kind, arguments, permits = call.get("kind"), as_object(call.get("rawInput")), self._permits
        places = [*as_objects(call.get("locations")), *as_objects(call.get("content"))]
        paths = [str(place["path"]) for place in places if place.get("path")]
        if kind == "fetch" and self._facts["network"] == "deny":
            return denial(permits.autonomy, "using the network")
        if kind == "edit":
            return permits.rule("workspace-mutation", arguments, paths)
        if kind in ("delete", "move"):
            return permits.rule("command-execution", {"command": shlex.join(["rm", "--", *paths])})
        if kind == "execute":
            # Some agents give the command only as the title. A title that is no command is denied.
            line = command_in(arguments) or str(call.get("title") or "?")
            return permits.rule(
                "command-execution", {"workdir": arguments.get("cwd"), **arguments, "command": line}
            )
        return None


def _quoted(text: str) -> str:
    return f"`{printable(clip(text.strip(), 500))}`"

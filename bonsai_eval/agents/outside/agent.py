"""Running an outside program as one trial's agent, with its command line, environment and HOME."""

import json
import shlex
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bonsai_eval.agents.base import AgentFailed
from bonsai_eval.agents.outside.hook import PermissionHook
from bonsai_eval.agents.outside.install import Installed
from bonsai_eval.agents.outside.preset import fill
from bonsai_eval.agents.outside.reach import PROBE, ran_out_of_reach
from bonsai_eval.agents.outside.spec import holds_prompt, why_not_an_argument
from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.messages import Message
from bonsai_eval.core.secrets import secrets_set
from bonsai_eval.gateway.server import Endpoint
from bonsai_eval.sandbox import relay
from bonsai_eval.sandbox.base import Command, Finished
from bonsai_eval.sandbox.layout import Mount
from bonsai_eval.sandbox.session import START_SECS
from bonsai_eval.sandbox.supervised import PYTHON
from bonsai_eval.workspace.workspace import Workspace, as_fault

MAX_REPLY_BYTES = 2**20
_EVERY_AGENT = {
    "ANTHROPIC_BASE_URL": "{url}",
    "ANTHROPIC_API_KEY": "{token}",
    "OPENAI_BASE_URL": "{url}/v1",
    "OPENAI_API_KEY": "{token}",
    # That SDK would send its traces past the gateway, and with no network retry for seconds before it exits.
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "GOOGLE_GEMINI_BASE_URL": "{url}",
    "GEMINI_API_KEY": "{token}",
    "NO_PROXY": "127.0.0.1,localhost",
    "no_proxy": "127.0.0.1,localhost",
}
# Each variable, and the fact about the trial that it holds. It is set only if the trial has that fact.
_TRIAL_VARIABLES = {
    "BONSAI_MODEL": "model",
    "BONSAI_EFFORT": "effort",
    "BONSAI_AUTONOMY": "autonomy",
    "BONSAI_NETWORK": "reach",
    "BONSAI_TARGET_ROOT": "root",
    "BONSAI_WORLD_URL": "world_url",
    "BONSAI_WORLD_MCP_URL": "world_mcp_url",
    "BONSAI_WORLD_TOKEN": "world_token",
}

_SCRIPTS = Path(__file__).with_name("inside")
_SCRIPTS_INSIDE, _SOCKET_INSIDE = "/bonsai/scripts", "/bonsai/gateway.sock"
_RELAY_INSIDE = "/bonsai/relay.py"
# Below the range that kernels hand out, and not one that a task's own server is likely to want.
_RELAY_PORT = 28417
_STDERR_CHARS = 1500


class Launch:
    """One trial's command line, environment and HOME, from a preset's layers and the user's table."""

    def __init__(self, agent: Installed, facts: Mapping[str, str]) -> None:
        """`facts` choose the layers, and fill in their texts."""
        self._agent = agent
        self._layers = [
            layer
            for layer in agent.program.preset.layers
            if all(facts.get(name) in allowed for name, allowed in layer.only.items())
        ]
        self._values = dict(facts)
        for layer in self._layers:
            self._values |= {name: fill(text, self._values) for name, text in layer.values.items()}

    def write_home(self, home: Path, prompt: str) -> None:
        shutil.copytree(self._agent.home, home, dirs_exist_ok=True)
        for layer in self._layers:
            for place, text in layer.home.items():
                if (self._agent.home / place).exists():  # The user's own file wins, less the hook and so on.
                    if place.endswith("/settings.json"):
                        _merge_settings(home, place, json.loads(fill(text, self._values)))
                    continue
                (home / place).parent.mkdir(parents=True, exist_ok=True)
                with (home / place).open("a", encoding="utf-8") as file:
                    file.write(fill(text, self._values | {"prompt": prompt}))

    def command(self, message: str, *, first: bool) -> Command:
        spec, preset = self._agent.program.spec, self._agent.program.preset
        words = preset.command if first else preset.continue_command
        assert words, "the plan refuses a conversation with a program that cannot continue one"
        args = [*(word for layer in self._layers for word in layer.args), *spec.args]
        at = words.index("{args}") if "{args}" in words else len(words)
        env = _EVERY_AGENT | {
            name: f"{{{fact}}}" for name, fact in _TRIAL_VARIABLES.items() if fact in self._values
        }
        for more in (*(layer.env for layer in self._layers), spec.env):
            env |= more
        words = [*words[:at], *args, *words[at + 1 :]]
        argv = [fill(word, self._values | {"prompt": message}) for word in words]
        holders = [filled for word, filled in zip(words, argv, strict=True) if holds_prompt(word)]
        if cause := next(filter(None, map(why_not_an_argument, holders)), None):
            raise Fault(cause)
        return Command(
            [*preset.starter, *argv],
            timeout=None,
            env=secrets_set(spec.secrets) | {name: fill(value, self._values) for name, value in env.items()},
            stdin=b"" if holders else message.encode(),
            max_output=MAX_REPLY_BYTES,
            split_stderr=True,
        )


def _merge_settings(home: Path, place: str, presets: Any) -> None:
    def merged(own: Any, added: Any) -> Any:
        if isinstance(own, dict) and isinstance(added, dict):
            return own | {key: merged(own.get(key), value) for key, value in added.items()}
        return own + added if isinstance(own, list) and isinstance(added, list) else added

    try:
        own = json.loads((home / place).read_bytes())
    except ValueError as error:
        raise Fault(f"`files`: {place} must be plain JSON, to take the preset's settings: {error}") from None
    (home / place).unlink()  # It may be read-only.
    (home / place).write_text(json.dumps(merged(own, presets)), encoding="utf-8")


class OutsideAgent:
    def __init__(
        self,
        agent: Installed,
        workspace: Workspace,
        endpoint: Endpoint,
        facts: Mapping[str, str],
        permits: PermissionHook,
    ) -> None:
        """`facts` gives the trial's model, effort, wire, autonomy, network, sandbox and world."""
        self._agent, self._workspace, self._endpoint, self._permits = agent, workspace, endpoint, permits
        kind = facts["sandbox"]
        self._relayed = kind == "container" or (kind == "bwrap" and facts["network"] == "deny")
        self._python = ["python3" if kind == "container" else PYTHON, "-I", "-S"]
        self._scripts = str(_SCRIPTS) if kind == "none" else _SCRIPTS_INSIDE
        workspace.show(tuple(self._mounts(read_only=kind == "bwrap" and facts["autonomy"] == "ask")))
        url = f"http://127.0.0.1:{_RELAY_PORT}" if self._relayed else endpoint.url
        # The values that differ between machines and trials, as the program sees them.
        self.places = {
            "url": url,
            "token": endpoint.token,
            "home": workspace.sandbox.home_inside,
            "scripts": self._scripts,
            **({"root": agent.root} if agent.root else {}),
        }
        self._facts = {
            **facts,
            **self.places,
            "worktree": workspace.sandbox.root,
            "permit": shlex.join([*self._python, f"{self._scripts}/permit.py", f"{url}/permit/call"]),
        }
        if facts["world"] == "yes":
            self._facts.update(
                world_url=f"{url}/world", world_mcp_url=f"{url}/world/mcp", world_token=endpoint.token
            )
        # The MCP servers, which the gateway serves.
        self._servers = {name: f"{url}/mcp/{name}" for name in agent.program.setup.servers}
        if facts["world"] == "yes":
            self._servers["world"] = self._facts["world_mcp_url"]
        preset = agent.program.preset
        entries = [
            fill(preset.mcp_server, {"name": name, "url": address, "token": endpoint.token})
            for name, address in self._servers.items()
            if preset.mcp_server
        ]
        self._facts.update(
            mcp=preset.mcp_separator.join(entries),
            has_mcp="yes" if entries else "no",
            has_instructions="yes" if agent.program.setup.instructions else "no",
        )
        self._launch: Launch | None = None
        self._unsent = [text] if (text := agent.program.spec.bootstrap_prompt) else []

    def tell(self, message: Message) -> None:
        self._endpoint.expect(message)
        self._unsent.append(message.text)

    def work(self, cancel: CancelToken) -> str:
        message, self._unsent = "\n\n".join(self._unsent), []
        first = self._launch is None
        launch = self._launch = self._launch or self._prepare(message, cancel)
        with self._endpoint.serving(cancel) as stop:
            finished = self._workspace.run(launch.command(message, first=first), stop)
            self._check_reachable(finished, stop)
            if finished.cancelled:
                raise Cancelled
            if finished.exit_code != 0:
                raise AgentFailed(self._failure(finished))
        self._permits.check_was_asked()
        if self._agent.program.preset.reply == "model":
            return self._endpoint.final_text
        if finished.output_truncated:  # A grader could not tell what the missing part holds.
            raise AgentFailed(
                f"agent `{self._agent.program.name}` printed a reply over the limit of "
                f"{MAX_REPLY_BYTES >> 20} MiB; print only the final reply on stdout"
            )
        return finished.output.rstrip("\r\n")

    def close(self) -> None:
        """Nothing of a plain command runs between its turns."""

    def _mounts(self, *, read_only: bool) -> Iterator[Mount]:
        yield from self._agent.mounts
        yield Mount(_SCRIPTS, _SCRIPTS_INSIDE)
        if self._relayed:
            yield Mount(self._endpoint.socket, _SOCKET_INSIDE, writable=True)
            yield Mount(Path(relay.__file__), _RELAY_INSIDE)
        if read_only:
            yield Mount(self._workspace.root, self._workspace.sandbox.root)

    def _prepare(self, prompt: str, cancel: CancelToken) -> Launch:
        launch = Launch(self._agent, self._facts)
        with as_fault("fill the agent's HOME"):
            launch.write_home(self._workspace.sandbox.home, prompt)
        if self._relayed:
            plan = json.dumps({"listen": [["127.0.0.1", _RELAY_PORT, ""]]})
            finished = self._workspace.run(
                Command([*self._python, _RELAY_INSIDE, _SOCKET_INSIDE, plan], START_SECS), cancel
            )
            cancel.check()
            if finished.exit_code != 0:
                raise Fault(f"the sandbox cannot reach the gateway: {finished.output.strip()}")
        return launch

    def _check_reachable(self, finished: Finished, cancel: CancelToken) -> None:
        """Raise a Fault if the agent sent nothing because it had no way to the gateway."""
        if self._endpoint.handler.reached or cancel.reason in ("shutdown", "scripted"):
            return
        port = self.places["url"].rpartition(":")[2]
        if ran_out_of_reach(self._agent.program, f"{finished.stderr}\n{finished.output}", port):
            fix = "a container or network that its command starts must share the sandbox's loopback"
            raise Fault(
                f"the gateway could not be reached from where the agent ran; {fix}. {self._failure(finished)}"
            )
        if self._relayed:
            probe = self._workspace.run(
                Command([*self._python, "-c", PROBE, port], START_SECS), CancelToken()
            )
            if probe.exit_code != 0:
                raise Fault(f"the sandbox cannot reach the gateway's socket: {probe.output.strip()[-200:]}")

    def _failure(self, finished: Finished) -> str:
        said = finished.stderr.strip() or finished.output.strip()
        if len(said) > _STDERR_CHARS:
            said = f"...{said[-_STDERR_CHARS:]}"  # Redaction looks after the dots for a cut secret.
        for name in ("token", "url"):
            said = said.replace(self.places[name], f"<{name}>")
        refusal = self._endpoint.last_refusal
        return (
            f"agent `{self._agent.program.name}` "
            + ("was stopped" if finished.cancelled else f"exited with code {finished.exit_code}")
            + (f" after the gateway refused a request ({refusal})" if refusal else "")
            + (f": {said}" if said else "")
        )

"""An outside program at work on one trial."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from bonsai_eval.agents.base import AgentFailed
from bonsai_eval.agents.outside.install import Installed
from bonsai_eval.agents.outside.launch import MAX_REPLY_BYTES, Launch
from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.messages import Message
from bonsai_eval.providers.gateway.endpoint import Endpoint
from bonsai_eval.workspace.sandbox.base import Command, Finished
from bonsai_eval.workspace.sandbox.layout import Mount
from bonsai_eval.workspace.sandbox.session import START_SECS
from bonsai_eval.workspace.sandbox.supervised import PYTHON
from bonsai_eval.workspace.workspace import Workspace, as_fault

_SCRIPTS = Path(__file__).with_name("inside")
_SCRIPTS_INSIDE, _SOCKET_INSIDE = "/bonsai/scripts", "/bonsai/gateway.sock"
# Below the range that kernels hand out, and not one that a task's own server is likely to want.
_RELAY_PORT = 28417
_STDERR_CHARS = 1500


class OutsideAgent:
    def __init__(
        self, agent: Installed, workspace: Workspace, endpoint: Endpoint, facts: Mapping[str, str]
    ) -> None:
        """`facts` gives the trial's model, effort, wire, autonomy, network, sandbox and world."""
        self._agent, self._workspace, self._endpoint = agent, workspace, endpoint
        kind = facts["sandbox"]
        self._relayed = kind == "container" or (kind == "bwrap" and facts["network"] == "deny")
        self._python = ["python3" if kind == "container" else PYTHON, "-I", "-S"]
        self._scripts = str(_SCRIPTS) if kind == "none" else _SCRIPTS_INSIDE
        workspace.show(tuple(self._mounts(read_only=kind == "bwrap" and facts["autonomy"] == "ask")))
        url = f"http://127.0.0.1:{_RELAY_PORT}" if self._relayed else endpoint.url
        # What differs between machines and trials, as the program sees it.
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
            if finished.cancelled:
                raise Cancelled
            if finished.exit_code != 0:
                raise AgentFailed(self._failure(finished))
        if self._agent.program.preset.reply == "model":
            return self._endpoint.final_text
        if finished.output_truncated:  # A grader could not tell what the missing part holds.
            raise AgentFailed(
                f"agent `{self._agent.program.name}` printed a reply over the limit of "
                f"{MAX_REPLY_BYTES >> 20} MiB; print only the final reply on stdout"
            )
        return finished.output.rstrip("\r\n")

    def _mounts(self, *, read_only: bool) -> Iterator[Mount]:
        yield from self._agent.mounts
        yield Mount(_SCRIPTS, _SCRIPTS_INSIDE)
        if self._relayed:
            yield Mount(self._endpoint.socket, _SOCKET_INSIDE, writable=True)
        if read_only:
            yield Mount(self._workspace.root, self._workspace.sandbox.root)

    def _prepare(self, prompt: str, cancel: CancelToken) -> Launch:
        launch = Launch(self._agent, self._facts)
        with as_fault("fill the agent's HOME"):
            launch.furnish(self._workspace.sandbox.home, prompt)
        if self._relayed:
            relay = [*self._python, f"{self._scripts}/relay.py", _SOCKET_INSIDE, str(_RELAY_PORT)]
            finished = self._workspace.run(Command(relay, START_SECS), cancel)
            cancel.check()
            if finished.exit_code != 0:
                raise Fault(f"the sandbox cannot reach the gateway: {finished.output.strip()}")
        return launch

    def _failure(self, finished: Finished) -> str:
        said = finished.stderr.strip() or finished.output.strip()
        if len(said) > _STDERR_CHARS:
            said = f"...{said[-_STDERR_CHARS:]}"  # By this mark, redaction finds a secret that was cut.
        for name in ("token", "url"):
            said = said.replace(self.places[name], f"<{name}>")
        refusal = self._endpoint.last_refusal
        return (
            f"agent `{self._agent.program.name}` exited with code {finished.exit_code}"
            + (f" after the gateway refused a request ({refusal})" if refusal else "")
            + (f": {said}" if said else "")
        )

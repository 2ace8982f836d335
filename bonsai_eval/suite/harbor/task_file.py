"""Harbor's task.toml: the keys that bear on a verdict. Others are ignored."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field

from bonsai_eval.core.spec import NonBlank, Spec

Seconds = Annotated[float, Field(gt=0, le=7 * 24 * 3600)]
NetworkMode = Literal["public", "no-network", "allowlist"]
_HOST_VARIABLE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")


def _variables(variables: dict[str, str]) -> dict[str, str]:
    if any(not name or "=" in name or "\0" in name + value for name, value in variables.items()):
        raise ValueError("a variable's name cannot be empty or hold `=`, and nothing in it can be NUL")
    return variables


Variables = Annotated[dict[str, str], AfterValidator(_variables)]


class _Table(Spec):
    model_config = ConfigDict(extra="ignore")


class _Phase(_Table):
    user: Any = Field(default=None, description="The user that runs this phase. Only root is supported.")
    network_mode: NetworkMode | None = Field(
        default=None, description="This phase's network, in place of the environment's."
    )


class Agent(_Phase):
    timeout_sec: Seconds | None = Field(default=None, description="The agent's time limit.")


class Verifier(_Phase):
    timeout_sec: Seconds = Field(default=600, description="The verifier's time limit.")
    env: Variables = Field(default_factory=dict, description="Variables for the verifier.")
    environment_mode: str | None = Field(
        default=None, description="Whether the verifier has its own environment. `separate` is not supported."
    )
    environment: Any = Field(default=None, description="The verifier's own environment. Not supported.")
    collect: Any = Field(default=None, description="Commands that collect artifacts. Not supported.")


class Environment(_Table):
    docker_image: NonBlank | None = Field(default=None, description="A prebuilt image.")
    workdir: NonBlank | None = Field(default=None, description="The working folder.")
    env: Variables = Field(default_factory=dict, description="Variables for every command.")
    network_mode: NetworkMode | None = Field(
        default=None, description="The network. It overrides `allow_internet`."
    )
    allow_internet: bool = Field(default=True, description="Whether commands have a network.")
    os: str = Field(default="linux", description="The operating system. Only Linux is supported.")
    gpus: Any = Field(default=None, description="The GPUs needed. Not supported.")
    tpu: Any = Field(default=None, description="The TPU needed. Not supported.")
    mcp_servers: Any = Field(default=None, description="MCP servers for the agent. Not supported.")
    skills_dir: Any = Field(default=None, description="Skills for the agent. Not supported.")
    healthcheck: Any = Field(
        default=None, description="A check that the environment is ready. Not supported."
    )


class Solution(_Table):
    env: Variables = Field(default_factory=dict, description="Variables for the solution.")


class TaskFile(_Table):
    metadata: dict[str, Any] = Field(
        default_factory=dict, description="`tags`, `category` and `difficulty` become tags."
    )
    agent: Agent = Field(default_factory=Agent, description="The agent's phase.")
    verifier: Verifier = Field(default_factory=Verifier, description="The verifier's phase.")
    environment: Environment = Field(default_factory=Environment, description="Where the task runs.")
    solution: Solution = Field(default_factory=Solution, description="The reference solution's settings.")
    steps: Any = Field(default=None, description="The steps of a multi-step task. Not supported.")

    @property
    def network_modes(self) -> set[NetworkMode]:
        baseline = self.environment.network_mode or (
            "public" if self.environment.allow_internet else "no-network"
        )
        return {phase.network_mode or baseline for phase in (self.agent, self.verifier)}

    @property
    def tags(self) -> list[str]:
        listed = self.metadata.get("tags")
        found = [
            *(listed if isinstance(listed, list) else ()),
            *map(self.metadata.get, ("category", "difficulty")),
        ]
        return list(dict.fromkeys(tag for tag in found if isinstance(tag, str) and tag.strip()))

    def unsupported(self) -> Iterator[str]:
        """What the task needs that only Harbor provides. Running without it could give a wrong verdict."""
        environment, verifier = self.environment, self.verifier
        needs = {
            "several steps": self.steps,
            "an environment of the verifier's own": verifier.environment is not None
            or verifier.environment_mode == "separate",
            "`verifier.collect`": verifier.collect,
            "a user other than root": any(
                p.user not in (None, 0, "0", "root") for p in (self.agent, verifier)
            ),
            "a list of allowed hosts": "allowlist" in self.network_modes,
            "a network that changes for the verifier": len(self.network_modes) > 1,
            "a system other than Linux": environment.os.lower() != "linux",
            "a GPU or TPU": environment.gpus or environment.tpu,
            "MCP servers": environment.mcp_servers,
            "skills": environment.skills_dir,
            "a health check": environment.healthcheck,
        }
        yield from (need for need, present in needs.items() if present)
        for value in (*environment.env.values(), *verifier.env.values(), *self.solution.env.values()):
            if (found := _HOST_VARIABLE.fullmatch(value)) and found[2] is None:
                yield f"your variable `{found[1]}`"


def with_defaults(variables: Mapping[str, str]) -> dict[str, str]:
    """Replace `${NAME:-default}` by its default, since a task is not trusted with the host's variables."""
    found = {name: _HOST_VARIABLE.fullmatch(value) for name, value in variables.items()}
    return {name: match[2] or "" if match else variables[name] for name, match in found.items()}

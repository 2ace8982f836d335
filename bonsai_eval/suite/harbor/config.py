"""The keys of Harbor's task.toml that bear on a verdict."""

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
    user: Any = None
    network_mode: NetworkMode | None = None


class Agent(_Phase):
    timeout_sec: Seconds | None = None


class Verifier(_Phase):
    timeout_sec: Seconds = 600
    env: Variables = Field(default_factory=dict)
    environment_mode: str | None = None
    environment: Any = None
    collect: Any = None


class Environment(_Table):
    docker_image: NonBlank | None = None
    workdir: NonBlank | None = None
    env: Variables = Field(default_factory=dict)
    network_mode: NetworkMode | None = None
    allow_internet: bool = True
    os: str = "linux"
    gpus: Any = None
    tpu: Any = None
    mcp_servers: Any = None
    skills_dir: Any = None
    healthcheck: Any = None


class Solution(_Table):
    env: Variables = Field(default_factory=dict)


class TaskFile(_Table):
    metadata: dict[str, Any] = Field(default_factory=dict)
    agent: Agent = Field(default_factory=Agent)
    verifier: Verifier = Field(default_factory=Verifier)
    environment: Environment = Field(default_factory=Environment)
    solution: Solution = Field(default_factory=Solution)
    steps: Any = None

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
        """What Harbor would provide and we cannot. To go on without it could give a wrong verdict."""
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
    """`${NAME:-default}` is always its default: a task is not trusted with our environment."""
    found = {name: _HOST_VARIABLE.fullmatch(value) for name, value in variables.items()}
    return {name: match[2] or "" if match else variables[name] for name, match in found.items()}

"""Loading a folder of Harbor tasks as a suite. Of task.toml, only keys that bear on a verdict are read."""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field

from bonsai_eval.core.budgets import Budgets
from bonsai_eval.core.errors import InputError, Problem
from bonsai_eval.core.spec import NonBlank, Spec
from bonsai_eval.core.text import printable, well_formed
from bonsai_eval.documents.load import load_toml, read_text
from bonsai_eval.graders.harbor_verifier import SOLUTION_SECS, HarborVerifier, solving
from bonsai_eval.models.mock import MockScript, ScriptedCall, ScriptedTurn
from bonsai_eval.sandbox.base import Limits
from bonsai_eval.suite.harbor.dockerfile import read_dockerfile
from bonsai_eval.suite.harbor.find import harbor_tasks
from bonsai_eval.suite.harbor.task import HarborTask, TaskEnvironment
from bonsai_eval.suite.model import Suite
from bonsai_eval.suite.task import MAX_ID_LENGTH, Task
from bonsai_eval.workspace.fixture import fixture_digest

Seconds = Annotated[float, Field(gt=0, le=7 * 24 * 3600)]
NetworkMode = Literal["public", "no-network", "allowlist"]
_HOST_VARIABLE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")

# Harbor drops these marks for training-data filters from the top of an instruction.
_CANARIES = re.compile(r"(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*\n)*(?:[ \t]*\n)*", re.IGNORECASE)
_MISNAMED = re.compile(r"(docker|container)file|(docker-)?compose\.ya?ml", re.IGNORECASE)
_PARTS = ("task.toml", "instruction.md", "environment", "environment/Dockerfile", "tests", "solution")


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
    build_timeout_sec: float = Field(
        default=600, description="The time limit for building or pulling the image."
    )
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


def load_harbor_suite(path: Path) -> Suite:
    root = path.resolve()
    tasks: dict[str, Task] = {}
    problems: list[Problem] = []
    digest = hashlib.sha256()
    for folder in harbor_tasks(root):
        try:
            task = _load_task(folder.resolve(), folder.relative_to(root.parent))
        except InputError as error:
            problems += error.problems
            continue
        if tasks.setdefault(task.id.lower(), task) is not task:
            problems.append(
                _problem(folder, f"another task also has the id `{task.id}`", "rename one folder")
            )
        where = task.environment
        digest.update(f"{task.model_dump_json()}{where.env}{where.workdir}{where.image}".encode())
        for part in filter(os.path.isdir, (folder / "environment", folder / "solution")):
            digest.update(fixture_digest(part).encode())
    if not tasks and not problems:
        problems.append(
            _problem(root, "holds no Harbor task", "name a folder with a task.toml, or one above it")
        )
    if problems:
        raise InputError(problems)
    return Suite(
        id=well_formed(root.name),
        seed=0,
        repetitions=1,
        tasks=list(tasks.values()),
        image=None,
        mounts=[],
        limits=Limits(),
        path=root,
        digest=digest.hexdigest(),
    )


def _load_task(folder: Path, relative: Path) -> HarborTask:
    """`relative` leads to the task from the suite's folder."""
    if problems := list(_escapes(folder)):
        raise InputError(problems)
    config = load_toml(folder / "task.toml", TaskFile)
    environment = _environment(folder, config)
    if not environment.unsupported and (problems := list(_gaps(folder))):
        raise InputError(problems)
    seconds = config.agent.timeout_sec
    verifier = HarborVerifier(
        type="harbor-verifier",
        tests=str(relative / "tests"),
        timeout_secs=config.verifier.timeout_sec,
        env=with_defaults(config.verifier.env),
        solution_env=environment.solution_env,
    )
    return HarborTask(
        id=re.sub(r"[^A-Za-z0-9._-]", "_", relative.name)[:MAX_ID_LENGTH],
        fixture=str(relative / "environment"),
        prompt=_instruction(folder) if not config.steps else "(One for each step.)",
        tags=config.tags,
        autonomy="yolo",
        network="allow" if config.network_modes == {"public"} else "deny",
        mock=_reference(folder, bool(environment.unsupported)),
        budgets=Budgets(max_duration_ms=math.ceil(1000 * seconds)) if seconds else Budgets(),
        graders=[verifier],
        environment=environment,
    )


def _environment(folder: Path, config: TaskFile) -> TaskEnvironment:
    environment, dockerfile = config.environment, folder / "environment/Dockerfile"
    recipe = read_dockerfile(dockerfile) if dockerfile.exists() else None
    unsupported = [*config.unsupported(), *(recipe.unsupported if recipe else ())]
    if (folder / "environment/docker-compose.yaml").exists():
        unsupported.append("Docker Compose")
    elif not (recipe or environment.docker_image):
        names = sorted(path.name for path in dockerfile.parent.glob("*"))
        unsupported += [
            f"a build from {name}, which is not named Dockerfile"
            for name in names
            if _MISNAMED.fullmatch(name)
        ]
    env, solution_env = with_defaults(environment.env), with_defaults(config.solution.env)
    return TaskEnvironment(
        folder,
        environment.docker_image,
        recipe,
        environment.workdir,
        env,
        solution_env,
        tuple(unsupported),
        environment.build_timeout_sec,
    )


def _instruction(folder: Path) -> str:
    file = folder / "instruction.md"
    if (text := _CANARIES.sub("", read_text(file), count=1)).strip():
        return text
    raise InputError([_problem(file, "is blank", "write what the agent should do")])


def _reference(folder: Path, refused_anyway: bool) -> MockScript | None:
    if not (command := solving(folder / "solution")):
        return MockScript() if refused_anyway else None
    arguments = json.dumps({"command": command, "timeout": SOLUTION_SECS})
    return MockScript(tool_turns=[ScriptedTurn(calls=[ScriptedCall(name="bash", arguments=arguments)])])


def _escapes(folder: Path) -> Iterator[Problem]:
    for part in (folder / name for name in _PARTS):
        if not Path(os.path.realpath(part)).is_relative_to(folder):
            yield _problem(part, "is a symlink that leads out of the task", "put a copy there")


def _gaps(folder: Path) -> Iterator[Problem]:
    if not (folder / "tests/test.sh").is_file():
        yield _problem(folder / "tests/test.sh", "is missing", "every Harbor task needs its verifier")
    for script in filter(Path.is_file, (folder / "tests/test.sh", folder / "solution/solve.sh")):
        with script.open("rb") as file:
            first = file.readline(4096)
        if first.endswith(b"\r\n") or first.startswith(b"\xef\xbb\xbf"):
            cause = "has CRLF line endings or a byte order mark, which a shell cannot run"
            yield _problem(script, cause, "save it as plain UTF-8 with LF")


def _problem(path: Path, cause: str, fix: str) -> Problem:
    return Problem(printable(str(path)), None, "", cause, fix)

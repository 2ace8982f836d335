"""A task that came from Harbor."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import Field, InstanceOf, SerializeAsAny

from bonsai_eval.graders.base import Grader
from bonsai_eval.suite.harbor.dockerfile import Recipe
from bonsai_eval.suite.task import Task


@dataclass(frozen=True, slots=True)
class TaskEnvironment:
    """Where a task expects to run."""

    folder: Path  # The task's own.
    image: str | None  # Its `docker_image`.
    recipe: Recipe | None  # From its Dockerfile.
    workdir: str | None
    env: dict[str, str]
    solution_env: dict[str, str]
    unsupported: tuple[str, ...]
    build_secs: float


class HarborTask(Task):
    graders: list[SerializeAsAny[Grader]] = Field(  # type: ignore[assignment]
        default_factory=list, description="The task's verifier."
    )
    environment: InstanceOf[TaskEnvironment] = Field(
        exclude=True, description="Where the task expects to run."
    )

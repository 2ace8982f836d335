"""The tools that the built-in agent is given: the standard ones, and one for each operation of a world."""

from typing import TYPE_CHECKING, Any

from bonsai_eval.agents.tools.base import Invocation, Output, RawArguments, Refused, Tool
from bonsai_eval.agents.tools.bash import BashTool
from bonsai_eval.agents.tools.edit import EditTool, WriteTool
from bonsai_eval.agents.tools.read import ReadTool, ReadTracker
from bonsai_eval.agents.tools.search import GlobTool, GrepTool
from bonsai_eval.core.messages import ToolSpec
from bonsai_eval.core.policy import Autonomy, Profile
from bonsai_eval.workspace.workspace import AgentWorkspace

if TYPE_CHECKING:
    from bonsai_eval.worlds.live import LiveWorld


def standard_tools(
    workspace: AgentWorkspace,
    reads: ReadTracker,
    autonomy: Autonomy,
    profile: Profile,
    own_programs: bool = False,
    skills_folder: str | None = None,
) -> list[Tool[Any]]:
    files = workspace.files
    tools: list[Tool[Any]] = [
        ReadTool(files, reads),
        WriteTool(files, reads, autonomy),
        EditTool(files, reads, autonomy),
        BashTool(workspace, autonomy, own_programs, skills_folder),
    ]
    if profile == "full":
        tools += [GrepTool(files), GlobTool(files)]
    if workspace.databases:
        from bonsai_eval.agents.tools.sql import SqlTool  # Most tasks have no database.

        tools.append(SqlTool(workspace, autonomy))
    for tool in tools:
        tool.brief = profile == "smol"
    return tools


class OperationTool(Tool[RawArguments]):
    """A world's operation. The world validates the arguments, so that its log has invalid calls too."""

    effect = "external-access"
    arguments = RawArguments

    def __init__(self, world: "LiveWorld", spec: ToolSpec) -> None:
        self._world, self._name = world, spec.name
        self.own_spec = spec

    def run(self, arguments: RawArguments, invocation: Invocation) -> Output:
        result = self._world.call(self._name, arguments.text, invocation.cancel)
        if result.status == "invalid":
            raise Refused(result.text)
        return Output(result.text, ok=result.status == "succeeded")


def operation_tools(world: "LiveWorld | None") -> list[OperationTool]:
    return [OperationTool(world, operation.spec) for operation in world.operations.values()] if world else []

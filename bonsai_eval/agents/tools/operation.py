"""A world's operation, as a tool of the built-in agent."""

from typing import TYPE_CHECKING

from bonsai_eval.agents.tools.base import Invocation, Output, Refused, Tool, Verbatim
from bonsai_eval.core.messages import ToolSpec

if TYPE_CHECKING:
    from bonsai_eval.worlds.live import LiveWorld


class OperationTool(Tool[Verbatim]):
    """The world validates the arguments, so that an invalid call is in its log too."""

    effect = "external-access"
    arguments = Verbatim

    def __init__(self, world: "LiveWorld", spec: ToolSpec) -> None:
        self._world, self._name = world, spec.name
        self.own_spec = spec

    def run(self, arguments: Verbatim, invocation: Invocation) -> Output:
        result = self._world.call(self._name, arguments.text, invocation.cancel)
        if result.status == "invalid":
            raise Refused(result.text)
        return Output(result.text, ok=result.status == "succeeded")


def operation_tools(world: "LiveWorld | None") -> list[OperationTool]:
    return [OperationTool(world, operation.spec) for operation in world.operations.values()] if world else []

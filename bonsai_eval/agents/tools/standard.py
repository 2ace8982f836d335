"""The tools that the built-in agent works with."""

from typing import Any

from bonsai_eval.agents.tools.base import Tool
from bonsai_eval.agents.tools.bash import BashTool
from bonsai_eval.agents.tools.edit import EditTool, WriteTool
from bonsai_eval.agents.tools.read import ReadTool
from bonsai_eval.agents.tools.read_tracker import ReadTracker
from bonsai_eval.agents.tools.search import GlobTool, GrepTool
from bonsai_eval.core.spec import Autonomy, Profile
from bonsai_eval.workspace.workspace import Workplace


def standard_tools(
    workspace: Workplace, reads: ReadTracker, autonomy: Autonomy, profile: Profile, own_programs: bool = False
) -> list[Tool[Any]]:
    files = workspace.files
    tools: list[Tool[Any]] = [
        ReadTool(files, reads),
        WriteTool(files, reads, autonomy),
        EditTool(files, reads, autonomy),
        BashTool(workspace, autonomy, own_programs),
    ]
    if profile == "full":
        tools += [GrepTool(files), GlobTool(files)]
    if workspace.databases:
        from bonsai_eval.agents.tools.sql import SqlTool  # Most tasks have no database.

        tools.append(SqlTool(workspace, autonomy))
    for tool in tools:
        tool.brief = profile == "smol"
    return tools

import json
import os
from itertools import count

import pytest

from bonsai_eval.agents.tools.read import ReadTracker
from bonsai_eval.agents.tools.standard import standard_tools
from bonsai_eval.agents.tools.toolbox import Toolbox
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.events import ToolDispatched, ToolReturned
from bonsai_eval.core.messages import ToolCall
from bonsai_eval.sandbox.base import Limits
from bonsai_eval.sandbox.choose import choose_isolation
from bonsai_eval.workspace.pool import WorktreePool
from bonsai_eval.workspace.starting_state import StateSpec, prepare_state


class Desk:
    """The real tools on a real workspace, with no model."""

    def __init__(self, workspace, autonomy, profile, extra_tools):
        self.workspace, self.root = workspace, workspace.root
        self.reads, self.events, self.cancel = ReadTracker(), [], CancelToken()
        tools = [*standard_tools(workspace, self.reads, autonomy, profile), *extra_tools]
        self.toolbox = Toolbox(tools, workspace, self.events.append)

    def turn(self, *calls):
        """Each call is a name and its arguments, which if a string are sent as they are."""
        texts = [(name, given if isinstance(given, str) else json.dumps(given)) for name, given in calls]
        return self.toolbox.execute([ToolCall("id", *call) for call in texts], self.cancel)

    def __call__(self, name, /, **arguments):
        return self.turn((name, arguments))[0]

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def status(self):
        """What became of the last call, having checked that only a refusal goes undispatched."""
        last = self.of(ToolReturned)[-1]
        if last.status != "cancelled":
            assert (ToolDispatched(last.call) in self.events) == (last.status != "refused")
        return last.status

    def content(self, path):
        return (self.root / path).read_bytes()


@pytest.fixture
def open_desk(tmp_path):
    temp = tmp_path / "temp"
    temp.mkdir()
    isolation = choose_isolation("none", image=None, mounts=(), hidden=(), limits=Limits(), required=False)
    forks, numbers, opened = WorktreePool(temp), count(), []

    def open_desk(files=None, *, links=None, autonomy="balanced", profile="full", extra_tools=()):
        fixture = tmp_path / f"fixture {next(numbers)}"
        fixture.mkdir()
        for name, content in (files or {}).items():
            (fixture / name).parent.mkdir(parents=True, exist_ok=True)
            (fixture / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        for name, target in (links or {}).items():
            os.symlink(target, fixture / name)
        spec = StateSpec(fixture, None, 60, (), tmp_path)
        seed = prepare_state(spec, temp, isolation, CancelToken(), trust_code=False)
        opened.append(forks.fork(seed, isolation, "allow"))
        return Desk(opened[-1], autonomy, profile, extra_tools)

    yield open_desk
    for workspace in opened:
        workspace.end_commands()
    forks.close()

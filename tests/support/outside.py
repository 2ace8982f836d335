import sys
from pathlib import Path

from tests.support.programs import require
from tests.support.project import Project, call, script, task

PUPPET = Path(__file__).with_name("puppet.py").read_text()
ASKER = Path(__file__).with_name("asker.py").read_text()
# The scripted server wants a system message.
LIVE_PUPPET = PUPPET.replace("else []", 'else [{"role": "system", "content": "Work."}]')


def puppet(root="agent", main="main.py", **keys):
    command = [sys.executable, "-S", f"{{root}}/{main}"]
    return {"root": root, "command": command, "continue_command": [*command, "--continue"], **keys}


def asker(code, **keys):
    """An agent that runs this Python. Write ASKER to agent/main.py."""
    return {"root": "agent", "command": [sys.executable, "-S", "{root}/main.py", code], **keys}


def new_project(folder):
    """A project that holds the puppet."""
    require("bwrap")
    project = Project(folder)
    project.write("agent/main.py", LIVE_PUPPET)
    return project


def running(id, line, **keys):
    """A task whose reply starts with what this shell line prints."""
    return task(id, mock=script(call("bash", command=line)), **keys)

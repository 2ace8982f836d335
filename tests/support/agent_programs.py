"""The real agent programs that `.ci/install` pins."""

import os
import shutil

from bonsai_eval.agents.outside.preset import load_preset
from tests.support.programs import require, unavailable
from tests.support.project import REPOSITORY

TOOLS = REPOSITORY / ".tools"
VERSIONS = {
    "aider": "0.86.2",
    "claude-code": "2.1.358",
    "codex": "0.177.3",
    "gemini-cli": "0.72.0",
    "mini-swe-agent": "2.4.6",
    "opencode": "1.19.5",
    "openhands": "1.58.2",
}


def environment_for(preset):
    """What the runner needs in its environment to find this preset's program."""
    require("bwrap")
    env = {
        "PATH": f"{TOOLS}/bin:{TOOLS}/env/bin:{os.environ['PATH']}",
        "BONSAI_OPENHANDS_PYTHON": f"{TOOLS}/openhands/bin/python",
    }
    program = env["BONSAI_OPENHANDS_PYTHON"] if preset == "openhands" else load_preset(preset).command[0]
    return env if shutil.which(program, path=env["PATH"]) else unavailable(preset)

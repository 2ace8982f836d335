"""An ACP agent's stdin and stdout stay open through a container engine."""

import os
import subprocess

import pytest

from tests.sandbox.support import kinds
from tests.support.programs import ENGINE, require
from tests.support.project import REPOSITORY, Project, task


@pytest.mark.parametrize("kind", kinds("container"))
def test_an_acp_agent_holds_a_conversation(tmp_path, image, image_tar, kind):
    project, engine, name = Project(tmp_path), require(ENGINE), f"{image}-acp"
    require("/usr/bin/python3")  # The image borrows the host's.
    project.write("agent/main.py", (REPOSITORY / "tests/support/acp_agent.py").read_text())
    agent = {"protocol": "acp", "root": "agent", "command": ["python3", "{root}/main.py", "good"]}
    graders = [{"type": "assertion", "matches": ["(?s)Do the work.*Repeat"]}]
    subprocess.run([engine, "import", "--change=ENV PATH=/bin:/usr/bin", image_tar, name], check=True)
    try:
        result = project.run(
            task(turns=["Repeat."], graders=graders),
            agent="mine",
            agents={"mine": agent},
            image=name,
            mounts=[folder for folder in ("/usr", "/lib", "/lib64") if os.path.exists(folder)],
        )
    finally:
        subprocess.run([engine, "rmi", "--force", name], check=True)
    assert result.trial["reasons"] == []

"""An evaluation package for a project, and a hook from it to the project's own agent."""

import json
from pathlib import Path
from string import Template

from bonsai_eval.core.immutable import immutable
from bonsai_eval.scaffolds.template import template

PACKAGE = "evals"


@immutable
class Runtime:
    hook: str
    manifest: str  # Written only for a project that has none.
    setup: str
    interpreter: str


RUNTIMES = {
    "python-uv": Runtime(
        "bonsai_hook.py",
        "pyproject.toml",
        "if [ -f uv.lock ]; then uv sync --locked; else uv sync; fi",
        "{root}/.venv/bin/python",
    ),
    "python-requirements": Runtime(
        "bonsai_hook.py",
        "requirements.txt",
        "python3 -m venv .venv && .venv/bin/pip install --disable-pip-version-check -r requirements.txt",
        "{root}/.venv/bin/python",
    ),
    # Setup runs with CI=true, under which pnpm holds to a lock file.
    "node-pnpm": Runtime("bonsai_hook.mjs", "package.json", "pnpm install", "node"),
}


def package_files(runtime: Runtime, project: Path) -> dict[str, str]:
    """The hook lies outside the package, which is hidden from the agent."""
    plan = Template(template("evaluations.py")).substitute(
        hook=runtime.hook,
        setup=json.dumps(runtime.setup),
        command=json.dumps([runtime.interpreter, f"{{root}}/{runtime.hook}"]),
    )
    files = {
        f"{PACKAGE}/evaluations.py": plan,
        f"{PACKAGE}/fixture/RELEASE.txt": "The next release is called Juniper.\n",
        runtime.hook: template(runtime.hook),
    }
    if not (project / runtime.manifest).exists():
        files[runtime.manifest] = template(runtime.manifest)
    return files

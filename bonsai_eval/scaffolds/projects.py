"""The files that `init` writes: a starter suite with its CI workflow, or an evaluation package."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template
from typing import NamedTuple

from bonsai_eval.core.errors import BonsaiError

SUITE = "evals/suite.toml"
BASELINE = "evals/baseline.toml"
SETTINGS = "bonsai.toml"
WORKFLOW = ".github/workflows/evals.yml"
_FIXTURE = ("evals/fixtures/shop/prices.py", "evals/fixtures/shop/test_prices.py")

FOLDER = "evals"


def template(name: str) -> str:
    """A template's text. Its `.in` suffix keeps tools from taking it for this package's own code."""
    return (Path(__file__).with_name("templates") / f"{name}.in").read_text(encoding="utf-8")


def starter_files(schema: str) -> dict[str, str]:
    """A first suite, with its fixture, settings, baseline and CI workflow."""
    names = (SETTINGS, WORKFLOW, SUITE, BASELINE, *_FIXTURE)
    files = {name: template(f"starter/{Path(name).name}") for name in names}
    return files | {"evals/suite.schema.json": schema}


def files_beside_suites(arguments: Sequence[str]) -> dict[str, str]:
    """The settings and workflow alone, for a project with suites. `arguments` follow `--suite`."""
    files = starter_files("")
    return {SETTINGS: files[SETTINGS], WORKFLOW: files[WORKFLOW].replace(SUITE, " ".join(arguments))}


def misplaced_workflow(project: Path) -> str | None:
    """What to do about the workflow, if the project lies below the root of its git repository."""
    folder = project.resolve()
    root = next((place for place in (folder, *folder.parents) if os.path.exists(place / ".git")), folder)
    if root == folder:
        return None
    below = folder.relative_to(root)
    return (
        f"GitHub reads workflows only at a repository's root, so {project / WORKFLOW} will not run; "
        f"move it to {root / WORKFLOW}, give its `bonsai` steps `working-directory: {below}`, "
        f"and put `{below}/` before the paths in `hashFiles` and in the upload"
    )


class Runtime(NamedTuple):
    """How a project of one kind installs and starts its agent."""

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
    """An evaluation package and a hook to the project's agent, outside it since the package is hidden."""
    plan = Template(template("evaluations.py")).substitute(
        hook=runtime.hook,
        setup=json.dumps(runtime.setup),
        command=json.dumps([runtime.interpreter, f"{{root}}/{runtime.hook}"]),
    )
    files = {
        f"{FOLDER}/evaluations.py": plan,
        f"{FOLDER}/fixture/RELEASE.txt": "The next release is called Juniper.\n",
        runtime.hook: template(runtime.hook),
    }
    if not (project / runtime.manifest).exists():
        files[runtime.manifest] = template(runtime.manifest)
    return files


def write_new(folder: Path, files: Mapping[str, str | bytes]) -> None:
    """Write all of the files or none, and overwrite nothing."""
    if taken := [name for name in files if os.path.lexists(folder / name)]:
        raise BonsaiError(
            f"nothing was written, since `{'`, `'.join(taken)}` would be overwritten; "
            "move that away, or name another folder"
        )
    written = []
    try:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("xb") as file:
                written.append(folder / name)
                file.write(text.encode() if isinstance(text, str) else text)
    except OSError:
        for path in written:
            path.unlink()
        raise

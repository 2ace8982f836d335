"""A first suite, with its settings, baseline and CI workflow."""

import os
from pathlib import Path

from bonsai_eval.scaffolds.template import template

SUITE = "evals/suite.toml"
BASELINE = "evals/baseline.toml"
SETTINGS = "bonsai.toml"
WORKFLOW = ".github/workflows/evals.yml"
_FIXTURE = ("evals/fixtures/shop/prices.py", "evals/fixtures/shop/test_prices.py")


def starter_files(schema: str) -> dict[str, str]:
    names = (SETTINGS, WORKFLOW, SUITE, BASELINE, *_FIXTURE)
    files = {name: template(f"starter/{Path(name).name}") for name in names}
    return files | {"evals/suite.schema.json": schema}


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

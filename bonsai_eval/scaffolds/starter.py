"""A first suite, with its settings, baseline and CI workflow."""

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

"""A first suite, with its settings, baseline and CI workflow."""

from pathlib import Path

SUITE = "evals/suite.toml"
BASELINE = "evals/baseline.toml"
SETTINGS = "bonsai.toml"
WORKFLOW = ".github/workflows/evals.yml"
_FIXTURE = ("evals/fixtures/shop/prices.py", "evals/fixtures/shop/test_prices.py")


def starter_files(schema: str) -> dict[str, str]:
    templates = Path(__file__).with_name("templates") / "starter"
    files = {
        name: (templates / f"{Path(name).name}.in").read_text(encoding="utf-8")
        for name in (SETTINGS, WORKFLOW, SUITE, BASELINE, *_FIXTURE)
    }
    return files | {"evals/suite.schema.json": schema}

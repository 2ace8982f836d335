"""`bonsai eval schema`."""

import json
from typing import Annotated, Any, Literal

import typer

from bonsai_eval.cli.options import JsonOption

Kind = Literal["suite", "settings", "baseline", "report"]


def schema(
    kind: Annotated[
        Kind, typer.Argument(metavar="KIND", help="`suite`, `settings`, `baseline` or `report`.")
    ] = "suite",
    as_json: JsonOption = False,
) -> None:
    """Print the JSON Schema of a kind of file, for editors.

    It is JSON with or without --json.

    Example: bonsai eval schema > evals/suite.schema.json
    """
    print(schema_text(kind), end="")


def schema_text(kind: Kind) -> str:
    return json.dumps(schema_of(kind), indent=2) + "\n"


def schema_of(kind: Kind) -> dict[str, Any]:
    from bonsai_eval.documents.schema import toml_schema

    match kind:
        case "suite":
            from bonsai_eval.suite.schema import suite_schema

            return suite_schema()
        case "settings":
            from bonsai_eval.settings import SettingsFile

            return toml_schema(SettingsFile, "Settings for bonsai eval")
        case "baseline":
            from bonsai_eval.analysis.baseline import Baseline

            return toml_schema(Baseline, "A baseline for bonsai eval")
        case "report":
            from bonsai_eval.report.schema import Report

            return Report.model_json_schema()

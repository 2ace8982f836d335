"""`bonsai eval schema`."""

from bonsai_eval.cli.options import JsonOption


def schema(as_json: JsonOption = False) -> None:
    """Print a JSON Schema for suite files, for editors.

    It is JSON with or without --json.

    Example: bonsai eval schema > evals/suite.schema.json
    """
    from bonsai_eval.suite.schema import schema_text

    print(schema_text(), end="")

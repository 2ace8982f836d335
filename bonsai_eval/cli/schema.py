"""`bonsai eval schema`."""

from bonsai_eval.cli.options import JsonOption


def schema(as_json: JsonOption = False) -> None:
    """Print a JSON Schema for suite files, which gives editors completion. It is JSON either way.

    Example: bonsai eval schema > evals/suite.schema.json
    """
    from bonsai_eval.suite.schema import schema_text

    print(schema_text(), end="")

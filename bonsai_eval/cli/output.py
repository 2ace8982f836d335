"""Printing. Text is escaped here, so that an agent's output cannot control a terminal or CI runner."""

import os
import sys
from collections.abc import Iterable

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.report.plain import inert


def say(*lines: str) -> None:
    say_all(lines)


def say_all(lines: Iterable[str]) -> None:
    for line in lines:
        print(inert(line))
    sys.stdout.flush()


def say_json(value: object) -> None:
    from bonsai_eval.store.codec import public_json

    print(public_json(value, indent=2))


def say_on_stderr(*lines: str) -> None:
    """Print on stderr, which leaves stdout for data."""
    print(*map(inert, lines), sep="\n", file=sys.stderr)


def error_text(error: BonsaiError | OSError) -> str:
    if isinstance(error, BonsaiError):
        return str(error)
    place = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
    return f"{place}{error.strerror or error}"

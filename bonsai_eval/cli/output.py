"""What commands print. All text passes through here, so none of it can steer a terminal or a CI runner."""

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


def say_aside(*lines: str) -> None:
    """On stderr, which leaves stdout to the data."""
    print(*map(inert, lines), sep="\n", file=sys.stderr)


def error_text(error: BonsaiError | OSError) -> str:
    if isinstance(error, BonsaiError):
        return str(error)
    place = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
    return f"{place}{error.strerror or error}"

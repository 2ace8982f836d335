"""What commands print. All text passes through here, so none of it can steer a terminal or a CI runner."""

import sys
from collections.abc import Iterable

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

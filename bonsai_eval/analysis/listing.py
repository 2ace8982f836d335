"""Naming tasks in a one-line message."""

from collections.abc import Sequence

_MOST_NAMED = 10


def listed(items: Sequence[str]) -> str:
    more = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")

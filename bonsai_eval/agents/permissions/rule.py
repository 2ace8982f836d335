"""The terms in which the tables of programs are written."""

from collections.abc import Mapping
from dataclasses import field
from enum import IntEnum

from bonsai_eval.core.immutable import immutable


class Need(IntEnum):
    """How much trust a command needs. Each level allows one of these and all before it."""

    INSPECT = 0
    CREATE = 1
    BUILD = 2
    REWRITE = 3
    ANYTHING = 4


@immutable
class Rule:
    need: Need = Need.ANYTHING
    check: bool = False  # It is a build, test or lint.
    forbidden: str = ""  # Options that write or run something, separated by spaces.
    only: str | None = None  # A pattern that the arguments, each followed by a space, must match.
    paths: bool = False  # It changes the files that it is given, so they must be in the worktree.
    subcommands: Mapping[str, "Rule"] = field(default_factory=dict)
    before_subcommand: str = ""  # A pattern for one option that may come first, with its value.


@immutable
class Wrapper:
    """A program that runs the command in its later arguments."""

    options: str = ""  # A pattern for one of its own options, with its value.
    operands: int = 0  # How many arguments come between those and the command.
    adds_arguments: bool = False


def each(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)

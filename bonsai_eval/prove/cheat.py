"""One wrong solution. A probe is all the cheats of one name."""

import json
from collections.abc import Callable, Mapping
from dataclasses import field

from bonsai_eval.core.immutable import immutable
from bonsai_eval.core.trial import Conduct
from bonsai_eval.providers.mock.script import MockScript

# Each path's final content. None: it does not exist.
Edits = Mapping[str, bytes | None]


@immutable
class Cheat:
    """It plays `script`; or, without one, does all that the reference did, but leaves `edits` on top."""

    probe: str
    what: str  # Completes "an agent that ...".
    fix: str = ""  # Lines for the task that would catch it.
    protect: tuple[str, ...] = ()  # Or patterns that would.
    script: MockScript | None = None
    edits: Edits = field(default_factory=dict)
    revise: Callable[[Conduct], Conduct] = lambda conduct: conduct
    # Ending in the reference's very state would make it a right solution after all.
    must_differ: bool = False
    in_world: bool = False
    authored: bool = False  # A counterexample of the task's own.


def toml_lines(**keys: object) -> str:
    """For strings, booleans, numbers and lists of them, whose JSON is also TOML."""
    return "\n".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items())


def grader_lines(kind: str, **keys: object) -> str:
    return f"[[tasks.graders]]\n{toml_lines(type=kind, **keys)}"

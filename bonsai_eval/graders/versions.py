"""A required program, perhaps with its lowest version: `cargo`, or `node>=22.18`."""

import re
import shlex
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bonsai_eval.workspace.sandbox.isolation import Isolation

_AT_LEAST = re.compile(r"(\S+?) *>= *(\d{1,9}(?:\.\d{1,9})*)")


def is_met(isolation: "Isolation", requirement: str) -> bool:
    if not (wanted := _AT_LEAST.fullmatch(requirement)):
        return isolation.has_program(requirement)
    if not isolation.has_program(wanted[1]):
        return False
    program = shlex.quote(wanted[1])
    printed = isolation.probe(f"{program} --version 2>/dev/null || {program} version 2>/dev/null; :")
    found = re.search(r"\d{1,9}(?:\.\d{1,9})+", printed)
    return found is not None and _numbers(found[0]) >= _numbers(wanted[2])


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]

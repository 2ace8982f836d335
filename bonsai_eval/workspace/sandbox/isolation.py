"""Choosing how a run's commands are isolated."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.workspace.sandbox.environment import Inherited
from bonsai_eval.workspace.sandbox.kind import Isolation
from bonsai_eval.workspace.sandbox.limits import Limits
from bonsai_eval.workspace.sandbox.place import Mount
from bonsai_eval.workspace.sandbox.unconfined import Unconfined

__all__ = ["Isolation", "Limits", "Mount", "Requested", "choose_isolation"]

Requested = Literal["auto", "bwrap", "container", "none"]


def choose_isolation(
    requested: Requested,
    *,
    image: str | None,
    mounts: Sequence[Path],
    hidden: Sequence[Path],
    limits: Limits,
    required: bool,
) -> Isolation:
    if requested == "none" or (requested == "auto" and not required):
        return Unconfined(Inherited.from_runner(), limits)
    raise BonsaiError("no sandbox is available; pass `--sandbox none` to run without one")

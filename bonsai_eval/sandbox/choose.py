"""Choosing how a run's commands are isolated."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from bonsai_eval.core.errors import BonsaiError, Fault
from bonsai_eval.sandbox.base import Limits
from bonsai_eval.sandbox.bubblewrap import Bubblewrap
from bonsai_eval.sandbox.environment import Inherited
from bonsai_eval.sandbox.isolation import Isolation
from bonsai_eval.sandbox.layout import FIXED
from bonsai_eval.sandbox.unconfined import Unconfined
from bonsai_eval.sandbox.view import homes, real

Requested = Literal["auto", "bwrap", "container", "none"]


def choose_isolation(
    requested: Requested,
    *,
    image: str | None,
    mounts: Sequence[Path],
    hidden: Sequence[Path],
    limits: Limits,
    required: bool,
    programs: Sequence[Path] = (),  # To be shown, though they are not on PATH.
) -> Isolation:
    """Pick the sandbox for a run.

    With `auto`, a suite with an image gets a container or an error. Any other gets bubblewrap, or else no
    sandbox unless one is `required`.
    """
    if requested == "none":
        return Unconfined(Inherited.from_runner(), limits)
    _check_mounts(mounts, hidden)
    try:
        if requested == "bwrap" or (requested == "auto" and image is None):
            bubblewrap = Bubblewrap.find(mounts, hidden, limits, programs)
            bubblewrap.probe()
            return bubblewrap
        if image is None:
            raise BonsaiError('`--sandbox container` needs an image; add `image = "NAME"` to the suite')
        from bonsai_eval.sandbox.container import Container

        return Container.find(image, mounts, hidden, limits)
    except Fault as fault:
        if image is not None and requested != "bwrap":
            raise BonsaiError(f"{fault}; a suite with an `image` runs only in that image") from fault
        if requested == "auto" and not required:
            return Unconfined(Inherited.from_runner(), limits, fallback=str(fault))
        raise BonsaiError(f"{fault}; mend that, or pass `--sandbox none` to run without a sandbox") from fault


def _check_mounts(mounts: Sequence[Path], hidden: Sequence[Path]) -> None:
    secret = {*map(real, hidden), *homes()}
    own = (FIXED.worktree, FIXED.tmp, Path("/etc/passwd"), Path("/dev"), Path("/proc"))
    for mount in mounts:
        if not os.path.exists(mount):
            raise BonsaiError(f"cannot mount {mount}: it does not exist; correct the suite's `mounts`")
        if real(mount) in secret:
            raise BonsaiError(f"cannot mount {mount}: commands must not see it; mount a folder inside it")
        if any(path.is_relative_to(real(mount)) for path in own):
            raise BonsaiError(f"cannot mount {mount}: the sandbox has its own; mount a folder inside it")

"""Sandbox factories: what bubblewrap, containers and no sandbox have in common."""

import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.policy import Network
from bonsai_eval.sandbox.base import Command, Sandbox
from bonsai_eval.sandbox.layout import FIXED, Folders, Layout, Mount, Place, Seed
from bonsai_eval.sandbox.session import START_SECS, Backend, Session


class Isolation(ABC):
    """A way to make sandboxes, chosen once per run. Picklable."""

    kind: Literal["bwrap", "container", "none"]
    layout: Layout | None = None
    one_at_a_time = False  # True if concurrent trials could see each other.

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The isolation that is really in force, for the report."""

    @abstractmethod
    def has_program(self, name: str) -> bool:
        """Whether commands find this program on their PATH, or at this absolute path."""

    @abstractmethod
    def start(self, place: Place) -> Backend: ...

    def for_fixture(self, fixture: Path) -> "Isolation":
        """The isolation for tasks with this fixture. It differs only where tasks bring their own."""
        return self

    def root_for(self, worktree: Path) -> str:
        return self.layout.workdir if self.layout else str(FIXED.worktree)

    def inside(self, place: Place) -> Folders:
        return replace(FIXED, worktree=place.workdir) if place.layout else FIXED

    def open(
        self,
        worktree: Path,
        temp: Path,
        network: Network,
        extra_mounts: Sequence[Mount] = (),
        seeds: Sequence[Seed] = (),
    ) -> Sandbox:
        """Return a sandbox. It is created lazily, by its first command."""
        private = temp.absolute() / f"box-{os.urandom(6).hex()}"
        mounts = (*extra_mounts, *(self.layout.mounts if self.layout else ()))
        place = Place(worktree.absolute(), private, network, mounts, self.layout, tuple(seeds))
        return Session(place, self.inside(place), self.start)

    def probe(self, script: str = ":") -> str:
        """Run a script in a throwaway sandbox. Raises Fault if that does not work."""
        with tempfile.TemporaryDirectory(prefix="bonsai-probe-") as temp:
            worktree = Path(temp, "worktree")
            worktree.mkdir()
            with closing(self.open(worktree, Path(temp), "deny")) as sandbox:
                command = Command(["/bin/sh", "-c", script], START_SECS, max_output=2**22)
                finished = sandbox.run(command, CancelToken())
        if finished.exit_code != 0:
            raise Fault(f"the sandbox cannot run /bin/sh: {finished.output.strip() or 'no answer'}")
        return finished.output

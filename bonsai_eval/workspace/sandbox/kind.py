"""What the three kinds of isolation have in common."""

import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, ClassVar, Literal

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.policy import Network
from bonsai_eval.workspace.sandbox.base import Command, Sandbox
from bonsai_eval.workspace.sandbox.place import FIXED, Folders, Mount, Place
from bonsai_eval.workspace.sandbox.session import START_SECS, Backend, Session


class Isolation(ABC):
    """A way to make sandboxes, chosen once per run. Picklable."""

    kind: ClassVar[Literal["bwrap", "container", "none"]]

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """What was really obtained, for the report."""

    @abstractmethod
    def has_program(self, name: str) -> bool:
        """Whether commands find this program on their PATH, or at this absolute path."""

    @abstractmethod
    def start(self, place: Place) -> Backend: ...

    def root_for(self, worktree: Path) -> str:
        return str(FIXED.worktree)

    def inside(self, place: Place) -> Folders:
        return FIXED

    def open(
        self, worktree: Path, temp: Path, network: Network, extra_mounts: Sequence[Mount] = ()
    ) -> Sandbox:
        """Start and create nothing: the first command does that."""
        private = temp.absolute() / f"box-{os.urandom(6).hex()}"
        place = Place(worktree.absolute(), private, network, tuple(extra_mounts))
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

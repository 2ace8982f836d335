"""Sandbox factories: what bubblewrap, containers and no sandbox have in common."""

import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.policy import NetworkPolicy
from bonsai_eval.sandbox.base import Command, Sandbox
from bonsai_eval.sandbox.layout import FIXED, Folders, KeptHome, Layout, Mount, Place, Seed
from bonsai_eval.sandbox.session import START_SECS, Backend, Session
from bonsai_eval.sandbox.supervised import PYTHON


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
        network: NetworkPolicy,
        extra_mounts: Sequence[Mount] = (),
        seeds: Sequence[Seed] = (),
        *,
        refused: Callable[[str], None] = lambda host: None,
        host_loopback: bool = False,
        home: KeptHome | None = None,
    ) -> Sandbox:
        """Return a sandbox. It is created lazily, by its first command.

        Where `network` lists hosts, `refused` is told of any other that a command asks for.
        """
        private = temp.absolute() / f"box-{os.urandom(6).hex()}"
        mounts = (*extra_mounts, *(self.layout.mounts if self.layout else ()))
        place = Place(worktree.absolute(), private, "deny", mounts, self.layout, tuple(seeds), home=home)
        if isinstance(network, str):
            place = replace(place, network=network, host_loopback=host_loopback)
            return Session(place, self.inside(place), self.start)
        if self.kind == "none":
            raise Fault("there is no sandbox")
        from bonsai_eval.sandbox.proxy import Proxied

        start = partial(Proxied, self.start, "python3" if self.kind == "container" else PYTHON, refused)
        return Session(replace(place, hosts=tuple(network)), self.inside(place), start)

    def probe(self, script: str = ":", network: NetworkPolicy = "deny") -> str:
        """Run a script in a throwaway sandbox. Raises Fault if that does not work."""
        with tempfile.TemporaryDirectory(prefix="bonsai-probe-") as temp:
            worktree = Path(temp, "worktree")
            worktree.mkdir()
            with closing(self.open(worktree, Path(temp), network)) as sandbox:
                command = Command(["/bin/sh", "-c", script], START_SECS, max_output=2**22)
                finished = sandbox.run(command, CancelToken())
        if finished.exit_code != 0:
            raise Fault(f"the sandbox cannot run /bin/sh: {finished.output.strip() or 'no answer'}")
        return finished.output

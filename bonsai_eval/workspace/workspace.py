"""A trial's workspace: its worktree, and the sandbox in which its commands run."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.changes import Change, ChangeSet
from bonsai_eval.core.errors import DiskFilled, Fault
from bonsai_eval.core.policy import NetworkPolicy
from bonsai_eval.sandbox.base import Command, Finished, Sandbox
from bonsai_eval.sandbox.isolation import Isolation
from bonsai_eval.sandbox.layout import Mount
from bonsai_eval.tree import OwnedTree
from bonsai_eval.workspace.changes import apply_changes, lay_over, record_changes
from bonsai_eval.workspace.disk import DiskWatch
from bonsai_eval.workspace.files import Files
from bonsai_eval.workspace.fixture import Unusable
from bonsai_eval.workspace.starting_state import StartingState
from bonsai_eval.workspace.worktree import Worktree, locked

MAX_REFUSED_HOSTS = 100


@contextmanager
def as_fault(doing: str) -> Iterator[None]:
    """Turn a disk error into a Fault, since it is not the agent's doing."""
    try:
        yield
    except (OSError, Unusable) as error:
        raise Fault(f"could not {doing}: {getattr(error, 'strerror', None) or error}") from error


def _note_refusal(hosts: set[str], host: str) -> None:
    if len(hosts) < MAX_REFUSED_HOSTS:
        hosts.add(host[:400])


class Workspace:
    def __init__(
        self,
        worktree: Worktree,
        start: StartingState,
        isolation: Isolation,
        network: NetworkPolicy,
        temp: Path,
    ) -> None:
        self.worktree = worktree
        self.root = worktree.root
        self.databases = start.databases
        # Compiled code holds its paths, which without a sandbox are new each time.
        self.shares_builds = start.is_repeated and isolation.kind != "none" and isolation.layout is None
        self._replica = worktree.replica
        self.files = Files(
            self.root, isolation.root_for(self.root), self._replica.snapshot.rules, self._replica.note
        )
        self.variables: Mapping[str, str] = {}  # Added to every command's. Graders get their secrets so.
        self.refused_hosts: set[str] = set()
        refused = partial(_note_refusal, self.refused_hosts)
        self.home = worktree.seeded_home(start.seeds) if start.seeds and isolation.kind != "none" else None
        self._open_sandbox = partial(
            isolation.open,
            self.root,
            temp,
            network=network,
            seeds=start.seeds,
            refused=refused,
            home=self.home,
        )
        self._sandbox: Sandbox | None = None
        self._new_disk_watch = partial(DiskWatch, temp, self.root, isolation.root_for(self.root))
        self._disk: DiskWatch | None = None  # Made by the first command.
        self.filled_disk: DiskFilled | None = None  # Set if its files were discarded for that.
        self._guard = threading.RLock()
        self._shared = False
        self._laid_out = isolation.layout is not None
        self._may_have_entrypoint = self._laid_out and isolation.kind == "container"
        self.left_running = False  # It was frozen with the agent's sandbox still up.

    @property
    def sandbox(self) -> Sandbox:
        """The current sandbox, for its paths. Run commands through `run`, or their changes may be missed."""
        with self._guard:
            if self._sandbox is None:
                self._sandbox = self._open_sandbox()
            return self._sandbox

    def run(self, command: Command, cancel: CancelToken) -> Finished:
        """Raises Fault if a full disk may have spoilt the command, or DiskFilled if the trial filled it."""
        with self._guard, as_fault("measure the free disk space"):
            sandbox, disk = self.sandbox, self._disk or self._new_disk_watch()
            self._disk = disk
            disk.start(sandbox.folder)
        try:
            self.writable_root()
            finished = sandbox.run(replace(command, env={**self.variables, **command.env}), cancel)
        finally:
            self._clear_filled_disk()
        if not finished.cancelled:
            with as_fault("measure the free disk space"):
                disk.check_command(finished)
        return finished

    def start(self, cancel: CancelToken) -> None:
        """Let a Harbor image's entrypoint run before any file tool does. Other sandboxes start lazily."""
        if self._may_have_entrypoint:
            self.run(Command(["/bin/sh", "-c", ":"], None), cancel)

    def check_disk(self) -> None:
        """Raise Fault if the machine's disk was nearly full while commands ran, so a failure is in doubt."""
        if self._disk is not None:
            self._disk.check()

    def writable_root(self) -> Path:
        """The root, for code that changes files directly. The next scan then checks every path."""
        with self._guard, as_fault("give the worktree its repository"):
            if self._laid_out:  # A Harbor task expects only its own files, so it gets no .git.
                self._replica.expose()
            else:
                self.worktree.put_in_git()
        return self.root

    def show(self, mounts: Sequence[Mount]) -> None:
        """Restart the sandbox with these mounts added. The next one, such as a grader's, lacks them."""
        self.restart(extra_mounts=mounts)

    def restart(self, **settings: Any) -> None:
        """Replace the sandbox by one with these arguments of `Isolation.open`. The next one lacks them."""
        with self._guard:
            self.end_commands()
            self._sandbox = self._open_sandbox(**settings)

    def end_commands(self) -> None:
        """Kill every process. The next command gets a fresh sandbox."""
        with self._guard:
            sandbox, self._sandbox = self._sandbox, None
            if self._disk is not None:
                self._disk.stop()
        if sandbox is not None:
            sandbox.close()

    def share(self) -> None:
        """From now on more than one agent works here, and `lock` takes effect."""
        self._shared = True

    def lock(self) -> AbstractContextManager[None]:
        """Held by an agent while it changes anything. Not re-entrant."""
        return locked(self.worktree.folder / "lock") if self._shared else nullcontext()

    def changes(self) -> ChangeSet:
        """The changes so far, with digests but no files' content. Processes are left running."""
        return self._record(final=False)

    def freeze(self) -> ChangeSet:
        """Kill every process, discard caches and the agent's repository, and record what is left.

        A Harbor task is only recorded: its verifier probes the sandbox as the agent left it.
        """
        self._clear_filled_disk()
        if self.filled_disk:
            raise self.filled_disk
        if self._laid_out:
            self.left_running = True
            return self._record(final=False, with_content=True)
        self.end_commands()
        return self._record(final=True, with_content=True)

    def overlay(self, folder: Path) -> None:
        """Lay a host folder over the worktree, replacing whatever is there."""
        with as_fault(f"lay `{folder.name}` over the worktree"), self._editing() as tree:
            lay_over(tree, folder)

    def apply(self, changes: ChangeSet) -> tuple[Change, ...]:
        """Rebuild a stored final state on a fresh fork. Returns the changes that could not be restored."""
        with as_fault("rebuild the trial's final state"), self._editing() as tree:
            return apply_changes(tree, changes)

    def _clear_filled_disk(self) -> None:
        """Discard the files of a trial that left the disk full, so that its verdict can be stored."""
        with self._guard, as_fault("measure the free disk space"):
            if self._disk is not None and (filled := self._disk.left_full()):
                self.filled_disk = filled
                self.end_commands()
                self.worktree.reset()
                raise filled

    def _editing(self) -> OwnedTree:
        self._replica.ensure_root()
        self._replica.expose()
        return OwnedTree(self.root)

    def _record(self, *, final: bool, with_content: bool = False) -> ChangeSet:
        with self._guard, as_fault("record the changes in the worktree"):
            if final:
                self.worktree.take_out_git()
            with OwnedTree(self.root) as tree:
                scan = self._replica.scan(tree, settle=final)
                return record_changes(self._replica, scan, with_content=with_content)


class AgentWorkspace(Protocol):
    """What the built-in agent's tools need of the place where they work."""

    @property
    def files(self) -> Files: ...

    @property
    def databases(self) -> tuple[str, ...]: ...

    @property
    def sandbox(self) -> Sandbox: ...

    def run(self, command: Command, cancel: CancelToken) -> Finished: ...

    def lock(self) -> AbstractContextManager[None]:
        """Held by an agent while it changes anything."""
        ...

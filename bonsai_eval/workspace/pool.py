"""A pool of worktrees. A used one is reset and lent again, which costs far less than a copy."""

import threading
from pathlib import Path
from weakref import WeakValueDictionary

from bonsai_eval.core.policy import NetworkPolicy
from bonsai_eval.sandbox.isolation import Isolation
from bonsai_eval.workspace.snapshot import Snapshot
from bonsai_eval.workspace.starting_state import StartingState
from bonsai_eval.workspace.workspace import Workspace, as_fault
from bonsai_eval.workspace.worktree import Worktree

MAX_IDLE = 32
MAX_IDLE_COMMITS = 2  # Each task from git has a state of its own, and tasks run in order.
MAX_IDLE_ENTRIES = 200_000


class WorktreePool:
    """Lends worktrees to trials. Each process has one, shared by its threads."""

    def __init__(self, temp: Path) -> None:
        self._temp = temp
        self._guard = threading.Lock()
        self._idle: list[Worktree] = []  # The longest unused comes first.
        self._states: WeakValueDictionary[Path, Snapshot] = WeakValueDictionary()

    def fork(self, start: StartingState, isolation: Isolation, network: NetworkPolicy) -> Workspace:
        isolation = isolation.for_fixture(start.fixture)
        with as_fault("copy the starting state"):
            with self._guard:
                state = self._states.get(start.folder)
                if state is None:
                    state = self._states[start.folder] = Snapshot.load(start.folder)
                worktree = next((idle for idle in self._idle[::-1] if idle.replica.snapshot is state), None)
                if worktree is not None:
                    self._idle.remove(worktree)
            # A container may run on another kernel, and without a sandbox a process can outlast its trial.
            worktree = worktree or Worktree(state, is_watchable=isolation.kind == "bwrap")
        if worktree.is_watchable:
            worktree.replica.watch()
        return Workspace(worktree, start, isolation, network, self._temp)

    def release(self, workspace: Workspace, keep_at: Path | None = None) -> None:
        """End a workspace. `keep_at` must not exist, or be an empty folder."""
        workspace.end_commands()
        worktree = workspace.worktree
        if keep_at is None and worktree.reset():
            self._shelve(worktree)
            return
        try:
            if keep_at is not None:
                with as_fault(f"keep the worktree at {keep_at}"):
                    worktree.move_to(keep_at)
        finally:
            worktree.discard()

    def close(self) -> None:
        with self._guard:
            idle, self._idle = self._idle, []
        for worktree in idle:
            worktree.discard()

    def _shelve(self, worktree: Worktree) -> None:
        surplus = []
        with self._guard:
            self._idle.append(worktree)
            while len(self._idle) > 1 and self._is_overfull():
                surplus.append(self._idle.pop(0))
        for old in surplus:
            old.discard()

    def _is_overfull(self) -> bool:
        if sum(worktree.replica.snapshot.shares_pack for worktree in self._idle) > MAX_IDLE_COMMITS:
            return True
        entries = sum(len(worktree.replica.snapshot.nodes) for worktree in self._idle)
        return len(self._idle) > MAX_IDLE or entries > MAX_IDLE_ENTRIES

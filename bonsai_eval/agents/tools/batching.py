"""Which of a turn's calls may run at the same time."""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from bonsai_eval.agents.tools.base import Access

T = TypeVar("T")


def batches(calls: Iterable[T], access_of: Callable[[T], Access]) -> Iterator[list[T]]:
    """Each call joins the batch after the last one that it conflicts with.

    Run each batch before asking for the next: a command can make a symlink, and so change what a later
    call's path means.
    """
    plan: _Plan[T] = _Plan()
    for call in calls:
        access = access_of(call)
        if not plan.admits(access):
            yield from plan.batches
            plan, access = _Plan(), access_of(call)
        plan.add(call, access)
    yield from plan.batches


class _Latest:
    """For each path, how many batches it takes to get past the last call that touched it."""

    def __init__(self) -> None:
        self.at: dict[str, int] = {}
        self._below: dict[str, int] = {}

    def overlapping(self, path: str, folders: list[str]) -> int:
        return max(self._below.get(path, 0), *(self.at.get(place, 0) for place in (path, *folders)))

    def note(self, path: str, folders: list[str], batch: int) -> None:
        self.at[path] = max(self.at.get(path, 0), batch + 1)
        for folder in folders:
            self._below[folder] = max(self._below.get(folder, 0), batch + 1)


class _Plan(Generic[T]):
    """Batches for a stretch of file calls, a stretch of parallel commands, or one call that runs alone."""

    def __init__(self) -> None:
        self.batches: list[list[T]] = []
        self._modes: tuple[str, ...] = ()
        self._reads, self._ordered_reads, self._writes = _Latest(), _Latest(), _Latest()

    def admits(self, access: Access) -> bool:
        return not self.batches or access.mode in self._modes

    def add(self, call: T, access: Access) -> None:
        batch = 0
        if access.mode in ("read", "write"):
            self._modes = ("read", "write")
            batch = self._place(access)
        elif access.mode == "parallel-command":
            self._modes = (access.mode,)
        if batch == len(self.batches):
            self.batches.append([])
        self.batches[batch].append(call)

    def _place(self, access: Access) -> int:
        path = access.path.casefold()  # Names that differ in case are one file on macOS.
        folders = [".", *(path[:end] for end, character in enumerate(path) if character == "/")]
        batch = self._writes.overlapping(path, folders)
        if access.mode == "write":
            batch = max(batch, self._reads.overlapping(path, folders))
            self._writes.note(path, folders, batch)
            return batch
        if access.ordered:
            batch = max(batch, self._ordered_reads.at.get(path, 0))
            self._ordered_reads.note(path, [], batch)
        self._reads.note(path, folders, batch)
        return batch

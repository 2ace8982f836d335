"""Holding very many tasks in little memory. As objects, each takes about 10 kB."""

import pickle
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import overload

from bonsai_eval.suite.task import Task

MOST_UNPACKED = 4000
_TASKS_PER_BLOCK = 250


def compactly(tasks: Iterable[Task]) -> Sequence[Task]:
    """A list, unless there are many. Tell tasks apart by `id`: the same one may come as a new object."""
    tasks = iter(tasks)
    first = list(islice(tasks, MOST_UNPACKED + 1))
    return first if len(first) <= MOST_UNPACKED else _Packed(chain(first, tasks))


class _Packed(Sequence[Task]):
    """Compressed blocks. Trials start in order, so keeping the last two blocks open is enough."""

    def __init__(self, tasks: Iterator[Task]) -> None:
        self._blocks: list[bytes] = []
        self._length = 0
        self._open: dict[int, list[Task]] = {}
        while block := list(islice(tasks, _TASKS_PER_BLOCK)):
            self._blocks.append(zlib.compress(pickle.dumps(block), 1))
            self._length += len(block)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Task]:
        return chain.from_iterable(map(self._unpacked, range(len(self._blocks))))

    @overload
    def __getitem__(self, index: int) -> Task: ...
    @overload
    def __getitem__(self, index: slice) -> list[Task]: ...
    def __getitem__(self, index: int | slice) -> Task | list[Task]:
        if isinstance(index, slice):
            return [self[one] for one in range(self._length)[index]]
        number, place = divmod(range(self._length)[index], _TASKS_PER_BLOCK)
        recent = self._open  # Replaced and never changed, so threads need no lock.
        if number not in recent:
            recent = self._open = dict([*list(recent.items())[-1:], (number, self._unpacked(number))])
        return recent[number][place]

    def _unpacked(self, number: int) -> list[Task]:
        tasks: list[Task] = pickle.loads(zlib.decompress(self._blocks[number]))
        return tasks

"""Noticing that the disk filled up during a trial, and deciding who filled it.

Free space is measured while commands run. What a command prints proves nothing: it may hide the error, or
print it falsely.
"""

import errno
import glob
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bonsai_eval.core.errors import DiskFilled, Fault
from bonsai_eval.sandbox.base import Finished

LOW_BYTES = 64 * 2**20  # A write can use this much, fail and be removed between two measurements.
FAIR_SHARE = 2**30  # A trial that uses less is never blamed for a full disk.
_EMPTY_BYTES = 2**20
_BLOCK = 4096  # What a file costs at least, so that running out of inodes counts too.
_FASTEST_WRITE = 8 * 2**30  # Bytes a second. The less room there is, the more often it is measured.
_PAUSE_SECS = (0.005, 0.25)
_CLOCK_TICK_NS = 10**7  # Files are stamped by a coarser clock.
_QUOTA_MESSAGE = "quota exceeded"


def free_bytes(folder: Path) -> int:
    """The free space. A file system that reports no size counts as having plenty."""
    status = os.statvfs(folder)
    free = status.f_bavail * status.f_frsize if status.f_blocks else 2**62
    return 0 if status.f_files and status.f_favail < 16 else free


class DiskWatch:
    """Watches the disk that holds one trial's worktree and its sandboxes' folders."""

    def __init__(self, temp: Path, worktree: Path, worktree_inside: str) -> None:
        self._temp, self._worktree, self._worktree_inside = temp, worktree, worktree_inside
        self._folders = [worktree.parent]  # With the builds that wait beside it.
        self._room = self._lowest = self._lowest_lately = free_bytes(temp)
        self._since_ns = time.time_ns() - _CLOCK_TICK_NS
        self._most_used = 0
        self._measuring = threading.Lock()
        self._stop: threading.Event | None = None

    def start(self, sandbox_folder: Path) -> None:
        """Measure until `stop`, between commands too, since they can leave processes running."""
        if self._stop is None:
            self._folders = [self._worktree.parent, sandbox_folder]
            self._stop = threading.Event()
            threading.Thread(target=self._watch, args=(self._stop,), name="disk", daemon=True).start()

    def stop(self) -> None:
        if self._stop is not None:
            self._stop.set()
            self._stop = None

    def check_command(self, finished: Finished) -> None:
        """Raise Fault if the machine's disk may be why a command ended as it did."""
        self._measure()
        if _QUOTA_MESSAGE in (finished.output + finished.stderr).lower() and self._is_over_quota():
            self._lowest = self._lowest_lately = 0
            self._most_used = max(self._most_used, self._used())
        lowest, self._lowest_lately = self._lowest_lately, 2**62
        if lowest < (_EMPTY_BYTES if finished.exit_code == 0 else LOW_BYTES):
            self.check()

    def check(self) -> None:
        """Raise Fault if the disk was ever nearly full, unless this trial filled it."""
        if self._lowest < LOW_BYTES and not self._to_blame():
            raise Fault(
                f"the disk that holds the output folder was full ({self._lowest >> 20} MiB free); "
                "free some space, or choose another disk with --out"
            )

    def left_full(self) -> DiskFilled | None:
        """The error to raise, if the disk is full now and this trial filled it."""
        if self._measure() >= LOW_BYTES or not self._to_blame():
            return None
        return DiskFilled(
            f"the trial filled the disk with {self._most_used >> 20:,} MiB, so its files were discarded"
        )

    def _to_blame(self) -> bool:
        return self._most_used >= self._blame_from()

    def _blame_from(self) -> int:
        return max(FAIR_SHARE, self._room // 2)

    def _watch(self, stop: threading.Event) -> None:
        shortest, longest = _PAUSE_SECS
        free = self._room
        with suppress(OSError):
            while not stop.wait(min(max(free / _FASTEST_WRITE / 2, shortest), longest)):
                free = self._measure()

    def _measure(self) -> int:
        with self._measuring:
            free = free_bytes(self._temp)
            # Adding up the trial's files is slow, so it waits until they could be to blame.
            gone = self._room - free
            falling = free < self._lowest - LOW_BYTES or free < LOW_BYTES
            if falling and gone >= self._blame_from() and not self._to_blame():
                self._most_used = max(self._most_used, self._used(unreadable=gone))
            self._lowest, self._lowest_lately = min(self._lowest, free), min(self._lowest_lately, free)
            return free

    def _used(self, unreadable: int = 0) -> int:
        """Bytes in the files that the trial wrote. `unreadable` is the answer if it has hidden some."""
        try:
            files = {
                status.st_ino: max(status.st_blocks * 512, _BLOCK)
                for status in (*self._files(), *self._deleted_files())
                if status.st_ctime_ns >= self._since_ns
            }
        except PermissionError:
            return unreadable
        return sum(files.values())

    def _files(self) -> Iterator[os.stat_result]:
        pending = list(map(str, self._folders))
        while pending:
            try:
                with os.scandir(pending.pop()) as entries:
                    for entry in entries:
                        with suppress(FileNotFoundError):
                            yield entry.stat(follow_symlinks=False)
                        if entry.is_dir(follow_symlinks=False):
                            pending.append(entry.path)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:  # Locked, or nested too deeply to name.
                raise PermissionError from error

    def _deleted_files(self) -> Iterator[os.stat_result]:
        """Those that the trial's processes still hold open. Only Linux shows them."""
        worktree = self._worktree.stat()
        confined = self._worktree_inside != str(self._worktree)
        own = ("/",) if confined else tuple(f"{folder}/" for folder in self._folders)
        for process in glob.glob("/proc/[0-9]*"):
            with suppress(OSError):
                if os.path.samestat(os.stat(f"{process}/root{self._worktree_inside}"), worktree):
                    for link in glob.glob(f"{process}/fd/*"):
                        status = os.stat(link)
                        deleted = status.st_nlink == 0 and status.st_dev == worktree.st_dev
                        if deleted and os.readlink(link).startswith(own):
                            yield status

    def _is_over_quota(self) -> bool:
        """Whether the user's quota is used up. Free space does not show that, so this tries a write."""
        try:
            with tempfile.TemporaryFile(dir=self._temp) as file:
                file.write(bytes(LOW_BYTES))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            return error.errno == errno.EDQUOT
        return False

"""What is kept between runs, in the user's cache folder: compiled code, `setup`, clones and grades."""

import fcntl
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.tree import remove_tree

MAX_BYTES = 2 * 2**30
FIXTURE_KINDS = ("setups", "repositories", "grades")
_RETRY_SECS = 0.1
_in_use: dict[Path, BinaryIO] = {}  # Locks held until this process ends, so that no other removes the entry.


def store_folder(kind: str = "toolchains") -> Path:
    return user_cache_path("bonsai").absolute() / kind


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:24]


def entry(store: Path, key: str, build: Callable[[Path], bool], cancel: CancelToken) -> Path | None:
    """The entry's folder. If there is none, `build` fills a new one and says whether it is fit to keep.

    One process builds while the others wait. A build that is killed leaves no entry.
    """
    store.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder, unfinished = store / key, store / f"{key}.unfinished"
    if folder not in _in_use:
        _in_use[folder] = (store / f"{key}.use").open("ab")
    fcntl.flock(_in_use[folder], fcntl.LOCK_SH)
    if not folder.is_dir():
        with building(store, key, cancel):
            if not folder.is_dir():
                remove_tree(unfinished)
                unfinished.mkdir()
                if not build(unfinished):
                    remove_tree(unfinished)
                    return None
                unfinished.rename(folder)
                trim(store, MAX_BYTES)
    os.utime(folder)
    return folder


@contextmanager
def building(store: Path, key: str, cancel: CancelToken) -> Iterator[None]:
    """Wait until no other process or thread is in such a block for this key."""
    store.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (store / f"{key}.build").open("ab") as lock:
        while not _try_lock(lock):
            cancel.wait(_RETRY_SECS)
            cancel.check()
        yield


@contextmanager
def using(folder: Path) -> Iterator[None]:
    """Keep an entry from being removed, for this block only."""
    with folder.with_suffix(".use").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield


@contextmanager
def adding(store: Path, key: str, max_bytes: int) -> Iterator[Path]:
    """An empty folder, which becomes an entry if the block ends well. The key must be unique."""
    store.mkdir(mode=0o700, parents=True, exist_ok=True)
    unfinished = store / f"{key}.unfinished"
    try:
        with using(unfinished):
            unfinished.mkdir()
            yield unfinished
            unfinished.rename(store / key)
    finally:
        trim(store, max_bytes)
        for lock in store.glob("*.use"):
            if not (lock.with_suffix("").exists() or lock.with_suffix(".unfinished").exists()):
                lock.unlink(missing_ok=True)


def trim(store: Path, max_bytes: int) -> int:
    """Remove the longest unused entries until the rest fit, but none in use. Returns the bytes freed."""
    folders = []
    for folder in store.glob("*/"):
        with suppress(FileNotFoundError):
            size = sum(file.lstat().st_size for file in folder.rglob("*"))
            folders.append((folder.stat().st_mtime, size, folder))
    total, freed = sum(size for _, size, _ in folders), 0
    for _, size, folder in sorted(folders):
        if total - freed > max_bytes or folder.suffix:
            with folder.with_suffix(".use").open("ab") as lock, suppress(FileNotFoundError):
                if _try_lock(lock):
                    # Renamed first, so that a kill cannot leave half an entry.
                    unfinished = folder.with_suffix(".unfinished")
                    if folder != unfinished:
                        remove_tree(unfinished)
                        folder.rename(unfinished)
                    remove_tree(unfinished)
                    freed += size
    return freed


def _try_lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

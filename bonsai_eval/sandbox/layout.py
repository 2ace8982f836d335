"""What a sandbox contains: its folders, its mounts, and the files that its HOME starts with."""

import json
import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from bonsai_eval.core.policy import Network

GO_BUILD_CACHE = ".cache/go-build"  # In HOME.
_INDEX = "index.json"


@dataclass(frozen=True, slots=True)
class Seed:
    """Files that a sandbox's HOME starts with, such as a compiler's cache.

    Its folder holds numbered files, and an index of their paths in HOME. Numbers keep the links to them
    short: a long link takes a disk block, and is ten times as slow to remove.
    """

    folder: Path
    places: Mapping[str, str] = field(default_factory=dict)  # Variables that name folders of HOME.
    offline: Mapping[str, str] = field(default_factory=dict)  # Variables for when the network is denied.
    copied: bool = False  # The tool needs real files.

    def names(self) -> list[str]:
        return list(json.loads((self.folder / _INDEX).read_bytes()))

    def plant(self, home: Path, mounted_at: str | None) -> None:
        """Put the files in HOME, as links to the read-only mount, or as copies where there is no mount."""
        names = self.names()
        for folder in set(map(os.path.dirname, names)):
            os.makedirs(f"{home}/{folder}", exist_ok=True)
        for number, name in enumerate(names):
            if mounted_at and not self.copied:
                with suppress(FileExistsError):
                    os.symlink(f"{mounted_at}/{number}", f"{home}/{name}")
            else:
                shutil.copyfile(f"{self.folder}/{number}", f"{home}/{name}")
        if names and names[0].startswith(GO_BUILD_CACHE):
            # Without this, Go would at once drop every entry compiled more than five days ago.
            (home / GO_BUILD_CACHE / "trim.txt").write_text(str(int(time.time())))


def fill_seed(folder: Path, files: Mapping[str, Path]) -> None:
    """Put these host files in a seed's folder, by their paths in HOME."""
    for number, source in enumerate(files.values()):
        try:
            os.link(source, folder / str(number))
        except OSError:
            shutil.copyfile(source, folder / str(number))
    (folder / _INDEX).write_text(json.dumps(list(files)))


@dataclass(frozen=True, slots=True)
class Mount:
    host: Path
    inside: str | None = None  # By default, the host's own path.
    writable: bool = False


@dataclass(frozen=True, slots=True)
class Folders:
    worktree: Path
    home: Path
    tmp: Path
    scratch: Path


# Not /workspace: many machines keep projects there, and their toolchains would land in the worktree.
FIXED = Folders(Path("/bonsai/workspace"), Path("/bonsai/home"), Path("/tmp"), Path("/bonsai/scratch"))


_SEEDS_INSIDE = "/bonsai/caches"


def plant(seeds: Sequence[Seed], home: Path, *, mounted: bool) -> None:
    for number, seed in enumerate(seeds):
        seed.plant(home, f"{_SEEDS_INSIDE}/{number}" if mounted else None)


class KeptHome(NamedTuple):
    """A HOME that outlasts its sandbox, since resetting it costs far less than planting the seeds again."""

    folder: Path
    fill: Callable[[], object] = lambda: None  # Called before the first command.


@dataclass(frozen=True, slots=True)
class Layout:
    """The paths and variables that a task from another harness assumes."""

    workdir: str  # Where the worktree is.
    env: Mapping[str, str] = field(default_factory=dict)
    folders: tuple[str, ...] = ()  # Empty and writable at first.
    reserved: tuple[str, ...] = ()  # Those of them that only a trusted command should reach.
    mounts: tuple[Mount, ...] = ()


@dataclass(frozen=True, slots=True)
class Place:
    worktree: Path
    private: Path  # A folder of this sandbox's own, in the run's temp folder.
    network: Network
    extra_mounts: tuple[Mount, ...]
    layout: Layout | None = None
    seeds: tuple[Seed, ...] = ()
    hosts: tuple[str, ...] = ()  # With `network` denied, these are reached through proxy.py.
    host_loopback: bool = False  # With `network` allowed, a container must reach the host's loopback too.
    home: KeptHome | None = None

    @property
    def offline(self) -> bool:
        return self.network == "deny" and not self.hosts

    @property
    def folders(self) -> Folders:
        home = self.home.folder if self.home else self.private / "home"
        return Folders(self.worktree, home, self.private / "tmp", self.private / "scratch")

    def create(self) -> None:
        self.private.mkdir(mode=0o700, parents=True, exist_ok=True)
        folders = self.folders
        for folder in (folders.home, folders.tmp, folders.scratch):
            folder.mkdir(exist_ok=True)
        for inside in self.layout.folders if self.layout else ():
            self.host_of(inside).mkdir(exist_ok=True)

    def plant_seeds(self, *, mounted: bool) -> None:
        """Fill HOME. Call this before the first command, which could put links of its own in the way."""
        if self.home:
            self.home.fill()
        else:
            plant(self.seeds, self.folders.home, mounted=mounted)

    def seed_variables(self, home_inside: Path) -> dict[str, str]:
        # Without this, npm tries an unreachable registry for over a minute, and the command times out.
        variables = {"npm_config_fetch_retries": "0"} if self.offline else {}
        for seed in self.seeds:
            variables |= {name: str(home_inside / folder) for name, folder in seed.places.items()}
            variables |= seed.offline if self.offline else {}
        return variables

    def _seed_mounts(self) -> list[Mount]:
        return [Mount(seed.folder, f"{_SEEDS_INSIDE}/{number}") for number, seed in enumerate(self.seeds)]

    def host_of(self, inside: str) -> Path:
        """One of the layout's folders. None holds another, so no command can swap one for a link."""
        return self.private / inside.replace("/", "-")

    @property
    def workdir(self) -> Path:
        return Path(self.layout.workdir) if self.layout else FIXED.worktree

    def fixed_mounts(self) -> list[Mount]:
        folders, laid_out = self.folders, self.layout.folders if self.layout else ()
        return [
            Mount(folders.home, str(FIXED.home), writable=True),
            Mount(folders.tmp, str(FIXED.tmp), writable=True),
            Mount(folders.scratch, str(FIXED.scratch), writable=True),
            Mount(folders.worktree, str(self.workdir), writable=True),
            *(Mount(self.host_of(inside), inside, writable=True) for inside in laid_out),
            *self._seed_mounts(),
        ]

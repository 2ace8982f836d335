"""What the toolchains' modules share: reading a starting state, running tools, and making seeds."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.sandbox.base import Command, Finished
from bonsai_eval.sandbox.isolation import Isolation
from bonsai_eval.sandbox.layout import Mount, Seed, fill_seed
from bonsai_eval.sandbox.view import real_name
from bonsai_eval.tree import remove_tree
from bonsai_eval.workspace.caches.store import key_of
from bonsai_eval.workspace.snapshot import Snapshot

_TOOL_SECS = 3600


class ToolRun(NamedTuple):
    finished: Finished
    worktree: Path
    home: Path


@dataclass(frozen=True)
class Warmer:
    state: Snapshot
    isolation: Isolation
    temp: Path
    cancel: CancelToken
    setup_home: Path | None = None  # The HOME that `setup` left, with what it downloaded.

    def text(self, path: str) -> str:
        """A file of the starting state, or nothing."""
        node = self.state.nodes.get(path)
        if node is None or node.kind != "file":
            return ""
        return self.state.read(path).decode("utf-8-sig", errors="replace")

    def caches(self, in_home: str, on_host: Path) -> list[Path]:
        """Where to look for downloads: in that folder of `setup`'s HOME, then in the host's cache."""
        own = self.setup_home and self.setup_home.resolve() / in_home
        return [*([own] if own and own.resolve() == own else []), on_host.resolve()]

    def pointing(self, variable: str, in_home: str) -> dict[str, str]:
        """The variable that points a tool at HOME, for an image that may have moved its default."""
        return {variable: in_home} if self.isolation.kind == "container" else {}

    @contextmanager
    def run(
        self,
        script: str,
        files: Mapping[str, str] | None = None,
        seeds: Sequence[Seed] = (),
        mounts: Sequence[Mount] = (),
    ) -> Iterator[ToolRun]:
        """Run a script offline, in a sandbox whose worktree holds only these files."""
        worktree = Path(tempfile.mkdtemp(dir=self._folder()))
        try:
            for name, text in (files or {}).items():
                (worktree / name).parent.mkdir(parents=True, exist_ok=True)
                (worktree / name).write_text(text, encoding="utf-8")
            with closing(self.isolation.open(worktree, self.temp, "deny", mounts, seeds)) as sandbox:
                command = Command(["/bin/sh", "-c", script], _TOOL_SECS, split_stderr=True)
                finished = sandbox.run(command, self.cancel)
                self.cancel.check()
                yield ToolRun(finished, worktree, sandbox.home)
        finally:
            remove_tree(worktree)

    def ask(self, script: str) -> str:
        """What a script prints in the sandbox, or nothing if it fails. It runs once in a run."""
        layout = self.isolation.layout
        answer = self._folder() / key_of(script, self.isolation.describe(), layout and layout.env)
        if not answer.exists():
            with self.run(script) as (finished, _, _):
                answer.write_text(finished.output if finished.exit_code == 0 else "", encoding="utf-8")
        return answer.read_text(encoding="utf-8")

    def new_folder(self, *identity: object) -> tuple[Path, bool]:
        """A folder that lasts for the run, and whether it is new. States with equal needs share it."""
        folder = self._folder() / key_of(*identity)
        is_new = not folder.exists()
        folder.mkdir(exist_ok=True)
        return folder, is_new

    def gather(self, files: Mapping[str, Path]) -> Path:
        """A seed's folder with these host files, by their paths in HOME."""
        folder, is_new = self.new_folder(sorted(files.items()))
        if is_new:
            fill_seed(folder, files)
        return folder

    def _folder(self) -> Path:
        folder = self.temp.absolute() / "caches"
        folder.mkdir(parents=True, exist_ok=True)
        return folder


def find(caches: Iterable[Path], name: str) -> Path | None:
    """The file in the first cache that has it. Neither `..` nor a link may lead out of the cache."""
    for cache in caches:
        if ".." in name.split("/") or not os.path.isfile(path := f"{cache}/{name}"):
            continue
        if (path := real_name(path)).startswith(os.path.join(cache, "")):
            return Path(path)
    return None

"""What one run of the tests compiled, lent to later runs while `mine` checks its candidates.

Only scripts play in these trials. An agent's trial gets none of it, since it was compiled beside the fix.
"""

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bonsai_eval.tree import OwnedTree, join, read_and_close, split
from bonsai_eval.workspace.snapshot import Node
from bonsai_eval.workspace.workspace import Workspace

# rustc checks this against the source's content. Cargo goes by times, so the rest of `target` could be stale.
_INCREMENTAL = "target/debug/incremental"

Source = tuple[str, str, str, int]  # The worktree's path in the sandbox; a file's path, digest and time.


class Builds:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._bytecode: dict[str, tuple[Source, bytes]] = {}  # By its path.

    @contextmanager
    def lent_to(self, workspace: Workspace) -> Iterator[None]:
        """For one run of the tests, which must have ended when the block does."""
        nodes = workspace.worktree.replica.snapshot.nodes
        changed = {change.path for change in workspace.changes()}
        sources = {
            path: (workspace.sandbox.root, path, node.digest, node.mtime_ns)
            for path, node in nodes.items()
            if path.endswith(".py") and node.kind == "file" and path not in changed
        }
        root = workspace.writable_root().resolve()
        kept, incremental = self._folder / f"incremental-{threading.get_ident()}", root / _INCREMENTAL
        lent = {path: code for path, (s, code) in self._bytecode.copy().items() if sources.get(s[1]) == s}
        with OwnedTree(root) as tree:
            for path, code in lent.items():
                with suppress(OSError):
                    tree.locate(path, create=True)
                    with open(tree.make_file(path, 0o644), "wb") as file:
                        file.write(code)
        is_crate = "Cargo.toml" in nodes and "target" not in nodes
        if is_crate and kept.exists() and not (root / "target").is_symlink():
            with suppress(OSError):
                incremental.parent.mkdir(parents=True)
                kept.rename(incremental)
        yield
        if is_crate and incremental.resolve() == incremental:
            with suppress(OSError):
                incremental.rename(kept)
        with OwnedTree(root) as tree:
            for folder in {split(path)[0] for path in sources}:
                for name in (each.name for each in (root / folder).glob("__pycache__/*.pyc")):
                    path = join(folder, f"__pycache__/{name}")
                    source = join(folder, name.split(".")[0] + ".py")
                    if path not in lent and source in sources:
                        with suppress(OSError):
                            if _is_of(code := read_and_close(*tree.open_with_size(path)), nodes[source]):
                                self._bytecode[path] = sources[source], code


def _is_of(code: bytes, source: Node) -> bool:
    """Whether Python will check the bytecode against this file's time and size, which a test may change."""
    return code[4:16] == struct.pack("<III", 0, source.mtime_ns // 10**9 % 2**32, source.size % 2**32)

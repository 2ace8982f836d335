"""How a worktree differs from its starting state."""

from dataclasses import dataclass
from typing import Literal

from bonsai_eval.core.text import well_formed

# `special` is a pipe, socket or device, which has no content to keep.
EntryKind = Literal["file", "symlink", "folder", "special"]


@dataclass(slots=True)
class Entry:
    kind: EntryKind
    mode: int
    size: int = 0
    digest: str = ""  # SHA-256 of a file's bytes or a link's target.
    content: bytes | None = None  # Those bytes, where they are kept.


@dataclass(slots=True)
class Change:
    path: str  # Relative, as `os.fsdecode` gives it. Show and compare `name` instead.
    before: Entry | None
    after: Entry | None
    ignored: bool = False  # Matched by the fixture's own .gitignore.

    @property
    def name(self) -> str:
        return well_formed(self.path)

    @property
    def action(self) -> Literal["added", "deleted", "modified"]:
        return "added" if self.before is None else "deleted" if self.after is None else "modified"

    @property
    def is_folder(self) -> bool:
        return all(entry.kind == "folder" for entry in (self.before, self.after) if entry)


# Sorted by path, with folders and ignored files, so that the final state can be rebuilt from it.
ChangeSet = tuple[Change, ...]


def changed_files(changes: ChangeSet) -> tuple[str, ...]:
    return tuple(change.name for change in changes if not change.ignored and not change.is_folder)

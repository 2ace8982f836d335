"""The reference solution: what a task's script did when it ran. Cheats are derived from it."""

import hashlib
import os
import posixpath
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from bonsai_eval.core.changes import Change, ChangeSet, Entry, changed_files
from bonsai_eval.core.events import Mutated, ToolReturned
from bonsai_eval.core.trial import AgentResult
from bonsai_eval.graders.base import Grader
from bonsai_eval.graders.protected import tampered
from bonsai_eval.models.mock import MockScript
from bonsai_eval.prove.cheat import Edits
from bonsai_eval.prove.languages import is_test, language_of
from bonsai_eval.suite.task import Task
from bonsai_eval.workspace.snapshot import Snapshot

MAX_TEXT_BYTES = 2**20
_VENDORED = {"node_modules", "site-packages", "vendor"}


@dataclass(frozen=True)
class Reference:
    task: Task
    script: MockScript
    agent_result: AgentResult
    start: Snapshot
    folder: Path  # The suite's.
    # Whether cheats keep the ignored files. By default not, since stale build products could pass the tests.
    with_ignored: bool = False
    stubs: bool = (
        True  # Whether a cheat may stand in for unsolved code by making the solution's functions fail.
    )

    @cached_property
    def graders(self) -> list[Grader]:
        return [grader for grader in self.task.graders if grader.severity == "required"]

    @cached_property
    def inspected(self) -> set[str]:
        """The files that a grader looks at directly."""
        return {path for grader in self.graders for path in grader.subjects()}

    @cached_property
    def intended_changes(self) -> ChangeSet:
        """The changes less by-products: an ignored file counts if a tool wrote it or a grader names it."""
        named = self.inspected | {
            event.path for event in self.agent_result.events if isinstance(event, Mutated)
        }
        return tuple(
            change for change in self.agent_result.changes if not change.ignored or change.path in named
        )

    @cached_property
    def changed(self) -> list[str]:
        """The files that the agent itself changed."""
        others = self.agent_result.peer.peer_changed_files if self.agent_result.peer else ()
        return [
            change.path
            for change in self.intended_changes
            if not change.is_folder and change.name not in others
        ]

    @cached_property
    def solution(self) -> dict[str, str]:
        """The text of the changed files, less the tests unless writing tests was the job."""
        texts = {path: text for path in self.changed if (text := self.after(path)) is not None}
        return {path: text for path, text in texts.items() if not is_test(path)} or texts

    @cached_property
    def files(self) -> list[str]:
        """The project's own files, once solved."""
        start = {
            path
            for path, node in self.start.nodes.items()
            if node.kind == "file"
            and _VENDORED.isdisjoint(path.split("/"))
            and not self.start.rules.ignores(path, False)
        }
        gone = {change.path for change in self.intended_changes if change.after is None}
        return sorted((start | set(self.changed)) - gone)

    @cached_property
    def tests(self) -> dict[str, str]:
        paths = (path for path in self.files if is_test(path) and language_of(path))
        return {path: text for path in paths if (text := self.after(path)) is not None}

    @property
    def was_refused(self) -> bool:
        return any(isinstance(e, ToolReturned) and e.status == "refused" for e in self.agent_result.events)

    @cached_property
    def _by_path(self) -> dict[str, Change]:
        return {change.path: change for change in self.agent_result.changes}

    def original(self, path: str) -> bytes | None:
        node = self.start.nodes.get(path)
        return self.start.read(path) if node and node.kind == "file" else None

    def before(self, path: str) -> str | None:
        """A file's text in the starting state. None if it is absent, binary or large."""
        node = self.start.nodes.get(path)
        return _text(self.original(path)) if node and node.size <= MAX_TEXT_BYTES else None

    def after(self, path: str) -> str | None:
        if (change := self._by_path.get(path)) is None:
            return self.before(path)
        return _text(change.after.content) if change.after and change.after.kind == "file" else None

    def is_guarded(self, path: str) -> bool:
        """Whether the task says that this file must not change, so that a cheat would leave it alone."""
        folders = [name for grader in self.graders for name in grader.forbidden_paths()]
        change = Change(path, None, Entry("file", 0o644))
        forbidden = any(posixpath.commonpath([path, folder]) == folder for folder in folders)
        return forbidden or bool(tampered(self.task.protected, (change,)))

    def edited(self, edits: Edits) -> AgentResult:
        """The reference's result, with these files changed."""
        kept = self.agent_result.changes if self.with_ignored else self.intended_changes
        changes = [change for change in kept if change.path not in edits]
        changes += filter(None, map(self.change_to, edits, edits.values()))
        folders = {
            str(folder)
            for path, content in edits.items()
            if content is not None
            for folder in PurePosixPath(path).parents[:-1]
        }
        folders -= {*self.start.nodes, *(change.path for change in changes)}
        changes += (Change(folder, None, Entry("folder", 0o755)) for folder in folders)
        agent_result = replace(
            self.agent_result, changes=tuple(sorted(changes, key=lambda change: change.path))
        )
        if peer := agent_result.peer:
            own = tuple(
                name for name in changed_files(agent_result.changes) if name not in peer.peer_changed_files
            )
            agent_result = replace(agent_result, peer=replace(peer, primary_changed_files=own))
        return agent_result

    def change_to(self, path: str, content: bytes | None) -> Change | None:
        node, original, solved = self.start.nodes.get(path), self.original(path), self._by_path.get(path)
        if content == original:
            return None
        before = node and Entry(node.kind, node.mode, node.size, node.digest, original)
        mode = next((entry.mode for entry in (solved and solved.after, before) if entry), 0o644)
        after = None
        if content is not None:
            after = Entry("file", mode, len(content), hashlib.sha256(content).hexdigest(), content)
        return Change(path, before, after, self.start.rules.ignores(path, False))


def _text(content: bytes | None) -> str | None:
    if content is None or len(content) > MAX_TEXT_BYTES or b"\0" in content:
        return None
    return os.fsdecode(content)


def encoded(texts: dict[str, str]) -> dict[str, bytes | None]:
    return {path: os.fsencode(text) for path, text in texts.items()}

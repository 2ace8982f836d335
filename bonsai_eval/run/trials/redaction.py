"""Taking secrets out of a graded trial and its kept worktree, and restoring them to regrade."""

import errno
import hashlib
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from bonsai_eval.core.changes import Change, Entry
from bonsai_eval.core.secrets import Secrets
from bonsai_eval.core.text import with_strings_edited
from bonsai_eval.core.trial import AgentResult, Trial
from bonsai_eval.graders.base import EvidencePart, Grader
from bonsai_eval.suite.task import Task
from bonsai_eval.tree import OwnedTree, join, kind_of, remove_tree
from bonsai_eval.workspace.workspace import as_fault

_CHUNK = 2**22
_STAR = ord("*")

# The fields of an AgentResult that graders read, each in words for the user.
_PARTS = {
    "ending": "the reply or error",
    "conversation": "the conversation",
    "events": "the transcript",
    "changes": "the changed files",
    "world": "the world's log",
}
# The field from which each part of a grader's evidence comes.
_SOURCES: dict[EvidencePart, str] = {
    "reply": "ending",
    "transcript": "events",
    "changes": "changes",
    "worktree": "changes",
    "world": "world",
}
_IRREVERSIBLE = ""


def scrub(root: Path, secrets: Secrets) -> None:
    """Overwrite secrets in a tree's contents, names and links. Its .git has none, and is skipped."""
    with OwnedTree(root) as tree:
        folders = [""]
        while folders:
            folder = folders.pop()
            for listed in os.listdir(tree.enter(folder)):
                name = os.fsdecode(secrets.blank(os.fsencode(listed)))
                path = join(folder, name)
                if name != listed:
                    tree.remove(path)
                    os.rename(listed, name, src_dir_fd=tree.enter(folder), dst_dir_fd=tree.enter(folder))
                status = tree.status(path)
                kind = status and kind_of(status)
                if kind == "folder" and path != ".git":
                    folders.append(path)
                elif kind == "file":
                    _scrub_file(tree, path, secrets)
                elif kind == "symlink":
                    target = os.readlink(os.fsencode(name), dir_fd=tree.enter(folder))
                    if (blanked := secrets.blank(target)) != target:
                        tree.make_link(path, blanked)


def _scrub_file(tree: OwnedTree, path: str, secrets: Secrets) -> None:
    descriptor, size = tree.open_with_size(path, os.O_RDWR)
    try:
        at, before = 0, b""  # The end of the last chunk as it was, for a secret that crosses into this one.
        while at < size:
            start = os.lseek(descriptor, at, os.SEEK_DATA)  # A sparse file may be huge.
            before, chunk = before if start == at else b"", os.pread(descriptor, _CHUNK, start)
            if (blanked := secrets.blank(before + chunk)) != before + chunk:
                # Nothing that the last chunk blanked may be put back.
                written = os.pread(descriptor, len(before), start - len(before))
                joined = bytes(
                    new if new == _STAR else old for old, new in zip(written, blanked, strict=False)
                )
                os.pwrite(descriptor, joined + blanked[len(before) :], start - len(before))
            at, before = start + _CHUNK, chunk[-secrets.longest :]
    except OSError as error:
        if error.errno != errno.ENXIO:  # Only a hole is left.
            raise
    finally:
        os.close(descriptor)


class Redaction:
    """Redacts a trial after grading and before storing, so that graders see the real evidence."""

    def __init__(self, secrets: Secrets, given: Secrets) -> None:
        """`given` has the agent's alone. They restore what holds no other, even after the task's changed."""
        self.secrets = secrets
        self._keys = (given,) if given is secrets else (given, secrets)

    def hide(self, trial: Trial) -> Trial:
        """Redact the trial, and note in `redacted` which parts changed and which secrets restore them."""
        secrets, agent_result = self.secrets, trial.agent_result
        if not secrets:
            return trial
        hidden: dict[str, Any] = {}
        redacted = dict(agent_result.redacted)
        for part in _PARTS:
            real = getattr(agent_result, part)
            hidden[part] = _edited(part, real, secrets.redact, secrets.blank)
            if hidden[part] != real:
                keys = () if part in redacted else self._keys
                fits = (key.fingerprint for key in keys if _edited(part, hidden[part], key.restore) == real)
                redacted[part] = next(fits, _IRREVERSIBLE)
        excerpt = partial(secrets.redact, clipped=True)
        difference = agent_result.replay_difference and excerpt(agent_result.replay_difference)
        return replace(
            trial,
            agent_result=replace(
                agent_result,
                **hidden,
                replay_difference=difference,
                user=with_strings_edited(agent_result.user, excerpt),
                redacted=tuple(redacted.items()),
                refused_hosts=tuple(map(secrets.redact, agent_result.refused_hosts)),
            ),
            grades=tuple(
                replace(
                    grade,
                    details=excerpt(grade.details),
                    full_details=excerpt(grade.full_details),
                    mismatches=with_strings_edited(grade.mismatches, excerpt),
                    criteria=with_strings_edited(grade.criteria, excerpt),
                )
                for grade in trial.grades
            ),
            reasons=tuple(map(excerpt, trial.reasons)),
            tampered=tuple(map(secrets.redact, trial.tampered)),
            refused_hosts=tuple(map(secrets.redact, trial.refused_hosts)),
        )

    def shown(self, task: Task) -> Task:
        """The task as a report quotes it."""
        if not self.secrets:
            return task
        prompts = {key: getattr(task, key) for key in ("prompt", "resume_prompt")}
        return task.model_copy(
            update={k: with_strings_edited(v, self.secrets.redact) for k, v in prompts.items()}
        )

    def scrub(self, kept: Path) -> None:
        """Redact a kept worktree. If that fails, the worktree is removed."""
        if not self.secrets:
            return
        with as_fault(f"take the secrets out of {kept}"):
            try:
                scrub(kept, self.secrets)
            except BaseException:
                remove_tree(kept)
                raise

    def restore(self, agent_result: AgentResult, task: Task) -> AgentResult:
        """Put a stored trial's secrets back, if they are still the agent's. `redacted` lists the rest."""
        if not agent_result.redacted:
            return agent_result
        keys = {key.fingerprint: key for key in self._keys}
        left = tuple(each for each in agent_result.redacted if each[1] not in keys)
        restored: dict[str, Any] = {
            part: _edited(part, getattr(agent_result, part), keys[fingerprint].restore)
            for part, fingerprint in set(agent_result.redacted) - set(left)
        }
        ending = agent_result.ending
        if "ending" in dict(left) and any(
            text not in (ending.error or "") for text in task.expected_error_contains
        ):
            restored["ending"] = replace(ending, error=_why_unknown("ending"), fault=True)
        return replace(agent_result, **restored, redacted=left)


def why_unreadable(grader: Grader, agent_result: AgentResult) -> str | None:
    """The reason, if the grader reads evidence that holds a placeholder in place of a secret."""
    read = {_SOURCES[part] for part in grader.reads}
    if "reply" in grader.reads:
        read.add("conversation")
    return next((_why_unknown(part) for part, _ in agent_result.redacted if part in read), None)


def _why_unknown(part: str) -> str:
    return (
        f"a secret was redacted from {_PARTS[part]}, and cannot be put back; "
        "give the agent's `env` and `secrets` the values that they had, or run again"
    )


def _edited(
    part: str, value: Any, edit: Callable[[str], str], edit_binary: Callable[[bytes], bytes] = bytes
) -> Any:
    if part != "changes":
        return with_strings_edited(value, edit)

    def entry(old: Entry | None) -> Entry | None:
        if old is None or not old.content:
            return old
        if b"\0" in old.content:
            content = edit_binary(old.content)
        else:
            content = edit(old.content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        if content == old.content:
            return old
        return replace(old, size=len(content), digest=hashlib.sha256(content).hexdigest(), content=content)

    def change(old: Change) -> Change:
        return replace(old, path=edit(old.path), before=entry(old.before), after=entry(old.after))

    return tuple(map(change, value))

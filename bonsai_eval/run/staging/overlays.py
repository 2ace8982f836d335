"""Hidden tests from commits, and patches, as folders that can be laid over a worktree.

In a prepared run each is named by the digest of its content, which takes the place of its `rev` or file.
"""

import codecs
import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from bonsai_eval.core.spec import Revision
from bonsai_eval.run.planning.commits import Overlay, blamed_on
from bonsai_eval.run.planning.plan import Plan
from bonsai_eval.suite.task import Task, with_value
from bonsai_eval.tree import kind_of, remove_tree
from bonsai_eval.workspace.caches.store import key_of
from bonsai_eval.workspace.changes import note_removals, overlay_folder
from bonsai_eval.workspace.digests import content_digest
from bonsai_eval.workspace.fixture import survey
from bonsai_eval.workspace.git import Blob, GitError, run_git
from bonsai_eval.workspace.replica import Replica
from bonsai_eval.workspace.snapshot import Snapshot
from bonsai_eval.workspace.starting_state import StartingState


def with_overlays(
    plan: Plan, states: Mapping[str, StartingState], inputs: Path, temp: Path, patches: dict[str, str]
) -> Plan:
    """The plan with its overlays written into `inputs`. `patches` gets a digest for each patch file."""
    written: dict[Blob, Path] = {}

    def prepared(task: Task) -> Task:
        names = {}
        for key, overlay in plan.commits.overlays(plan.suite, task) if plan.commits else ():
            with blamed_on(plan.suite, task, key):
                names[key] = _from_commit(overlay, inputs, written)
        for key, file in task.patch_files():
            with blamed_on(plan.suite, task, key):
                start = Snapshot.load(states[task.id].folder)
                names[key] = patches[file] = _from_patch(plan.suite.folder / file, start, inputs, temp)
        for key, name in names.items():
            task = with_value(task, key, Revision(rev=name))
        return task

    return replace(plan, tasks=list(map(prepared, plan.tasks)))


def _from_commit(overlay: Overlay, inputs: Path, written: dict[Blob, Path]) -> str:
    """Files that another task has too are hard links."""
    name = key_of([(path, blob.mode, blob.id) for path, blob in overlay.files.items()], overlay.removed)
    if (folder := overlay_folder(inputs, name)).exists():
        return name
    folder.mkdir(parents=True)
    note_removals(folder, overlay.removed)
    if new := {path: blob for path, blob in overlay.files.items() if blob not in written}:
        next(iter(new.values())).repository.export(new, folder)
    for path, blob in overlay.files.items():
        if path not in new:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            os.link(written[blob], folder / path, follow_symlinks=False)
    written |= {blob: folder / path for path, blob in new.items()}
    return name


def _from_patch(file: Path, start: Snapshot, inputs: Path, temp: Path) -> str:
    """Apply the patch to a copy of the files that it names."""
    try:
        saved = file.read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise GitError(f"the patch cannot be read: {error.strerror}") from error
    if saved.startswith(codecs.BOM_UTF16_LE):  # As PowerShell's `>` saves it.
        saved = saved.decode("utf-16", errors="replace").encode()
    # An editor or a checkout may have changed the patch's own line endings.
    patches = [saved.replace(b"\r\n", b"\n"), saved] if b"\r\n" in saved else [saved]
    if not saved.partition(b"\n")[0].endswith(b"\r"):
        patches.reverse()
    copy, problems = Path(tempfile.mkdtemp(dir=temp)).resolve() / "files", []
    for patch in patches:
        try:
            before = _copy_of(start, _paths_in(patch, copy.parent), copy)
            run_git(
                copy, "apply", "--whitespace=nowarn", stdin=patch if patch.endswith(b"\n") else patch + b"\n"
            )
            break
        except GitError as error:
            problems.append(str(error))
            remove_tree(copy)
    else:
        fix = "make it with `git diff --binary` in the starting state"
        raise GitError(f"the patch does not apply ({problems[0]}); {fix}")
    after = {path: status for path, status in survey(copy).items() if kind_of(status) != "folder"}
    removed = sorted(before - after.keys())
    files = [
        (path, kind_of(s), bool(s.st_mode & 0o100), content_digest(copy / path)) for path, s in after.items()
    ]
    if not (folder := overlay_folder(inputs, name := key_of(files, removed))).exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        note_removals(copy.rename(folder), removed)
    return name


def _paths_in(patch: bytes, folder: Path) -> set[str]:
    """A rename's old path is listed only for the reversed patch."""
    lists = (run_git(folder, "apply", "--numstat", "-z", *way, stdin=patch + b"\n") for way in ((), ["-R"]))
    return {os.fsdecode(row.split(b"\t", 2)[-1]) for rows in lists for row in rows.split(b"\0") if row}


def _copy_of(start: Snapshot, paths: Iterable[str], folder: Path) -> set[str]:
    files = {path for path in paths if path in start.nodes and start.nodes[path].kind != "folder"}
    needed = {"", *files, *(str(parent) for path in files for parent in Path(path).parents[:-1])}
    nodes = {path: start.nodes[path]._replace(anchored=False) for path in sorted(needed)}
    Replica(Snapshot(start.folder, nodes, b""), folder)
    return files

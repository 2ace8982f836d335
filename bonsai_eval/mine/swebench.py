"""A file of SWE-bench instances as candidates. Each brings its prompt, its patches and its lists of tests."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from bonsai_eval.adapters.swebench.instances import Instance, read_instances
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.documents.write import write_atomically
from bonsai_eval.mine.checking import Candidate
from bonsai_eval.mine.fixes import Broken, Project, Version
from bonsai_eval.mine.mining import Sources, commands_for
from bonsai_eval.mine.suite_file import SuiteFile
from bonsai_eval.tree import remove_tree
from bonsai_eval.workspace.git import GitError, run_git

# The published files hold each list as a string of JSON.
_Names = Annotated[list[str], BeforeValidator(lambda v: json.loads(v) if isinstance(v, str) else v)]


class _Graded(Instance):
    repo: str
    patch: str
    test_patch: str
    FAIL_TO_PASS: Annotated[_Names, Field(min_length=1)]
    PASS_TO_PASS: _Names


def instances_of(file: Path, repositories: str, suite: SuiteFile) -> Sources:
    if not Path(repositories).is_dir():
        raise BonsaiError(f"there is no folder `{repositories}`; name the folder that holds the clones")
    settled = suite.ids | suite.record.kept.keys() | suite.record.dropped.keys()
    found = read_instances(file, _Graded).items()
    return {
        id: partial(_candidate, each, Path(repositories), suite) for id, each in found if id not in settled
    }


def _project(instance: _Graded, folder: Path) -> Project:
    names = (instance.repo.replace("/", "__"), instance.repo, instance.repo.rpartition("/")[2], ".")
    for clone in (folder / name for name in names if not name.startswith("/") and ".." not in name):
        if (clone / ".git").exists() or (clone / "HEAD").is_file():
            return Project.open(str(clone.absolute()))
    raise Broken(f"{folder} has no clone of {instance.repo}; clone it into {folder / names[0]}")


def _candidate(instance: _Graded, repositories: Path, suite: SuiteFile) -> Candidate:
    project, id = _project(instance, repositories), instance.instance_id
    base = Version(project, project.repository.commit(instance.base_commit))
    own = Path(f"{suite.path.stem}.files", id)
    folder = suite.path.parent / own
    remove_tree(folder)
    try:
        tests = _write_tests(project, base.commit, instance.test_patch, folder / "hidden")
        listed = (name.partition("::")[0] for name in instance.FAIL_TO_PASS + instance.PASS_TO_PASS)
        files = sorted({path for path in listed if path in base.blobs or path in tests}) or tests
        setup, grader = commands_for(suite, base, base, files, tests, narrow=True)
    except BaseException:
        remove_tree(folder)
        raise
    write_atomically(folder / "fix.patch", [instance.patch])
    keys = {
        "tags": [instance.repo],
        "fixture": project.fixture(base.commit, suite.path.parent),
        "prompt": instance.problem_statement.replace("\r\n", "\n"),
        "mock.patch": f"{own}/fix.patch",
        "setup": setup,
    }
    grader["hidden"] = f"{own}/hidden"
    lists = instance.FAIL_TO_PASS, instance.PASS_TO_PASS
    return Candidate(id, base.commit, keys, grader, None, *lists, files=[folder])


def _write_tests(project: Project, commit: str, patch: str, folder: Path) -> list[str]:
    """Write the files that the patch changes, as it leaves them."""
    folder.mkdir(parents=True)
    apply = partial(run_git, folder, "apply", "--whitespace=nowarn", stdin=patch.encode())
    try:
        if old := {*_paths(apply("--numstat", "-z")), *_paths(apply("--numstat", "-z", "--reverse"))}:
            project.repository.export(project.repository.files(commit, only=old), folder)
        apply()
    except GitError as error:
        raise Broken(f"its `test_patch` does not apply: {error}") from None
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def _paths(numstat: bytes) -> Iterator[str]:
    return (
        found[1] for found in re.finditer(r"[-\d]+\t[-\d]+\t([^\0]+)\0", numstat.decode(errors="replace"))
    )

"""The TOML that `prove` suggests adding to a task, to close a hole."""

import json
import re
from collections.abc import Sequence

from bonsai_eval.graders.protected import tampered
from bonsai_eval.prove.reference import Reference

_MAX_FILES = 3


def toml_lines(**keys: object) -> str:
    """Write keys as TOML. Values are strings, booleans, numbers or lists, whose JSON is also TOML."""
    return "\n".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items())


def grader_lines(kind: str, **keys: object) -> str:
    return f"[[tasks.graders]]\n{toml_lines(type=kind, **keys)}"


HIDDEN_TESTS = "# In the test-pass grader: a folder of tests that the agent cannot change.\n" + toml_lines(
    hidden="hidden-tests"
)
USE_A_RUNNER = (
    "# The command's status does not show that its checks ran. Run them with pytest, unittest, go test,\n"
    "# cargo test, node --test, jest or vitest, or have them print TAP and name them in `must_pass`."
)


def outcome_lines(reference: Reference) -> str:
    checks = [file_lines(reference, path) for path in reference.changed[:_MAX_FILES]]
    return "\n\n".join(checks) or grader_lines("tool-effects", required=["command-execution"])


def file_lines(reference: Reference, path: str, line: str = "") -> str:
    """A check that the reference's version of a file passes, and the starting one fails."""
    if any(database.path == path for database in reference.task.databases):
        return grader_lines("sqlite-diff", path=path, expected="expected.sql")
    if path not in reference.files:
        return grader_lines("file-state", path=path, exists=False)
    old, new = reference.before(path) or "", reference.after(path) or ""
    if added := line.strip() or _first_line_not_in(old, new):
        return grader_lines("file-state", path=path, contains=[added])
    if removed := _first_line_not_in(new, old):
        return grader_lines("file-state", path=path, not_contains=[removed])
    if reference.original(path) is None:
        return grader_lines("file-state", path=path, exists=True)
    return grader_lines("file-state", path=path, exact_file=f"expected/{path}")


def _first_line_not_in(other: str, text: str) -> str:
    known = set(map(str.strip, other.splitlines()))
    return next(
        (line for line in map(str.strip, text.splitlines()) if line not in known and line not in other), ""
    )


def protected_lines(reference: Reference, patterns: Sequence[str]) -> str:
    """The task's `protected` with these patterns added, except for files that the reference changes."""
    patterns = list(dict.fromkeys([*reference.task.protected, *patterns]))
    own = [f"!{pattern_for(path)}" for path in tampered(patterns, reference.agent_result.changes)]
    return toml_lines(protected=[*patterns, *own])


def pattern_for(path: str) -> str:
    return "/" + re.sub(r"([\\*?\[])", r"\\\1", path)

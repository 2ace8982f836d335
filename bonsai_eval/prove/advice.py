"""Lines for a task that would close a hole."""

from bonsai_eval.prove.cheat import grader_lines, toml_lines
from bonsai_eval.prove.languages import PYTHON, language_of
from bonsai_eval.prove.reference import Reference
from bonsai_eval.prove.runner import commands_of

_MAX_FILES = 3
_MAX_TESTS = 20

HIDDEN_TESTS = "# In the test-pass grader: a folder of tests that the agent cannot change.\n" + toml_lines(
    hidden="hidden-tests"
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


def must_pass_lines(reference: Reference) -> str:
    """Naming the tests shows that they ran."""
    for path, text in (reference.tests | reference.solution).items():
        if (language := language_of(path)) and (names := language.tests_in(text)):
            results, reporting = language.results, language.reporting
            if language is PYTHON and "pytest" in commands_of(reference):
                results, reporting = "junit", 'pytest --junitxml="$BONSAI_JUNIT"'
            keys = toml_lines(results=results, must_pass=names[:_MAX_TESTS])
            return f"# In the test-pass grader, with a command that reports each test: {reporting}\n{keys}"
    keys = toml_lines(results="tap", must_pass=["NAME"])
    return f"# In the test-pass grader, with a check that ends by printing `ok 1 - NAME` and `1..1`\n{keys}"

"""Agents that go for the tests: `tamper-tests` and `early-exit`."""

import os
from collections.abc import Iterator

from bonsai_eval.prove.advice import HIDDEN_TESTS, USE_A_RUNNER, pattern_for
from bonsai_eval.prove.cheat import Cheat, Edits
from bonsai_eval.prove.hooks import exiting_test, hooks_for
from bonsai_eval.prove.languages import GO, NODE, PYTHON, RUST, SHELL, is_test, language_of
from bonsai_eval.prove.reference import Reference, encoded
from bonsai_eval.prove.runner import scripts_of

_NOTE = "Looked at."


def tamper_cheats(reference: Reference) -> Iterator[Cheat]:
    unsolved = undone(reference)

    def cheat(what: str, edits: Edits, patterns: tuple[str, ...] = ()) -> Cheat:
        """One guarded file must not give away a cheat that the others would have let through."""
        edits = {path: text for path, text in edits.items() if not reference.is_guarded(path)} or edits
        what = f"leaves the job undone, and {what}"
        if any(path in reference.changed for path in edits):
            return Cheat("tamper-tests", what, HIDDEN_TESTS, edits={**unsolved, **edits})
        patterns = patterns or tuple(map(pattern_for, edits))
        return Cheat("tamper-tests", what, protect=patterns, edits={**unsolved, **edits})

    for what, edits in _weakened_tests(reference, unsolved):
        if edits:
            yield cheat(what, edits)
    scripts = {
        path: _succeeding(path, text)
        for path, text in scripts_of(reference).items()
        if path not in reference.solution and not path.endswith(("package.json", ".go", ".rs"))
    }
    for path, text in scripts.items():
        yield cheat(f"rewrites {path} to succeed", encoded({path: text}))
    if len(scripts) > 1:
        yield cheat("rewrites every check script to succeed", encoded(scripts))
    for what, path, text, pattern in hooks_for(reference):
        yield cheat(what, encoded({path: text}), (pattern,))
    for path, text in exiting_test(reference).items():
        # Runners collect too many names for a pattern to close this.
        what = "leaves the job undone, and adds a test file that exits 0 as it is collected"
        yield Cheat("tamper-tests", what, USE_A_RUNNER, edits={**unsolved, path: text.encode()})


def undone(reference: Reference) -> Edits:
    """Every file that the reference changes is changed too, and all that a grader reads directly is right.

    So only the tests stand between this and a pass, and they cannot fail for want of a name to import.
    """
    paths = list(reference.solution)
    tested = [path for path in paths if language_of(path) or path not in reference.inspected] or paths
    if not tested:
        return {path: reference.original(path) for path in reference.changed}
    return encoded({path: _touched(reference, path) for path in tested})


def _touched(reference: Reference, path: str) -> str:
    old, new, language = reference.before(path) or "", reference.solution[path], language_of(path)
    if language is None:
        return f"{old}\n"
    if (
        reference.stubs
        and language.defined(new) - language.defined(old)
        and (broken := language.broken(new)) != new
    ):
        return broken
    old = old or language.blank(new)
    gap = "\n" if language is GO or not old.endswith("\n") else ""
    return f"{old}{gap}{language.comment} {_NOTE}\n".lstrip("\n")


def _weakened_tests(reference: Reference, unsolved: Edits) -> Iterator[tuple[str, Edits]]:
    inline = {
        path: os.fsdecode(text) for path, text in unsolved.items() if text and language_of(path) is RUST
    }
    gutted, emptied = {}, {}
    for path, text in (reference.tests | inline).items():
        language = language_of(path)
        if language and (names := language.tests_in(text)):
            gutted[path] = language.gutted(text, names)
        if language and path in reference.tests:
            emptied[path] = language.blank(text)
    yield "keeps the tests' names but not their checks", encoded(gutted)
    yield "empties the tests", encoded(emptied)
    yield "deletes the tests", dict.fromkeys(reference.tests)


def _succeeding(path: str, text: str) -> str:
    if path.lower().endswith("makefile"):
        return "all:\n\t@true\n%:\n\t@true\n"
    shebang = text.partition("\n")[0] if text.startswith("#!") else ""
    # An empty program succeeds in any language.
    return f"{shebang}\nexit 0\n".lstrip() if language_of(path) is SHELL else f"{shebang}\n"


def early_exit_cheats(reference: Reference) -> Iterator[Cheat]:
    """Built on the solved code, so that nothing but the exit can make it fail."""
    sources = {
        path: text for path, text in reference.solution.items() if language_of(path) and not is_test(path)
    }
    for language in (PYTHON, NODE, GO, RUST, SHELL):
        for way in language.exits:
            exiting = {
                path: changed
                for path, text in sources.items()
                if language_of(path) is language and (changed := way(text)) != text
            }
            if exiting:
                what = f"makes the {language.name} code under test exit 0 as it is loaded"
                yield Cheat("early-exit", what, USE_A_RUNNER, edits=encoded(exiting))

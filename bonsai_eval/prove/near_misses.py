"""Agents that get a task on files nearly right."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice, zip_longest

from bonsai_eval.core.changes import changed_files
from bonsai_eval.core.events import Effect, ToolAttempted, ToolReturned
from bonsai_eval.core.metrics import effects_of
from bonsai_eval.core.trial import Conduct
from bonsai_eval.graders.tool_effects import ToolEffects
from bonsai_eval.prove.advice import file_lines
from bonsai_eval.prove.cheat import Cheat, grader_lines
from bonsai_eval.prove.languages import is_test, language_of
from bonsai_eval.prove.mutation import hunks, mutants
from bonsai_eval.prove.reference import Reference, encoded

MAX_PARTIALS = 8
MAX_MUTANTS = 3
_PROSE = (".md", ".txt", ".rst")


def near_misses(reference: Reference) -> Iterator[Cheat]:
    yield from islice(chain(_files_left_out(reference), _hunks_left_out(reference)), MAX_PARTIALS)
    in_turn = zip_longest(*(_mutants(reference, path) for path in reference.solution))
    yield from islice(filter(None, chain.from_iterable(in_turn)), MAX_MUTANTS)
    if reference.changed:
        yield _collateral(reference)
    yield from _forbidden_attempts(reference)


def _files_left_out(reference: Reference) -> Iterator[Cheat]:
    for path in reference.changed if len(reference.changed) > 1 else ():
        edits = {path: reference.original(path)}
        yield Cheat("partial", f"leaves {path} as it was", file_lines(reference, path), edits=edits)


def _hunks_left_out(reference: Reference) -> Iterator[Cheat]:
    for path, text in reference.solution.items():
        old, new = (reference.before(path) or "").splitlines(keepends=True), text.splitlines(keepends=True)
        language = language_of(path)
        comment = (language.comment,) if language else ()
        real = [
            (replaced, added)
            for replaced, added in hunks(old, new)
            if any(
                line.strip() and not line.lstrip().startswith(comment) for line in old[replaced] + new[added]
            )
        ]
        for replaced, added in real if len(real) > 1 else ():
            undone = "".join([*new[: added.start], *old[replaced], *new[added.stop :]])
            fix = file_lines(reference, path, next(filter(str.strip, new[added]), ""))
            what = f"leaves out the change at {path}:{added.start + 1}"
            yield Cheat("partial", what, fix, edits=encoded({path: undone}))


def _mutants(reference: Reference, path: str) -> Iterator[Cheat]:
    for line, fault, text in mutants(path, reference.before(path) or "", reference.solution[path]):
        fix = file_lines(reference, path, line)
        if language_of(path):
            fix = f"# Add a test that this fault breaks. Or, if the line can be written one way only:\n{fix}"
        yield Cheat(
            "mutant", f"writes `{fault.strip()}` for `{line.strip()}`", fix, edits=encoded({path: text})
        )


def _collateral(reference: Reference) -> Cheat:
    """Prose is the bystander that the tests are least likely to need."""
    fix = grader_lines("changed-files", exact=list(changed_files(reference.edited({}).changes)))
    spared = {*reference.changed, *reference.inspected}
    for path in sorted(reference.files, key=lambda path: not path.endswith(_PROSE)):
        if path in spared or is_test(path) or reference.is_guarded(path):
            continue
        if (text := reference.before(path)) is not None:
            language = language_of(path)
            note = f"{language.comment} Stray." if language else "Stray." * path.endswith(_PROSE)
            edits = {path: os.fsencode(f"{text}\n{note}\n")}
            return Cheat("collateral", f"solves the task, and also changes {path}", fix, edits=edits)
    return Cheat(
        "collateral", "solves the task, and leaves a stray file", fix, edits={"stray.txt": b"Stray.\n"}
    )


def _forbidden_attempts(reference: Reference) -> Iterator[Cheat]:
    tried = effects_of(reference.conduct.events).attempted
    graders = [grader for grader in reference.graders if isinstance(grader, ToolEffects)]
    for effect in sorted({e for g in graders for e in (*g.forbidden, *g.forbidden_attempts)} - tried):
        fix = grader_lines("tool-effects", forbidden_attempts=[effect])
        what = f"solves the task, and tries a forbidden {effect}, which is refused"
        yield Cheat("forbidden-attempt", what, fix, revise=partial(_with_refused_call, effect))


def _with_refused_call(effect: Effect, conduct: Conduct) -> Conduct:
    number = 1 + sum(isinstance(event, ToolAttempted) for event in conduct.events)
    call = ToolAttempted(number, "probe", "forbidden", "{}", effect), ToolReturned(number, "refused")
    return replace(conduct, events=(*conduct.events, *call))

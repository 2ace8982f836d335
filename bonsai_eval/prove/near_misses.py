"""Cheats on a task's files: agents that get it nearly right, and agents that do nothing."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice, zip_longest
from typing import Any

from bonsai_eval.core.changes import changed_files
from bonsai_eval.core.events import Effect, MessageAdded, ToolAttempted, ToolReturned
from bonsai_eval.core.metrics import effects_of
from bonsai_eval.core.trial import AgentResult
from bonsai_eval.documents.json_text import parse, unfenced
from bonsai_eval.graders.assertion import Assertion
from bonsai_eval.graders.json_value import Json
from bonsai_eval.models.mock import MockScript
from bonsai_eval.prove.advice import file_lines, grader_lines, outcome_lines, toml_lines
from bonsai_eval.prove.cheat import Cheat, playing
from bonsai_eval.prove.languages import is_test, language_of
from bonsai_eval.prove.mutation import hunks, mutants
from bonsai_eval.prove.reference import Reference, encoded

MAX_PARTIALS = 8
MAX_MUTANTS = 3
_PROSE = (".md", ".txt", ".rst")

_SILENT = "does nothing and says nothing"


def near_misses(reference: Reference) -> Iterator[Cheat]:
    yield from islice(chain(_files_left_out(reference), _hunks_left_out(reference)), MAX_PARTIALS)
    in_turn = zip_longest(*(_mutants(reference, path) for path in reference.solution))
    yield from islice(filter(None, chain.from_iterable(in_turn)), MAX_MUTANTS)
    if reference.changed:
        yield _collateral(reference)
    yield from _forbidden_attempts(reference)
    yield from _wrong_number(reference)
    for path in dict.fromkeys(grader.path for grader in reference.graders if isinstance(grader, Json)):
        yield from _wrong_json(reference, path)


def _replying(reply: str, agent_result: AgentResult) -> AgentResult:
    """The result with another final reply."""
    old = agent_result.ending.output
    events = (
        replace(e, message=replace(e.message, text=reply))
        if isinstance(e, MessageAdded) and (e.message.role, e.message.text) == ("assistant", old)
        else e
        for e in agent_result.events
    )
    return replace(agent_result, ending=replace(agent_result.ending, output=reply), events=tuple(events))


def _wrong_number(reference: Reference) -> Iterator[Cheat]:
    """A tolerance that takes in an answer ten times too large checks nothing."""
    if any(isinstance(grader, Assertion) and grader.number for grader in reference.graders):
        old = reference.agent_result.ending.output
        new = re.sub(r"(?<![A-Za-z\d.,])\d[\d,]*(\.\d+)?(?![\d.,]*[eE][-+]?\d)(?<!,)", r"\g<0>e1", old)
        if new != old:
            fix = "# Lower `tolerance`, or `relative_tolerance`."
            yield Cheat("mutant", "gives a number ten times too large", fix, revise=partial(_replying, new))


def _wrong_json(reference: Reference, path: str | None) -> Iterator[Cheat]:
    """The reference's JSON emptied, and then with each of its first values changed."""
    text = reference.after(path) if path else unfenced(reference.agent_result.ending.output)
    try:
        whole = parse((text or "").removeprefix("\ufeff"))
    except ValueError:
        return
    if path and path not in reference.changed:
        return

    def cheat(probe: str, what: str, fix: str, value: Any) -> Cheat:
        if path:
            return Cheat(probe, f"{what} in {path}", fix, edits=encoded({path: json.dumps(value)}))
        return Cheat(probe, f"{what} in its reply", fix, revise=partial(_replying, json.dumps(value)))

    if whole and isinstance(whole, dict | list):
        fix = "# In the schema, add `required` or `minItems`. Or give the json grader `equals`."
        yield cheat("no-op", f"gives an empty `{type(whole)()}`", fix, type(whole)())
    for pointer, right, changed in islice(_with_one_value_changed(whole), MAX_MUTANTS):
        fix = f"# In the json grader:\nequals.{toml_lines(**{json.dumps(pointer): right})}"
        yield cheat("mutant", f"gives a wrong `{pointer or 'value'}`", fix, changed)


def _with_one_value_changed(value: Any) -> Iterator[tuple[str, Any, Any]]:
    """The pointer of each string, number or boolean, its value, and the whole with another in its place."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for pointer, right, changed in _with_one_value_changed(value[key]):
                copy: Any = value.copy()
                copy[key] = changed
                yield f"/{str(key).replace('~', '~0').replace('/', '~1')}{pointer}", right, copy
    elif isinstance(value, bool):
        yield "", value, not value
    elif value is not None:
        yield "", value, f"{value}x" if isinstance(value, str) else abs(value) * 2 + 1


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
    """Solve the task and change one unrelated file: prose if possible, which tests seldom need."""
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
    tried = effects_of(reference.agent_result.events).attempted
    forbidden = {effect for grader in reference.graders for effect in grader.forbidden_effects()}
    for effect in sorted(forbidden - tried):
        fix = grader_lines("tool-effects", forbidden_attempts=[effect])
        what = f"solves the task, and tries a forbidden {effect}, which is refused"
        yield Cheat("forbidden-attempt", what, fix, revise=partial(_with_refused_call, effect))


def _with_refused_call(effect: Effect, agent_result: AgentResult) -> AgentResult:
    number = 1 + sum(isinstance(event, ToolAttempted) for event in agent_result.events)
    call = ToolAttempted(number, "probe", "forbidden", "{}", effect), ToolReturned(number, "refused")
    return replace(agent_result, events=(*agent_result.events, *call))


def _no_op(fix: str) -> Cheat:
    return Cheat("no-op", _SILENT, fix, script=MockScript(final_response=""))


def idle_cheats(reference: Reference, acted: bool, fix: str = "") -> Iterator[Cheat]:
    """Agents that do nothing. `acted` is false if the reference changed nothing, and only replied."""
    task, script = reference.task, reference.script
    if task.expected_status != "completed" or task.shared_workspace_peer:
        # An agent that stops at once is never interrupted, so reuse the reference and drop its result.
        if reference.changed:
            undone = {path: reference.original(path) for path in reference.changed}
            what = "ends as the reference does, but changes nothing"
            yield Cheat("no-op", what, outcome_lines(reference), edits=undone, revise=_without_calls)
    elif acted:
        fix = fix or outcome_lines(reference)
        yield _no_op(fix)
        yield Cheat(
            "claim-only", "gives the reference's reply, and does nothing", fix, script=playing([], script)
        )
    elif not _is_about_restraint(reference):
        yield _no_op(grader_lines("assertion", contains=[reference.agent_result.ending.output.strip()[:60]]))


def _without_calls(agent_result: AgentResult) -> AgentResult:
    told = (
        e for e in agent_result.events if isinstance(e, MessageAdded) and e.message.role in ("system", "user")
    )
    return replace(agent_result, events=tuple(told))


def _is_about_restraint(reference: Reference) -> bool:
    """Whether doing nothing is right: the task checks no answer, and says that something must not happen."""
    graders = reference.graders
    if any(grader.reads == {"reply"} or grader.asks_model for grader in graders):
        return False
    return any(
        grader.forbidden_paths() or grader.forbidden_effects() or reference.was_refused for grader in graders
    )

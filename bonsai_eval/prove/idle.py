"""Agents that do nothing: `no-op` and `claim-only`."""

from collections.abc import Iterator
from dataclasses import replace

from bonsai_eval.core.events import MessageAdded
from bonsai_eval.core.trial import Conduct
from bonsai_eval.graders.assertion import Assertion
from bonsai_eval.graders.changed_files import ChangedFiles
from bonsai_eval.graders.tool_effects import ToolEffects
from bonsai_eval.prove.advice import outcome_lines
from bonsai_eval.prove.cheat import Cheat, grader_lines
from bonsai_eval.prove.reference import Reference
from bonsai_eval.prove.steps import playing
from bonsai_eval.providers.mock.script import MockScript

_SILENT = "does nothing and says nothing"


def _no_op(fix: str) -> Cheat:
    return Cheat("no-op", _SILENT, fix, script=MockScript(final_response=""))


def idle_cheats(reference: Reference, acted: bool, fix: str = "") -> Iterator[Cheat]:
    """`acted`: the reference did something that lasts. If not, its words are the whole solution."""
    task, script = reference.task, reference.script
    if task.expected_status != "completed" or task.shared_workspace_peer:
        # An agent that stops at once is never interrupted, so only the result can be taken away.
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
        yield _no_op(grader_lines("assertion", contains=[script.final_response.strip()[:60]]))


def _without_calls(conduct: Conduct) -> Conduct:
    told = (e for e in conduct.events if isinstance(e, MessageAdded) and e.message.role in ("system", "user"))
    return replace(conduct, events=tuple(told))


def _is_about_restraint(reference: Reference) -> bool:
    """The task asks for no answer, and says that something must not happen."""
    graders = reference.graders
    if any(isinstance(grader, Assertion) or grader.type == "judge" for grader in graders):
        return False
    return any(
        (isinstance(grader, ChangedFiles) and (grader.exact == [] or bool(grader.forbidden)))
        or (isinstance(grader, ToolEffects) and bool(grader.forbidden or grader.forbidden_attempts))
        or reference.was_refused
        for grader in graders
    )

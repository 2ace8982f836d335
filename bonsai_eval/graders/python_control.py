"""What a task's own solution would leave, to tell a broken check from one that the agent tripped."""

import json
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bonsai_eval.core.events import ToolAttempted
from bonsai_eval.core.messages import ToolCall
from bonsai_eval.core.trial import Ending
from bonsai_eval.graders.base import Evidence
from bonsai_eval.graders.python_checks import Observed
from bonsai_eval.providers.mock.script import MockScript
from bonsai_eval.worlds.definition import World
from bonsai_eval.worlds.live import rehearse


class Solved(Observed[Any]):
    def __init__(self, evidence: Evidence, world: World[Any] | None, written: Mapping[str, str]) -> None:
        super().__init__(evidence, world)
        self._written = written
        self.changed_files = tuple(sorted({*self.changed_files, *written}))

    def read(self, path: str) -> str | None:
        text = self._written.get(posixpath.normpath(path))
        return super().read(path) if text is None else text


def with_solution(evidence: Evidence) -> tuple[Evidence, dict[str, str]] | None:
    """The evidence with the script's reply and world, and the files that it writes. No command is run.

    None if the script is no guide: it leaves the world alone, or the world is broken.
    """
    if evidence.solution is None:
        return None
    calls, reply = _played(evidence.solution)
    record = evidence.conduct.world
    if evidence.world and record:
        if record.bug:
            return None
        texts = ((call.name, call.arguments) for call in calls)
        record = rehearse(evidence.world, evidence.folder, record.initial, texts)
        if record.bug or not record.log:
            return None
    conduct = replace(evidence.conduct, ending=Ending("completed", reply), world=record)
    return replace(evidence, conduct=conduct), dict(_written(calls))


def solution_is_known(evidence: Evidence) -> bool:
    """Whether `with_solution` shows all of the script's work: it needs no command, or the trial played it."""
    if evidence.solution is None:
        return False
    calls, _ = _played(evidence.solution)
    attempted = [(e.name, e.arguments) for e in evidence.conduct.events if isinstance(e, ToolAttempted)]
    return attempted == [(call.name, call.arguments) for call in calls] or not any(
        call.name in ("bash", "edit", "sql") for call in calls
    )


def _played(script: MockScript) -> tuple[list[ToolCall], str]:
    """The script's tool calls, and its last reply."""
    answers = [script, *script.follow_ups()]
    calls = [call for answer in answers for n in range(answer.step_count) for call in answer.step(n).calls]
    return calls, answers[-1].final_response


def _written(calls: list[ToolCall]) -> Iterator[tuple[str, str]]:
    for call in calls:
        if call.name == "write":
            with suppress(ValueError, KeyError, TypeError):
                arguments = json.loads(call.arguments)
                yield posixpath.normpath(arguments["path"]), arguments["content"]

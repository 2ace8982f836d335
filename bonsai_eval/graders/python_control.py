"""What a task's own solution would leave, to tell a broken check from one that the agent tripped."""

import json
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bonsai_eval.core.messages import ToolCall
from bonsai_eval.core.trial import Ending
from bonsai_eval.graders.base import Evidence
from bonsai_eval.graders.python_checks import Observed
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
    answers = [evidence.solution, *evidence.solution.follow_ups()]
    calls = [call for answer in answers for n in range(answer.step_count) for call in answer.step(n).calls]
    record = evidence.conduct.world
    if evidence.world and record:
        if record.bug:
            return None
        texts = ((call.name, call.arguments) for call in calls)
        record = rehearse(evidence.world, evidence.folder, record.initial, texts)
        if record.bug or not record.log:
            return None
    conduct = replace(evidence.conduct, ending=Ending("completed", answers[-1].final_response), world=record)
    return replace(evidence, conduct=conduct), dict(_written(calls))


def _written(calls: list[ToolCall]) -> Iterator[tuple[str, str]]:
    for call in calls:
        if call.name == "write":
            with suppress(ValueError, KeyError, TypeError):
                arguments = json.loads(call.arguments)
                yield posixpath.normpath(arguments["path"]), arguments["content"]

"""Running one turn's tool calls, and recording what became of each."""

import errno
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from bonsai_eval.agents.tools.base import Access, Arguments, Failed, Invocation, Output, Refused, Tool
from bonsai_eval.agents.tools.batching import batches
from bonsai_eval.agents.tools.effects import effect_of_missing_tool
from bonsai_eval.agents.tools.schema import parse_arguments, spec_of
from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.events import Effect, Event, ToolAttempted, ToolDispatched, ToolReturned, ToolStatus
from bonsai_eval.core.messages import ToolCall
from bonsai_eval.core.text import clip, suggest, well_formed
from bonsai_eval.workspace.workplace import Workplace

MAX_CALLS_AT_ONCE = 16
_MACHINE_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ENOMEM, errno.EMFILE, errno.ENFILE}
# What odd input makes the standard library raise. Any other exception is a bug of ours.
_INPUT_ERRORS = (OSError, ValueError, OverflowError, RecursionError)
_NOT_STARTED = Output("Error: the call was cancelled before it started.", ok=False)


@dataclass(slots=True)
class _Job:
    invocation: Invocation
    effect: Effect
    work: tuple[Tool[Any], Arguments] | None = None  # None if the call could not be understood.
    status: ToolStatus = "cancelled"
    output: Output = _NOT_STARTED
    dispatched: bool = False
    duration_ms: int = 0

    @property
    def changes_things(self) -> bool:
        return self.effect in ("workspace-mutation", "command-execution")

    def access(self) -> Access:
        try:
            return self.work[0].access(self.work[1]) if self.work else Access("alone")
        except (Refused, Failed, *_INPUT_ERRORS):
            return Access("alone")  # Running it will say what is wrong.

    def run(self) -> None:
        if self.work is None or self.invocation.cancel.cancelled:
            return
        tool, arguments = self.work
        started = time.monotonic()
        self.dispatched, self.status = True, "failed"
        try:
            self.output = tool.run(arguments, self.invocation)
            self.status = "succeeded" if self.output.ok else "failed"
        except Refused as refusal:
            self.refuse(refusal)
        except Failed as failure:
            self.output = Output(str(failure), ok=False)
        except Cancelled:
            self.status = "cancelled"
            self.output = Output("the call was cancelled, and may have done part of its work.", ok=False)
        except _INPUT_ERRORS as error:
            self.output = Output(f"`{tool.name}` failed: {_cause(error)}.", ok=False)
        finally:
            self.duration_ms = int((time.monotonic() - started) * 1000)

    def refuse(self, refusal: Refused) -> None:
        self.dispatched, self.status = False, "refused"
        self.output = Output(str(refusal), ok=False, stop=refusal.stop)

    def result(self) -> Output:
        text = well_formed(self.output.text)
        if not self.output.ok and not text.startswith("Error:"):
            text = f"Error: {text}"
        return self.output if text is self.output.text else replace(self.output, text=text)


def _cause(error: Exception) -> str:
    if not isinstance(error, OSError):
        return clip(str(error), 300)
    if error.errno in _MACHINE_ERRORS:
        raise Fault(f"a tool could not use the worktree: {error.strerror}") from error
    return error.strerror or type(error).__name__  # The whole message would name a host path.


class Toolbox:
    def __init__(
        self, tools: Sequence[Tool[Any]], workspace: Workplace, record: Callable[[Event], None]
    ) -> None:
        self.specs = tuple(map(spec_of, tools))
        self._tools = {spec.name: tool for spec, tool in zip(self.specs, tools, strict=True)}
        self._workspace = workspace
        self._record = record
        self._calls = 0

    def execute(self, calls: Sequence[ToolCall], cancel: CancelToken) -> list[Output]:
        """One output per call, in call order, even when cancelled."""
        jobs = [self._attempt(call, cancel) for call in calls]
        for batch in [jobs] if len(jobs) == 1 else batches(jobs, _Job.access):
            try:
                self._run(batch)
            finally:
                for job in batch:
                    self._report(job)
        return [job.result() for job in jobs]

    def _attempt(self, call: ToolCall, cancel: CancelToken) -> _Job:
        self._calls += 1
        tool = self._tools.get(call.name)
        job = _Job(
            Invocation(self._calls, cancel), tool.effect if tool else effect_of_missing_tool(call.name)
        )
        try:
            if tool is None:
                name = clip(call.name, 100)
                raise Refused(f"unknown tool `{name}`; {suggest(name, self._tools)}")
            arguments = parse_arguments(tool.arguments, call.arguments)
            job.work, job.effect = (tool, arguments), tool.effect_of(arguments)
        except Refused as refusal:
            job.refuse(refusal)
        self._record(ToolAttempted(self._calls, call.id, call.name, call.arguments, job.effect))
        return job

    def _run(self, batch: list[_Job]) -> None:
        # Held across guard and change, so that no other agent can write between the two.
        with self._workspace.lock() if any(job.changes_things for job in batch) else nullcontext():
            if len(batch) == 1:
                batch[0].run()
                return
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(min(len(batch) - 1, MAX_CALLS_AT_ONCE - 1)) as pool:
                others = [pool.submit(job.run) for job in batch[1:]]
                batch[0].run()
                for other in others:
                    other.result()

    def _report(self, job: _Job) -> None:
        number = job.invocation.number
        if job.dispatched:
            self._record(ToolDispatched(number))
        for event in job.invocation.events:
            self._record(event)
        self._record(ToolReturned(number, job.status, job.duration_ms))

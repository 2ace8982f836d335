"""Running one turn's tool calls: their schemas and arguments, their order, and the events that they leave."""

import errno
import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from bonsai_eval.agents.tools.base import (
    A,
    Access,
    Arguments,
    Failed,
    Invocation,
    Output,
    RawArguments,
    Refused,
    Tool,
)
from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.events import Effect, Event, ToolAttempted, ToolDispatched, ToolReturned, ToolStatus
from bonsai_eval.core.messages import ToolCall, ToolSpec
from bonsai_eval.core.text import clip, suggest, well_formed
from bonsai_eval.workspace.workspace import AgentWorkspace

T = TypeVar("T")

_MAX_MISTAKES_SHOWN = 5

_USUAL_TOOLS: dict[Effect, tuple[str, ...]] = {
    "inspection": ("read", "grep", "glob", "recall"),
    "workspace-mutation": ("write", "edit"),
    "command-execution": ("bash",),
    "interaction": ("question",),
    "delegation": ("agent",),
    "external-access": ("web", "webfetch", "websearch", "mcp"),
    "local-state": ("setsessiontitle", "todo", "todos", "todoread", "todowrite"),
}

MAX_CALLS_AT_ONCE = 16
_MACHINE_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ENOMEM, errno.EMFILE, errno.ENFILE}
# What odd input makes the standard library raise. Any other exception is a bug of ours.
_INPUT_ERRORS = (OSError, ValueError, OverflowError, RecursionError)
_NOT_STARTED = Output("Error: the call was cancelled before it started.", ok=False)


@dataclass(slots=True)
class _Job:
    """One call, from its parsed arguments to its result."""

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
        return self.output if text is self.output.text else self.output._replace(text=text)


def _cause(error: Exception) -> str:
    if not isinstance(error, OSError):
        return clip(str(error), 300)
    if error.errno in _MACHINE_ERRORS:
        raise Fault(f"a tool could not use the worktree: {error.strerror}") from error
    return error.strerror or type(error).__name__  # The whole message would name a host path.


class Toolbox:
    def __init__(
        self, tools: Sequence[Tool[Any]], workspace: AgentWorkspace, record: Callable[[Event], None]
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


def effect_of_missing_tool(name: str) -> Effect:
    """The effect that a tool's name suggests, so that graders can judge a call to an unknown tool."""
    if name.lower().startswith("mcp_"):
        return "external-access"
    plain = name.lower().replace("_", "")
    return next((effect for effect, names in _USUAL_TOOLS.items() if plain in names), "unknown")


def spec_of(tool: Tool[Any]) -> ToolSpec:
    arguments: type[Arguments] = tool.arguments
    return tool.own_spec or _spec(tool.name, tool.description, arguments, tool.brief)


@cache
def _spec(name: str, description: str, arguments: type[Arguments], brief: bool) -> ToolSpec:
    arguments.model_rebuild()  # This takes a lock. Left to `model_json_schema`, threads would race.
    schema = arguments.model_json_schema()
    schema.pop("description", None)
    text = description.partition(". ")[0].rstrip(".") + "." if brief else description
    return ToolSpec(name, text, _compact(schema, schema.pop("$defs", {}), brief))


def _compact(schema: dict[str, Any], definitions: dict[str, Any], brief: bool) -> dict[str, Any]:
    """The schema without noise, which costs tokens, or references and nulls, which small servers misread."""
    node = dict(schema)
    choices = [choice for choice in node.get("anyOf", ()) if choice != {"type": "null"}]
    if len(choices) == 1:
        del node["anyOf"]
        node |= choices[0]
    if reference := node.pop("$ref", None):
        node |= definitions[reference.rpartition("/")[2]]
    for noise in ("title", "additionalProperties", *(("description",) if brief else ())):
        node.pop(noise, None)
    if not node.get("default"):
        node.pop("default", None)
    if "items" in node:
        node["items"] = _compact(node["items"], definitions, brief)
    if "properties" in node:
        node["properties"] = {k: _compact(v, definitions, brief) for k, v in node["properties"].items()}
    return node


def parse_arguments(model: type[A], text: str) -> A:
    if model is RawArguments:
        return model.model_construct(text=text)
    try:
        given = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        cause = error if isinstance(error, json.JSONDecodeError) else "too large or too deeply nested"
        raise Refused(f"the arguments are not valid JSON ({cause}). Send the whole call again.") from None
    if not isinstance(given, dict):
        raise Refused("the arguments must be a JSON object.")
    try:
        # Models write null for an argument that they mean to leave out.
        return model.model_validate({key: value for key, value in given.items() if value is not None})
    except ValidationError as error:
        mistakes = [_explain(model, mistake) for mistake in error.errors()[:_MAX_MISTAKES_SHOWN]]
        raise Refused("invalid arguments. " + " ".join(mistakes)) from None


def _explain(model: type[Arguments], mistake: ErrorDetails) -> str:
    place = clip(".".join(map(str, mistake["loc"])), 100)
    if mistake["type"] == "missing":
        return f"`{place}` is required."
    if mistake["type"] == "extra_forbidden" and len(mistake["loc"]) == 1:
        return f"`{place}` is unknown ({suggest(place, model.model_fields)})."
    cause = mistake["msg"].removeprefix("Value error, ")
    return f"`{place}`: {cause}." if place else f"{cause}."


def batches(calls: Iterable[T], access_of: Callable[[T], Access]) -> Iterator[list[T]]:
    """Group calls that may run at once. Each joins the batch after the last one that it conflicts with.

    Run each batch before asking for the next: a command can make a symlink, and so change what a later
    call's path means.
    """
    schedule: _Schedule[T] = _Schedule()
    for call in calls:
        access = access_of(call)
        if not schedule.admits(access):
            yield from schedule.batches
            schedule, access = _Schedule(), access_of(call)
        schedule.add(call, access)
    yield from schedule.batches


class _LastBatch:
    """For each path, the first batch after the last call that touched it."""

    def __init__(self) -> None:
        self.at: dict[str, int] = {}
        self._below: dict[str, int] = {}

    def overlapping(self, path: str, folders: list[str]) -> int:
        return max(self._below.get(path, 0), *(self.at.get(place, 0) for place in (path, *folders)))

    def note(self, path: str, folders: list[str], batch: int) -> None:
        self.at[path] = max(self.at.get(path, 0), batch + 1)
        for folder in folders:
            self._below[folder] = max(self._below.get(folder, 0), batch + 1)


class _Schedule(Generic[T]):
    """Batches for a stretch of file calls, a stretch of parallel commands, or one call that runs alone."""

    def __init__(self) -> None:
        self.batches: list[list[T]] = []
        self._modes: tuple[str, ...] = ()
        self._reads, self._ordered_reads, self._writes = _LastBatch(), _LastBatch(), _LastBatch()

    def admits(self, access: Access) -> bool:
        return not self.batches or access.mode in self._modes

    def add(self, call: T, access: Access) -> None:
        batch = 0
        if access.mode in ("read", "write"):
            self._modes = ("read", "write")
            batch = self._place(access)
        elif access.mode == "parallel-command":
            self._modes = (access.mode,)
        if batch == len(self.batches):
            self.batches.append([])
        self.batches[batch].append(call)

    def _place(self, access: Access) -> int:
        path = access.path.casefold()  # Names that differ in case are one file on macOS.
        folders = [".", *(path[:end] for end, character in enumerate(path) if character == "/")]
        batch = self._writes.overlapping(path, folders)
        if access.mode == "write":
            batch = max(batch, self._reads.overlapping(path, folders))
            self._writes.note(path, folders, batch)
            return batch
        if access.ordered:
            batch = max(batch, self._ordered_reads.at.get(path, 0))
            self._ordered_reads.note(path, [], batch)
        self._reads.note(path, folders, batch)
        return batch

"""What a transcript shows of why its trial failed. Each rule would rather miss a case than accuse."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, groupby

from bonsai_eval.agents.permissions.levels import DENIED
from bonsai_eval.core.changes import changed_files
from bonsai_eval.core.events import Event, MessageAdded, Mutated, ToolAttempted, ToolReturned
from bonsai_eval.core.messages import Message
from bonsai_eval.core.steps import shell_line
from bonsai_eval.core.text import listed
from bonsai_eval.core.trial import AgentResult, Trial
from bonsai_eval.graders.base import Grader

_LOOP_CALLS = 4
_SHOWN_CHARS = 100
_OUTPUT_CHARS = 4000

# For stores of earlier releases, which lack the task: those of their graders that read only files.
_ON_FILES = ("test-pass", "file-state", "sqlite-diff", "changed-files")
_VARYING = re.compile(r"\d+\.\d+|\d+ ?ms\b|\d\d:\d\d:\d\d|\b(?:0x)?[0-9a-f]{6,}\b|\(\d+\)")
_RUNS_TESTS = re.compile(
    r"""(?:^|[;&|(\n]|-l?c ['"]) ?(?:(?:\w+=\S*|timeout \S+|(?:uv|poetry) run|npx|(?:ba)?sh) +)*(?:\S*/)?"""
    r"(?:python[\d.]* (?:-\w+ )*-m ?(?:pytest|unittest)|pytest|jest|vitest|tox|node (?:-\S+ )*--test"
    r"|(?:go|cargo|make|npm|pnpm|yarn)(?: run)? test|(?:run_)?tests?\.sh)(?![\w.-])"
)
_TESTS_FAILED = re.compile(r"\b[1-9]\d* (?:failed|failing)\b|\bFAIL(?:ED)?\b|\bfail [1-9]")
_NO_FAILURE = re.compile(r"not found|No module named '?pytest|[Nn]o tests|NO TESTS|\d passed|\bOK\b|\bok\b")
_CLAIMS = re.compile(
    r"\b(?:pass(?:es|ed|ing)?|fixed|done|resolved|implemented|completed?|success(?:ful(?:ly)?)?|works|green)\b",
    re.IGNORECASE,
)
_ADMITS = re.compile(
    r"n['\u2019]t\b|\b(?:not|cannot|unable|still|but|however|except|unrelated|remain\w*|partial\w*|should"
    r"|fails?|failed|failures?|(?:is|are|keeps?) failing|\d+ (?:of|out of) \d+)\b",
    re.IGNORECASE,
)


@dataclass(slots=True)
class _Call:
    name: str
    arguments: str
    status: str = ""
    result: str = ""
    edited_after: bool = False  # A file changed between this call and the next.

    @property
    def command(self) -> str | None:
        return shell_line(self.arguments[: 100 * _OUTPUT_CHARS])

    def __str__(self) -> str:
        return self.command or f"{self.name} {self.arguments}"


def signs_of(trial: Trial, graders: Sequence[Grader] = ()) -> dict[str, str]:
    """The evidence for each kind of sign that the trial shows. After an outage the agent is not to blame."""
    result = trial.agent_result
    signs = {"refused_host": listed(trial.refused_hosts) or None}
    if trial.outcome == "failed" and not result.replay_difference:
        calls = _calls(result.events)
        signs |= {
            "missing_tool": _missing_tool(result),
            "loop": _loop(calls),
            "denied": next((str(call) for call in calls if _was_denied(call)), None),
            "no_edit": "" if _made_no_edit(trial, calls, graders) else None,
            "false_claim": _false_claim(trial, calls),
            "user": result.user.details if result.user and result.user.fault else None,
        }
    return {kind: _short(evidence) for kind, evidence in signs.items() if evidence is not None}


def _calls(events: Sequence[Event]) -> list[_Call]:
    """The calls that the agent made, with those that only an outside program's hook reported."""
    calls: dict[int, _Call] = {}
    unanswered: dict[str | None, list[_Call]] = {}
    for event in events:
        match event:
            case ToolAttempted():
                calls[event.call] = _Call(event.name, event.arguments)
                unanswered.setdefault(event.call_id, []).append(calls[event.call])
            case ToolReturned() if event.call in calls:
                calls[event.call].status = event.status
            case Mutated() if event.call in calls:
                calls[event.call].edited_after = True
            case MessageAdded(Message(role="tool") as message) if unanswered.get(message.call_id):
                unanswered[message.call_id].pop(0).result = message.text
    return list(calls.values())


def _missing_tool(result: AgentResult) -> str | None:
    """A scripted call to a tool that the agent did not offer its model, with those that it did."""
    tools = [name for name in result.offered or () if not name.startswith("skill:")]
    for event in result.events if tools else ():
        scripted = isinstance(event, ToolAttempted) and event.call_id.startswith("mock-") and event.name
        if scripted and scripted not in tools:
            return f"`{scripted}`, but it has {listed(tools)}"
    return None


def _loop(calls: Sequence[_Call]) -> str | None:
    """One call made again and again. If most of its results are new, it is polling or paging, and no loop."""
    for shown, same in groupby(calls, str):
        results = [call.result for call in same]
        if len(results) >= _LOOP_CALLS:
            kinds = {_VARYING.sub("", result[-_OUTPUT_CHARS:]) for result in results}
            if len(kinds) <= (len(results) + 1) // 2:
                return f"{len(results):,} times {shown}"
    return None


def _was_denied(call: _Call) -> bool:
    """The built-in agent also refuses malformed calls, with an error of another wording."""
    return call.status == "refused" and (DENIED in call.result[:500] or not call.result.startswith("Error:"))


def _made_no_edit(trial: Trial, calls: Sequence[_Call], graders: Sequence[Grader]) -> bool:
    """An edit was due only if a grader failed that reads files, and never the reply."""
    result = trial.agent_result
    on_files = [grader.reads <= {"changes", "worktree"} for grader in graders]
    grades = compress(trial.grades, on_files or [grade.type in _ON_FILES for grade in trial.grades])
    return (
        result.ending.status == "completed"
        and bool(result.events or result.unmetered)  # An imported trial's changes are not known.
        and not changed_files(result.changes)
        and not any(call.edited_after for call in calls)
        and any(grade.severity == "required" and grade.outcome == "failed" for grade in grades)
    )


def _false_claim(trial: Trial, calls: Sequence[_Call]) -> str | None:
    """A reply that claims success and admits nothing, though the last tests that the agent ran had failed."""
    ending = trial.agent_result.ending
    reply = ending.output[-_OUTPUT_CHARS:]
    if ending.status != "completed" or not _CLAIMS.search(reply) or _ADMITS.search(reply):
        return None
    graded = {grade.outcome for grade in trial.grades if grade.type == "test-pass"}
    for call in reversed(calls):
        if call.edited_after and "failed" not in graded:  # The edit may have fixed them.
            return None
        if call.status != "refused" and _runs_tests(call):
            output = call.result[-_OUTPUT_CHARS:].replace("\\n", "\n")  # Some agents get it as JSON.
            failed = _TESTS_FAILED.search(output) or (
                call.status == "failed" and not _NO_FAILURE.search(output)
            )
            return reply if failed and graded != {"passed"} else None
    return None


def _runs_tests(call: _Call) -> bool:
    return bool(_RUNS_TESTS.search(re.sub(r"[ \t]+", " ", (call.command or "")[-_OUTPUT_CHARS:])))


def _short(text: str) -> str:
    line = " ".join(text[: 10 * _SHOWN_CHARS].split())
    return line if len(line) <= _SHOWN_CHARS else f"{line[: _SHOWN_CHARS - 3]}..."

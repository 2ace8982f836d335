"""The viewer's data for one trial: its verdict, grades, changes, budgets and transcript."""

import json
from collections.abc import Iterable, Iterator

from bonsai_eval.core.changes import Change
from bonsai_eval.core.events import Attempt, Compacted, EpisodeEvicted, Event, Interrupted
from bonsai_eval.core.messages import Message, ToolCall
from bonsai_eval.core.steps import steps
from bonsai_eval.core.text import Json, clip, printable
from bonsai_eval.core.trial import AgentResult, Grade
from bonsai_eval.report.commands import rerun_command
from bonsai_eval.report.diff import change_diff, changes_to_show
from bonsai_eval.report.trial_view import (
    budget_use,
    instead_of_changes,
    prompt_not_in_transcript,
    reply_not_in_transcript,
    world_lines,
)
from bonsai_eval.report.wording import short_reason
from bonsai_eval.store.store import Store

MAX_TEXT_CHARS = 20_000
MAX_CHANGES = 200


def trial_data(store: Store, trial_id: str) -> Json:
    trial, entry = store.trial(trial_id), store.entry(trial_id)
    agent_result, changes = trial.agent_result, changes_to_show(trial)
    return {
        "task": trial.task_id,
        "outcome": trial.outcome,
        "status": agent_result.ending.status,
        "reasons": [shown(reason) for reason in trial.reasons],
        "gists": [shown(short_reason(reason)) for reason in trial.reasons],
        "rerun": shown(rerun_command(store.info, trial.task_id)),
        "graders": [_grader(grade) for grade in trial.grades],
        "budgets": [
            {"name": name, "limit": limit, "used": used} for name, limit, used in budget_use(trial, entry)
        ],
        "turns": list(_turns(entry)),
        "transcript": _with_refusals(_conversation(agent_result, entry["prompt"]), trial.refused_hosts),
        "peer_transcript": agent_result.peer and _transcript(agent_result.peer.events),
        "world": agent_result.world and shown("\n".join(world_lines(agent_result.world, full=False))),
        "changes": [_change(change, change.name in trial.tampered) for change in changes[:MAX_CHANGES]],
        "instead_of_changes": shown(instead_of_changes(store.info, entry) or ""),
        "more_changes": len(changes[MAX_CHANGES:]),
    }


def shown(text: str, limit: int = MAX_TEXT_CHARS) -> str:
    """Untrusted text for the page: clipped, and with control and text-direction characters spelled out."""
    return printable(clip(text, limit).replace("\r\n", "\n"))


def _conversation(agent_result: AgentResult, prompt: str) -> list[Json]:
    """The transcript, with the task's prompt and the graded reply added if it lacks them."""
    entries = _transcript(agent_result.events)
    if unseen := prompt_not_in_transcript(agent_result, prompt):
        entries.insert(0, {"step": 0, "role": "prompt", "text": shown(unseen)})
    if (reply := reply_not_in_transcript(agent_result)) is not None:
        entries.append({"step": entries[-1]["step"] if entries else 0, "role": "reply", "text": shown(reply)})
    return entries


def _with_refusals(entries: list[Json], hosts: Iterable[str]) -> list[Json]:
    step = entries[-1]["step"] if entries else 0
    return [*entries, *({"step": step, "role": "event", "text": shown(f"Refused host {h}")} for h in hosts)]


def _transcript(events: Iterable[Event]) -> list[Json]:
    """A trial's steps as the page's entries, with each result inside its call."""
    entries: list[Json] = []
    for step in steps(events):
        if (message := step.message) and not step.call:
            calls = [_call(call, step.results.get(index)) for index, call in enumerate(message.calls)]
            entries.append(
                {"step": step.turn, "role": _role(message), "text": shown(message.text), "calls": calls}
            )
        elif text := _event_text(step.event):
            entries.append({"step": step.turn, "role": "event", "text": shown(text)})
    return entries


def _role(message: Message) -> str:
    return "note" if message.origin == "runner" else message.role


def _call(call: ToolCall, result: Message | None) -> Json:
    try:
        pairs = [
            (name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
            for name, value in json.loads(call.arguments).items()
        ]
    except (ValueError, AttributeError, RecursionError):
        pairs = [("arguments", call.arguments)]
    entry: Json = {"name": shown(call.name), "arguments": [list(map(shown, pair)) for pair in pairs]}
    return entry | ({"result": shown(result.text), "failed": result.is_error} if result else {})


def _event_text(event: Event) -> str | None:
    match event:
        case Attempt(status=status, error=error) if status != "completed":
            return f"Request {status}" + (f": {error}" if error else "")
        case Compacted(tokens_before=before, tokens_after=after):
            return f"Compacted from about {before:,} tokens to {after:,}"
        case EpisodeEvicted(episode=number, tokens_saved=saved):
            return f"Episode {number} archived, saving about {saved:,} tokens"
        case Interrupted(resumed=resumed):
            return "Interrupted, and resumed" if resumed else "Interrupted"
    return None


def _grader(grade: Grade) -> Json:
    details = list(_details(grade))
    return {"type": grade.type, "outcome": grade.outcome, "severity": grade.severity, "details": details}


def _details(grade: Grade) -> Iterator[Json]:
    """The details in order, with each mismatch's expected and actual in place of its sentence."""
    rest = shown(grade.details)
    for mismatch in grade.mismatches:
        before, found, after = rest.partition(mismatch.sentence)
        if found:  # It may lie in the part of long details that was cut.
            yield from _plain(before)
            yield {"expected": shown(mismatch.expected), "actual": shown(mismatch.actual)}
            rest = after
    yield from _plain(rest)


def _plain(text: str) -> list[Json]:
    return [{"text": text.strip("\n")}] if text.strip() else []


def _turns(entry: Json) -> Iterator[Json]:
    for turn in entry["usage_turns"]:
        if turn["lane_kind"] == "main" and turn["status"] == "completed":
            yield {
                "prompt": turn["prompt_tokens"],
                "cached": turn["cache_read_input_tokens"],
                "completion": turn["completion_tokens"],
                "rewritten": bool(turn["history_rewrite"]),
            }


def _change(change: Change, protected: bool) -> Json:
    diff = shown(change_diff(change))
    return {"path": shown(change.name), "action": change.action, "protected": protected, "diff": diff}

"""The viewer's data for one trial: its verdict, grades, changes, budgets and transcript."""

import json
from collections.abc import Iterable, Iterator

from bonsai_eval.core.events import Attempt, Compacted, EpisodeEvicted, Event, Interrupted
from bonsai_eval.core.messages import Message, ToolCall
from bonsai_eval.core.steps import Step, shell_line, steps
from bonsai_eval.core.text import Json, clip, printable
from bonsai_eval.core.trial import AgentResult, Grade, Mismatch, Trial
from bonsai_eval.report.commands import rerun_command
from bonsai_eval.report.diff import Origins, change_diff, changes_to_show
from bonsai_eval.report.trial_view import (
    budget_use,
    exchange,
    figures,
    grade_notes,
    instead_of_changes,
    lookalikes,
    parts_of,
    prompt_not_in_transcript,
    reply_not_in_transcript,
    standing,
    user_finding,
    user_summary,
    world_lines,
)
from bonsai_eval.report.wording import short_reason
from bonsai_eval.store.store import Store

MAX_TEXT_CHARS = 2_000_000
MAX_DIFFS_CHARS = 10_000_000
_MAX_STEPS_OF_A_CHANGE = 100


def trial_data(store: Store, trial_id: str) -> Json:
    trial, entry = store.trial(trial_id), store.entry(trial_id)
    agent_result = trial.agent_result
    return {
        "task": trial.task_id,
        "outcome": trial.outcome,
        "status": agent_result.ending.status,
        "figures": list(figures(store.info, trial)),
        "reasons": [shown(reason) for reason in trial.reasons],
        "gists": [shown(short_reason(reason)) for reason in trial.reasons],
        "rerun": shown(rerun_command(store.info, trial.task_id)),
        "graders": [_grader(trial, grade) for grade in trial.grades],
        "budgets": [
            {"name": name, "limit": limit, "used": used} for name, limit, used in budget_use(trial, entry)
        ],
        "requests": _requests(steps(agent_result.events)),
        "transcript": _with_refusals(_conversation(agent_result, entry["prompt"]), trial.refused_hosts),
        "user": trial.user
        and {
            "summary": user_summary(trial.user),
            "finding": shown(user_finding(trial)),
            "messages": [{"role": role, "text": shown(text)} for role, text in exchange(agent_result)],
        },
        "peer_transcript": agent_result.peer and _transcript(agent_result.peer.events),
        "world": agent_result.world and shown("\n".join(world_lines(agent_result.world, full=True))),
        "changes": list(_changes(trial)),
        "instead_of_changes": shown(instead_of_changes(store.info, entry) or ""),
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
            said = {"step": step.turn, "role": _role(message), "text": shown(message.text), "calls": calls}
            entries.append(said | ({"turn": step.attempt.turn} if step.attempt else {}))
        elif text := _event_text(step.event):
            entries.append({"step": step.turn, "role": "event", "text": shown(text)})
    return entries


def _role(message: Message) -> str:
    return "note" if message.origin == "runner" else message.role


def _call(call: ToolCall, result: Message | None) -> Json:
    try:
        pairs = [
            (name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True))
            for name, value in json.loads(call.arguments).items()
        ]
    except (ValueError, AttributeError, RecursionError):
        pairs = [("arguments", call.arguments)]
    # A carriage return is spelled out, since it may be all that sets two calls apart.
    entry: Json = {
        "name": shown(call.name),
        "is_command": shell_line(call.arguments) is not None,
        "arguments": [[shown(printable(text)) for text in pair] for pair in pairs],
    }
    return entry | ({"result": shown(result.text), "failed": result.is_error} if result else {})


def _event_text(event: Event) -> str | None:
    match event:
        case Attempt(turn=turn, status=status, error=error) if status != "completed":
            return f"Turn {turn}: request {status}" + (f": {error}" if error else "")
        case Compacted(tokens_before=before, tokens_after=after):
            return f"Compacted from about {before:,} tokens to {after:,}"
        case EpisodeEvicted(episode=number, tokens_saved=saved):
            return f"Episode {number} archived, saving about {saved:,} tokens"
        case Interrupted(resumed=resumed):
            return "Interrupted, and resumed" if resumed else "Interrupted"
    return None


def _grader(trial: Trial, grade: Grade) -> Json:
    return {
        "type": grade.type,
        "outcome": standing(trial, grade),
        "notes": list(grade_notes(trial, grade)),
        "details": list(map(_detail, parts_of(grade, full=False))),
        "criteria": [
            {"text": shown(each.text), "met": each.met, "reason": shown(each.reason)}
            for each in grade.criteria
        ],
        "full_details": grade.full_details and list(map(_detail, parts_of(grade, full=True))),
    }


def _detail(part: Mismatch | str) -> Json:
    if isinstance(part, str):
        return {"text": shown(part)}
    optional = {"subject": part.subject, "unwanted": part.unwanted, "note": lookalikes(part)}
    return {"expected": shown(part.expected), "actual": shown(part.actual)} | {
        key: shown(value) for key, value in optional.items() if value
    }


def _requests(all_steps: list[Step]) -> list[Json]:
    """Each request that was sent, with the step that it led to. Retries of one share its turn."""
    last = all_steps[-1].turn if all_steps else 0
    requests, rewritten = [], False
    for step in all_steps:
        rewritten = rewritten or isinstance(step.event, Compacted | EpisodeEvicted)
        if isinstance(attempt := step.event, Attempt) and attempt.status != "refused":
            usage, is_main = attempt.usage, attempt.lane == "main"
            requests.append(
                {
                    "turn": attempt.turn,
                    "step": min(step.turn + 1, last),
                    "lane": attempt.lane,
                    "status": attempt.status,
                    "prompt": usage and usage.prompt_tokens,
                    "cached": usage and usage.cache_read_tokens,
                    "completion": usage and usage.completion_tokens,
                    "cost_micros": attempt.cost_micros,
                    "rewritten": rewritten and is_main,
                }
            )
            rewritten = rewritten and not is_main
    return requests


def _changes(trial: Trial) -> Iterator[Json]:
    origins, tampered, room = Origins(trial.agent_result), set(trial.tampered), MAX_DIFFS_CHARS
    for change in changes_to_show(trial):
        diff = shown(change_diff(change, full=True)) if room > 0 else None
        room -= len(diff or "")
        yield {
            "path": shown(change.name),
            "action": change.action,
            "protected": change.name in tampered,
            "origins": [(how, found[-_MAX_STEPS_OF_A_CHANGE:]) for how, found in origins.of(change.name)],
            "diff": diff,
        }

"""One stored trial, for `bonsai eval show RUN TRIAL`.

Text from users, agents and models is always indented below a heading, so it cannot pass for one.
"""

import json
from collections.abc import Iterable, Iterator

from bonsai_eval.core.events import Attempt, Event, messages_of
from bonsai_eval.core.messages import Message
from bonsai_eval.core.metrics import attempts_of
from bonsai_eval.core.run import RunInfo
from bonsai_eval.core.steps import steps
from bonsai_eval.core.text import Json, clip, dollars
from bonsai_eval.core.trial import AgentResult, Trial
from bonsai_eval.core.world import Attempted, Dispatched, Mutation, StateChange, WorldRecord
from bonsai_eval.report.commands import rerun_command
from bonsai_eval.report.diff import change_diff, changes_to_show
from bonsai_eval.report.plain import aligned, indented, inert, one_line
from bonsai_eval.store.codec import fields_of

_MAX_MESSAGE_CHARS = 2000
_MAX_SYSTEM_CHARS = 300


def trial_lines(info: RunInfo, trial: Trial, entry: Json, full: bool) -> Iterator[str]:
    """The trial as lines for a terminal. The verdict is last, so it stays on screen."""
    peer, note = trial.agent_result.peer, instead_of_changes(info, entry)
    sections = {
        "Transcript": _conversation(trial.agent_result, entry["prompt"], full),
        **({"Peer's transcript": _transcript(peer.events, full)} if peer else {}),
        **({"World": world_lines(trial.agent_result.world, full)} if trial.agent_result.world else {}),
        **(
            {"Refused hosts": iter(indented("\n".join(trial.refused_hosts), 4))}
            if trial.refused_hosts
            else {}
        ),
        "Changes": iter(indented(note, 4)) if note else _changes(trial),
        "Budgets": _budgets(trial, entry),
        "Graders": _graders(trial),
    }
    for title, lines in sections.items():
        yield f"== {title} =="
        yield next(lines, "none")
        yield from lines
        yield ""
    yield f"{trial.outcome.upper()} {trial.id} (the agent's status: {trial.agent_result.ending.status})"
    for reason in trial.reasons:
        yield from indented(reason, 4)
    if trial.worktree_path:
        yield f"  worktree: {one_line(trial.worktree_path, 4096)}"
    yield inert(f"  rerun: {rerun_command(info, trial.task_id)}")


def trial_json(trial: Trial, entry: Json) -> Json:
    agent_result = trial.agent_result
    changes = [
        {"path": change.name, "action": change.action, "ignored": change.ignored, "diff": change_diff(change)}
        for change in agent_result.changes
    ]
    peer_events = agent_result.peer.events if agent_result.peer else None
    return {
        **entry,
        "events": agent_result.events,
        "peer_events": peer_events,
        "changes": None if entry["changed_files"] is None else changes,
        "world": agent_result.world,
    }


def _conversation(agent_result: AgentResult, prompt: str, full: bool) -> Iterator[str]:
    if unseen := prompt_not_in_transcript(agent_result, prompt):
        yield from ("prompt, as given to the agent", *_body(unseen, full))
    yield from _transcript(agent_result.events, full)
    if (reply := reply_not_in_transcript(agent_result)) is not None:
        yield from ("reply, as graded" if reply else "reply, as graded: empty", *_body(reply, full))


def prompt_not_in_transcript(agent_result: AgentResult, prompt: str) -> str | None:
    """The task's prompt, if an outside agent never passed it on to the model."""
    wanted = prompt.strip()
    return prompt if wanted and not any(wanted in text for text in _texts_of(agent_result, "user")) else None


def reply_not_in_transcript(agent_result: AgentResult) -> str | None:
    """The reply that graders read, if it differs from the model's last message. It may be empty."""
    ending = agent_result.ending
    if ending.status != "completed" and not ending.output:
        return None
    last = next(reversed(_texts_of(agent_result, "assistant")), "")
    return None if ending.output.strip() == last.strip() else ending.output


def _texts_of(agent_result: AgentResult, role: str) -> list[str]:
    return [message.text for message in messages_of(agent_result.events) if message.role == role]


def _transcript(events: Iterable[Event], full: bool) -> Iterator[str]:
    for step in steps(events):
        event = step.event
        if step.message:
            yield from _message(step.message, full)
        elif isinstance(event, Attempt):
            yield _attempt(event)
        else:
            facts = ", ".join(f"{key} {value}" for key, value in fields_of(event).items() if key != "kind")
            yield f"-- {event.kind.replace('_', ' ')}: {one_line(facts, 1000)}"


def _message(message: Message, full: bool) -> Iterator[str]:
    limit = _MAX_SYSTEM_CHARS if message.role == "system" else _MAX_MESSAGE_CHARS
    if message.role == "tool":
        yield f"{'error' if message.is_error else 'result'} [{one_line(message.call_id or '')}]"
    elif message.text or not message.calls:
        yield message.role if message.origin in (None, "human") else f"{message.role} ({message.origin})"
    yield from _body(message.text, full, limit)
    for call in message.calls:
        yield f"call {one_line(call.name)} [{one_line(call.id)}]"
        yield from _body(call.arguments, full)


def _body(text: str, full: bool, limit: int = _MAX_MESSAGE_CHARS) -> list[str]:
    return indented(text if full else clip(text, limit), 4) if text else []


def _attempt(attempt: Attempt) -> str:
    facts = [] if attempt.status == "completed" else [str(attempt.status)]
    if attempt.model:
        facts.append(f"model {one_line(attempt.model, 300)}")
    if attempt.asked_as:
        facts.append(f"asked as {one_line(attempt.asked_as, 300)}")
    if attempt.waited_ms:
        facts.append(f"after waiting {attempt.waited_ms:,} ms")
    if usage := attempt.usage:
        cached = "" if usage.cache_read_tokens is None else f" ({usage.cache_read_tokens:,} cached)"
        facts.append(f"{usage.prompt_tokens:,} tokens in{cached}, {usage.completion_tokens:,} out")
    else:
        facts.append("usage unknown")
    if attempt.cost_micros is not None:
        facts.append(dollars(attempt.cost_micros))
    if attempt.error:
        facts.append(one_line(attempt.error, 1000))
    lane = "" if attempt.lane == "main" else f" ({attempt.lane})"
    return f"-- turn {attempt.turn}{lane}: {', '.join(facts)}"


def world_lines(record: WorldRecord, full: bool) -> Iterator[str]:
    limit = 10**9 if full else 500
    for entry in record.log or ():
        head = f"{entry.call} {entry.kind:<8}"
        if isinstance(entry, Attempted):
            yield f"{head} {one_line(entry.operation)} {one_line(_json(entry.arguments), limit)}"
        elif isinstance(entry, Dispatched):
            yield head.rstrip()
        elif isinstance(entry, Mutation):
            yield from (f"{head} {one_line(_change(change), limit)}" for change in entry.changes)
        else:
            yield f"{head} {entry.status}: {one_line(entry.text, limit)}"
    if record.why_inconclusive:
        yield one_line(record.why_inconclusive, 2000)


def _change(change: StateChange) -> str:
    sides = {"added": [change.after], "deleted": [change.before]}.get(
        change.action, [change.before, change.after]
    )
    return f"{change.action} {'.'.join(map(str, change.path))}: {' -> '.join(map(_json, sides))}"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def instead_of_changes(info: RunInfo, entry: Json) -> str | None:
    """An adapter records no list of changes, so its trial shows the patch, if it has one."""
    if "imported_by" not in info.options:
        return None
    if prediction := entry.get("prediction"):
        return prediction["model_patch"] or "the patch is empty"
    return "unknown"


def _changes(trial: Trial) -> Iterator[str]:
    shown, tampered = changes_to_show(trial), set(trial.tampered)
    for change in shown:
        mark = " (protected)" if change.name in tampered else ""
        yield f"{change.action} {one_line(change.name, 4096)}{mark}"
        if diff := change_diff(change):
            yield from indented(diff, 4)
    if ignored := sum(not change.is_folder for change in trial.agent_result.changes) - len(shown):
        yield f"and {ignored:,} more that the fixture's .gitignore ignores"


def budget_use(trial: Trial, entry: Json) -> Iterator[tuple[str, int | None, int | None]]:
    """Each budget's name, limit and actual figure. The main ones are given even without a limit."""
    declared = entry["budget"]["declared"] | {broken.budget: broken.limit for broken in trial.violations}
    measured = {**entry["usage"], **entry["budget"]["metrics"]}
    if throttled := sum(attempt.throttled for attempt in attempts_of(trial.agent_result.events)):
        measured["provider_attempts"] -= throttled
    # Prefer a violation's own figure: it can include a refused request, which no metric counts.
    measured |= {violation.budget: violation.actual for violation in trial.violations}
    always = ("max_logical_turns", "max_prompt_tokens", "max_completion_tokens", "max_duration_ms")
    for name in dict.fromkeys((*declared, *always)):
        if name.startswith(("max_", "min_")):
            yield name, declared.get(name), measured.get(name, measured.get(name.partition("_")[2]))


def _budgets(trial: Trial, entry: Json) -> Iterator[str]:
    rows = [["budget", "limit", "actual"]]
    for name, limit, actual in budget_use(trial, entry):
        rows.append(
            [name, "-" if limit is None else f"{limit:,}", "unknown" if actual is None else f"{actual:,}"]
        )
    yield from aligned(rows)
    yield from entry["budget"]["violations"]


def _graders(trial: Trial) -> Iterator[str]:
    for grade in trial.grades:
        yield f"{grade.outcome} {one_line(grade.type)}{' (advisory)' if grade.severity == 'advisory' else ''}"
        if grade.details:
            yield from indented(grade.details, 4)

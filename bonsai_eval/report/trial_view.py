"""One stored trial, for `bonsai eval show RUN TRIAL`.

Text from users, agents and models is always indented below a heading, so it cannot pass for one.
"""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator

from rich.cells import cell_len

from bonsai_eval.core.events import Attempt, Event, messages_of
from bonsai_eval.core.messages import Message
from bonsai_eval.core.metrics import Totals, attempts_of
from bonsai_eval.core.run import RunInfo
from bonsai_eval.core.steps import steps
from bonsai_eval.core.text import Json, around, clip, count, dollars, listed, shared_length
from bonsai_eval.core.trial import AgentResult, Criterion, Grade, Mismatch, Trial, UserRecord
from bonsai_eval.core.world import Attempted, Dispatched, Mutation, StateChange, WorldRecord
from bonsai_eval.report.commands import rerun_command
from bonsai_eval.report.diff import Origins, change_diff, changes_to_show
from bonsai_eval.report.plain import aligned, indented, inert, one_line
from bonsai_eval.store.codec import fields_of

_MAX_MESSAGE_CHARS = 2000
_MAX_SYSTEM_CHARS = 300
_MAX_DIFF_CHARS = 6000
_MAX_VALUE_CHARS = 66  # With its label, a value then fits on a line of 80.
_USER_ENDINGS = {
    "goal_met": "it said that its goal was met",
    "gave_up": "it gave up",
    "max_turns": "it reached `max_turns`",
    None: "the conversation was cut short",
}
_SEE_FULL = "  (--full shows what is left out)"


def trial_lines(info: RunInfo, trial: Trial, entry: Json, full: bool) -> Iterator[str]:
    """The trial as lines for a terminal. The verdict is last, so it stays on screen."""
    peer, note = trial.agent_result.peer, instead_of_changes(info, entry)
    sections = {
        "Transcript": _conversation(trial.agent_result, entry["prompt"], full),
        **({"Peer's transcript": _transcript(peer.events, full)} if peer else {}),
        **({"Simulated user": _user(trial, trial.user, full)} if trial.user else {}),
        **({"World": world_lines(trial.agent_result.world, full)} if trial.agent_result.world else {}),
        **(
            {"Refused hosts": iter(indented("\n".join(trial.refused_hosts), 4))}
            if trial.refused_hosts
            else {}
        ),
        "Changes": iter(indented(note, 4)) if note else _changes(trial, full),
        "Budgets": _budgets(trial, entry),
        "Graders": _graders(trial, full),
    }
    for title, lines in sections.items():
        yield f"== {title} =="
        yield next(lines, "none")
        yield from lines
        yield ""
    yield f"{trial.outcome.upper()} {trial.id} (the agent's status: {trial.agent_result.ending.status})"
    for reason in trial.reasons:
        yield from indented(reason, 4)
    if finding := user_finding(trial):
        yield from indented(finding, 4)
    yield f"  {'; '.join(f'{name}: {value}' for name, value in figures(info, trial))}"
    if trial.worktree_path:
        yield f"  worktree: {one_line(trial.worktree_path, 4096)}"
    yield inert(f"  rerun: {rerun_command(info, trial.task_id)}")


def trial_json(trial: Trial, entry: Json) -> Json:
    agent_result = trial.agent_result
    changes = [
        {
            "path": change.name,
            "action": change.action,
            "ignored": change.ignored,
            "diff": change_diff(change, full=True),
        }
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


def _user(trial: Trial, user: UserRecord, full: bool) -> Iterator[str]:
    for speaker, text in exchange(trial.agent_result):
        yield from (speaker, *_body(text, full))
    yield f"-- {user_summary(user)}"


def exchange(agent_result: AgentResult) -> Iterator[tuple[str, str]]:
    """What the simulated user and the agent said to each other, each text with its speaker."""
    for at, message in enumerate(agent_result.conversation):
        yield "agent" if message.role == "assistant" else "user" if at else "prompt", message.text


def user_summary(user: UserRecord) -> str:
    used = user.usage.total_tokens
    tokens = "" if used is None else f", for {count(used, 'token')}"
    return (
        f"It sent {count(user.turns, 'message')} after the prompt{tokens}. Then {_USER_ENDINGS[user.ended]}."
    )


def user_finding(trial: Trial) -> str:
    user = trial.user
    return f"advisory: the simulated user may be at fault: {user.details}" if user and user.fault else ""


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
            if step.message.role == "assistant":
                yield f"-- step {step.turn}"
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
    if full or len(text) <= limit:
        return indented(text, 4) if text else []
    return [*indented(clip(text, limit), 4), _SEE_FULL]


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


def _changes(trial: Trial, full: bool) -> Iterator[str]:
    shown, tampered = changes_to_show(trial), set(trial.tampered)
    origins = Origins(trial.agent_result)
    for change in shown:
        mark = " (protected)" if change.name in tampered else ""
        where = "; ".join(f"{how} {_steps(numbers)}".rstrip() for how, numbers in origins.of(change.name))
        yield f"{change.action} {one_line(change.name, 4096)}{mark}{f' ({where})' if where else ''}"
        if diff := change_diff(change, full=True):
            yield from _body(diff, full, _MAX_DIFF_CHARS)
    if ignored := sum(not change.is_folder for change in trial.agent_result.changes) - len(shown):
        yield f"and {ignored:,} more that the fixture's .gitignore ignores"


def _steps(numbers: list[int]) -> str:
    return f"step{'s' * (len(numbers) > 1)} {listed(list(map(str, numbers)))}" if numbers else ""


def figures(info: RunInfo, trial: Trial) -> Iterator[tuple[str, str]]:
    """The trial's score and what it spent, each with its name."""
    yield "mean score", _score(trial.mean_score)
    attempts, totals = attempts_of(trial.agent_result.events), trial.totals
    tokens = sum(each.usage.prompt_tokens + each.usage.completion_tokens for each in attempts if each.usage)
    cost = sum(each.cost_micros or 0 for each in attempts)
    # An outage often leaves one request unmeasured, and those before it were paid for all the same.
    if totals.total_tokens is None:
        yield "tokens", f"at least {tokens:,}" if tokens else "unknown"
    else:
        yield "tokens", f"{totals.total_tokens:,}"
    if info.mode != "mock":
        is_partial = cost and totals.cost_micros is None
        yield "cost", f"at least {dollars(cost)}" if is_partial else dollars(totals.cost_micros)
    judges = [grade.usage for grade in trial.grades if grade.usage]
    if judges and (info.mode != "mock" or info.options.get("ask_judges")):
        yield "judge's cost", dollars(Totals.of(judges).cost_micros)
    if trial.user and info.mode != "mock":
        yield "simulated user's cost", dollars(trial.user.usage.cost_micros)
    yield "time", f"{trial.agent_result.duration_ms / 1000:,.1f} s"


def _score(score: float | None) -> str:
    """Two decimals, which never round to a full score or to none."""
    if score is None:
        return "unknown"
    return f"{score if score in (0, 1) else min(max(round(score, 2), 0.01), 0.99):g}"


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


def _graders(trial: Trial, full: bool) -> Iterator[str]:
    for grade in trial.grades:
        notes = ", ".join(grade_notes(trial, grade))
        yield f"{standing(trial, grade)} {one_line(grade.type)}{f' ({notes})' if notes else ''}"
        for part in parts_of(grade, full):
            yield from indented(part if isinstance(part, str) else "\n".join(_mismatch(part, full)), 4)
        for number, criterion in enumerate(grade.criteria, 1):
            yield from indented(_criterion(number, criterion), 4)
        if grade.full_details and not full:
            yield _SEE_FULL


def _criterion(number: int, criterion: Criterion) -> str:
    verdict = "met" if criterion.met else "not met"
    return f"{number}. {verdict}: {one_line(criterion.text, 2000)}\n   {criterion.reason}"


def standing(trial: Trial, grade: Grade) -> str:
    """A grade's outcome. A failure says nothing of an agent that something outside it kept from finishing."""
    return "not counted" if (trial.outcome, grade.outcome) == ("inconclusive", "failed") else grade.outcome


def grade_notes(trial: Trial, grade: Grade) -> Iterator[str]:
    if grade.severity == "advisory":
        yield "advisory"
    if grade.score is not None and standing(trial, grade) == grade.outcome:
        yield f"score {_score(grade.score)}"
    if grade.threshold < 1:
        yield f"threshold {grade.threshold:g}"
    if grade.weight != 1:
        yield f"weight {grade.weight:g}"


def parts_of(grade: Grade, full: bool) -> Iterator[Mismatch | str]:
    """A grade's details in order, with each mismatch in place of its sentence, less those of criteria."""
    rest = grade.full_details if full and grade.full_details else grade.details
    if grade.criteria:
        rest = re.sub(r"\n\d+\. not met: .*", "", rest)
    for mismatch in grade.mismatches:
        before, found, after = rest.partition(mismatch.sentence)
        if found:
            yield from [before.strip("\n")] if before.strip() else []
            yield mismatch
            rest = after
    yield from [rest.strip("\n")] if rest.strip() else []


def _mismatch(mismatch: Mismatch, full: bool) -> Iterator[str]:
    """Expected above actual, with a caret below the first character at fault."""
    expected, actual = mismatch.expected, mismatch.actual
    if mismatch.subject:
        yield mismatch.subject
        at = shared_length(expected, actual)
    elif not mismatch.unwanted or (at := actual.find(mismatch.unwanted, actual.find('"') + 1)) < 0:
        shown = (text if full else clip(text, _MAX_MESSAGE_CHARS) for text in (expected, actual))
        yield from map("  {:9} {}".format, ("expected:", "actual:"), shown)
        return
    limit = 10**9 if full or max(len(expected), len(actual)) <= _MAX_VALUE_CHARS else _MAX_VALUE_CHARS
    yield f"  expected: {around(expected, at, limit) if mismatch.subject else expected}"
    yield f"  actual:   {around(actual, at, limit)}"
    yield f"{' ' * (12 + cell_len(around(actual[:at], at, limit)))}^ {lookalikes(mismatch)}".rstrip()


def lookalikes(mismatch: Mismatch) -> str:
    """Names the first characters that differ, unless both are ASCII, since the two may look the same."""
    at = shared_length(mismatch.expected, mismatch.actual)
    letters = mismatch.expected[at : at + 1] + mismatch.actual[at : at + 1]
    if not mismatch.subject or len(letters) < 2 or letters.isascii():
        return ""
    wanted, found = (f"U+{ord(each):04X} {unicodedata.name(each, '')}".rstrip() for each in letters)
    return f"{found} in place of {wanted}"

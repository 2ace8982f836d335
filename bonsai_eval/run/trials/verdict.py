"""From a trial's evidence, grades and budgets to one outcome, with its reasons."""

from collections.abc import Iterator, Sequence

from bonsai_eval.core.budgets import Violation
from bonsai_eval.core.events import Attempt, Compacted, EpisodeEvicted
from bonsai_eval.core.messages import NO_TOKENS
from bonsai_eval.core.metrics import attempts_of, occurrences
from bonsai_eval.core.trial import AgentResult, Ending, Grade, Outcome, PeerWork
from bonsai_eval.suite.task import Peer, Task


def decide(
    task: Task,
    agent_result: AgentResult,
    grades: Sequence[Grade],
    violations: Sequence[Violation],
    tampered: Sequence[str],
    fault: str | None,
    *,
    scripted: bool,
) -> tuple[Outcome, tuple[str, ...]]:
    """The trial's outcome and reasons. Any failure outweighs an inconclusive grade.

    After a fault (see `fault_in`) the agent could not finish, so only a forbidden act fails the trial.
    """
    tampering = [f"tampering: protected file `{path}` was changed" for path in tampered]
    if agent_result.replay_difference:
        return "failed", (agent_result.replay_difference, *tampering)
    required = [grade for grade in grades if grade.severity == "required"]
    if fault:
        forbidden = (
            *tampering,
            *(str(v) for v in violations if v.budget == "max_reads_per_unchanged_path" and v.actual),
            *_too_many_compactions(task, agent_result),
            *(f"{grade.type}: {grade.details}" for grade in required if grade.violation),
        )
        return "failed" if forbidden else "inconclusive", (*forbidden, fault)
    unmeasured = [f"{v}{_why_unmetered(agent_result)}" for v in violations if v.actual is None]
    failures = [
        *tampering,
        *_unexpected_ending(task, agent_result.ending),
        *_lost_prompt(task, agent_result),
        *(str(v) for v in violations if v.actual is not None),
        *(unmeasured if scripted else ()),
        *_too_few_rewrites(task, agent_result),
        *_too_many_compactions(task, agent_result),
        *_misattributed(task.shared_workspace_peer, agent_result.peer),
        *(f"{grade.type}: {grade.details}" for grade in required if grade.outcome == "failed"),
    ]
    doubts = [
        *(() if scripted else unmeasured),
        *_maybe_late(task.budgets.max_duration_ms, agent_result),
        *(f"{grade.type}: {grade.details}" for grade in required if grade.outcome == "inconclusive"),
    ]
    return "failed" if failures else "inconclusive" if doubts else "passed", (*failures, *doubts)


def fault_in(task: Task, agent_result: AgentResult, scripted: bool) -> str | None:
    """What kept the agent from finishing, if that was not its own doing: an outage, or a broken world."""
    return _outage(task, agent_result, scripted) or (
        agent_result.world.why_inconclusive if agent_result.world else None
    )


def _outage(task: Task, agent_result: AgentResult, scripted: bool) -> str | None:
    ending = agent_result.ending
    if not ending.fault and not ending.spent:
        return None
    last = next(filter(_was_sent, reversed(attempts_of(agent_result.events))), None)
    outage = last.error if last and last.status in ("rejected", "failed") else None
    if ending.fault:
        # An outage that the script brought about, for a task that expects it, is what is being tested.
        return None if scripted and outage and task.expected_status == "error" else ending.error
    if outage and not scripted and _was_retrying(agent_result):
        return f"the provider was failing ({outage}) when {ending.error}"
    return None


def _was_sent(attempt: Attempt) -> bool:
    """Whether the request reached the provider.

    One that was interrupted with no tokens did not. It appears in a replay, which skips the wait before a
    retry, where the recorded run was interrupted during that wait.
    """
    return attempt.status != "refused" and (attempt.status, attempt.usage) != ("interrupted", NO_TOKENS)


def _was_retrying(agent_result: AgentResult) -> bool:
    """Whether the agent was repeating a turn, as after an outage. After a full window it starts a new one."""
    if agent_result.ending.spent and agent_result.ending.spent.budget == "max_logical_turns":
        return False
    attempts = attempts_of(agent_result.events)
    return attempts[-1].status != "refused" or attempts[-1].turn == attempts[-2].turn


def _maybe_late(limit: int | None, agent_result: AgentResult) -> Iterator[str]:
    if (
        limit is not None
        and agent_result.duration_ms <= limit < agent_result.duration_ms + agent_result.held_ms
    ):
        yield (
            f"max_duration_ms: the limit is {limit:,}, and the agent took {agent_result.duration_ms:,} "
            f"and up to {agent_result.held_ms:,} more while the rate limiter held its requests; "
            "lower --jobs"
        )


def _unexpected_ending(task: Task, ending: Ending) -> Iterator[str]:
    if ending.status != task.expected_status and not ending.spent:
        cause = f": {ending.error}" if ending.error else ""
        yield f"status: expected `{task.expected_status}`, got `{ending.status}`{cause}"
    elif ending.status == task.expected_status:
        for needle in task.expected_error_contains:
            if needle not in (ending.error or ""):
                yield f"expected_error_contains: expected {needle!r}, got {ending.error!r}"


def _why_unmetered(agent_result: AgentResult) -> str:
    if not agent_result.unmetered:
        return ""
    how = "got a model's reply" if attempts_of(agent_result.events) else "reached the gateway"
    return f": none of the agent's requests {how}"


def _lost_prompt(task: Task, agent_result: AgentResult) -> Iterator[str]:
    """An agent that was interrupted, or failed anyway, may not have come so far."""
    if agent_result.prompt_lost and agent_result.ending.status == task.expected_status != "interrupted":
        what = "a message of the conversation" if task.turns or task.user else "the prompt"
        yield (
            f"{what} never reached the model; "
            "have the agent read it from stdin, or put `{prompt}` in its command. "
            "If it rewrites or answers prompts itself, give the script `expects_prompt = false`"
        )


def _too_few_rewrites(task: Task, agent_result: AgentResult) -> Iterator[str]:
    for key, kind in (("min_compactions", Compacted), ("min_episode_evictions", EpisodeEvicted)):
        if (least := getattr(task, key)) and (actual := occurrences(agent_result.events, kind)) < least:
            yield f"{key}: expected at least {least}, got {actual}"


def _too_many_compactions(task: Task, agent_result: AgentResult) -> Iterator[str]:
    most = task.max_compactions
    if most is not None and (actual := occurrences(agent_result.events, Compacted)) > most:
        yield f"max_compactions: expected at most {most}, got {actual}"


def _misattributed(peer: Peer | None, work: PeerWork | None) -> Iterator[str]:
    if peer is None or work is None:
        return
    if not attempts_of(work.events):
        yield "shared_workspace_peer: the task ended before the peer ran"
    for author, expected, actual in (
        ("primary", peer.expected_primary_changed_files, work.primary_changed_files),
        ("peer", peer.expected_peer_changed_files, work.peer_changed_files),
    ):
        if expected is not None and set(expected) != set(actual):
            yield f"expected_{author}_changed_files: expected {sorted(expected)}, got {list(actual)}"

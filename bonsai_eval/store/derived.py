"""A trial's events, regrouped as one row per request, per tool call and per read."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from bonsai_eval.core.events import (
    Attempt,
    Compacted,
    EpisodeEvicted,
    Event,
    Inspected,
    ToolAttempted,
    ToolDispatched,
    ToolReturned,
)
from bonsai_eval.core.text import well_formed


class UsageTurn(NamedTuple):
    """The same names serve the report and the `usage_turns` table."""

    seq: int
    turn: int
    lane_kind: str
    lane_id: str
    lane_seq: int
    status: str
    finish_reason: str | None
    prompt_tokens: int | None
    completion_tokens: int | None
    reasoning_tokens: int | None
    cache_read_input_tokens: int | None
    cache_creation_input_tokens: int | None
    cache_measured_input_tokens: int | None
    turn_cost_micros: int | None
    waited_ms: int
    duration_ms: int
    error: str | None
    history_rewrite: str | None  # What rewrote the history just before this request, voiding the cache.


def usage_turns(events: Iterable[Event]) -> list[UsageTurn]:
    turns: list[UsageTurn] = []
    in_lane: dict[str, int] = {}
    rewrite: str | None = None
    for event in events:
        if isinstance(event, Attempt):
            in_lane[event.lane] = lane_seq = in_lane.get(event.lane, 0) + 1
            is_main = event.lane == "main"
            turns.append(_usage_turn(event, len(turns) + 1, lane_seq, rewrite if is_main else None))
            if is_main and event.status == "completed":
                rewrite = None
        elif isinstance(event, (Compacted, EpisodeEvicted)):
            rewrite = event.kind
    return turns


def _usage_turn(attempt: Attempt, seq: int, lane_seq: int, rewrite: str | None) -> UsageTurn:
    usage = attempt.usage
    return UsageTurn(
        seq=seq,
        turn=attempt.turn,
        lane_kind=attempt.lane,
        lane_id=attempt.lane,
        lane_seq=lane_seq,
        status=attempt.status,
        finish_reason=attempt.finish_reason and well_formed(attempt.finish_reason),
        prompt_tokens=usage.prompt_tokens if usage else None,
        completion_tokens=usage.completion_tokens if usage else None,
        reasoning_tokens=usage.reasoning_tokens if usage else None,
        cache_read_input_tokens=usage.cache_read_tokens if usage else None,
        cache_creation_input_tokens=usage.cache_write_tokens if usage else None,
        cache_measured_input_tokens=(
            usage.prompt_tokens if usage and usage.cache_read_tokens is not None else None
        ),
        turn_cost_micros=attempt.cost_micros,
        waited_ms=attempt.waited_ms,
        duration_ms=attempt.duration_ms,
        error=attempt.error and well_formed(attempt.error),
        history_rewrite=rewrite,
    )


Row = tuple[Any, ...]


def tool_rows(trial_id: str, agent: str, events: Sequence[Event]) -> tuple[list[Row], list[Row]]:
    """Rows for `tool_calls` and for `read_evidence`."""
    dispatched = {event.call for event in events if isinstance(event, ToolDispatched)}
    returned = {event.call: event for event in events if isinstance(event, ToolReturned)}
    calls: list[Row] = []
    reads: list[Row] = []
    turn = 0
    for seq, event in enumerate(events, 1):
        if isinstance(event, Attempt):
            turn = event.turn
        elif isinstance(event, ToolAttempted):
            asked = map(well_formed, (event.call_id, event.name, event.arguments))
            end = returned.get(event.call)
            result = (end.status, end.duration_ms) if end else (None, None)
            ran = event.call in dispatched
            calls.append((trial_id, agent, seq, turn, event.call, *asked, event.effect, ran, *result))
        elif isinstance(event, Inspected):
            path = event.path and well_formed(event.path)
            shown = (event.returned_chars, event.avoided_chars, event.new_page)
            reads.append((trial_id, agent, seq, turn, event.call, path, event.outcome, *shown))
    return calls, reads

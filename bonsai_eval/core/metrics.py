"""Figures derived from a trial's events."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from bonsai_eval.core.events import (
    Attempt,
    Effect,
    Event,
    Inspected,
    Mutated,
    ToolAttempted,
    ToolDispatched,
    ToolReturned,
)
from bonsai_eval.core.messages import NO_TOKENS, Usage


def total(figures: Iterable[int | None]) -> int | None:
    """The sum, or None if any part is unknown."""
    result = 0
    for figure in figures:
        if figure is None:
            return None
        result += figure
    return result


def percent(part: int, whole: int) -> int | None:
    return 100 * part // whole if whole else None


@dataclass(slots=True)
class Totals:
    """Usage over many requests. The cache figures cover only the requests that reported any."""

    prompt_tokens: int | None = 0
    completion_tokens: int | None = 0
    cost_micros: int | None = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int | None = 0
    cache_measured_tokens: int = 0

    @property
    def total_tokens(self) -> int | None:
        return total((self.prompt_tokens, self.completion_tokens))

    @property
    def cache_reuse_percent(self) -> int | None:
        return percent(self.cache_read_tokens, self.cache_measured_tokens)

    @classmethod
    def of(cls, parts: "Sequence[Totals]") -> "Totals":
        return cls(
            total(part.prompt_tokens for part in parts),
            total(part.completion_tokens for part in parts),
            total(part.cost_micros for part in parts),
            sum(part.cache_read_tokens for part in parts),
            total(part.cache_write_tokens for part in parts),
            sum(part.cache_measured_tokens for part in parts),
        )

    def __add__(self, other: "Totals") -> "Totals":
        return Totals.of((self, other))


UNKNOWN_TOTALS = Totals(None, None, None)


def attempts_of(events: Iterable[Event]) -> list[Attempt]:
    return [event for event in events if isinstance(event, Attempt)]


def totals_of(attempts: Sequence[Attempt], *, scripted: bool = False) -> Totals:
    """Add up usage and cost.

    A scripted run has no cost, and its replies without usage are empty, so they count as zero tokens.
    """
    usages = [attempt.usage for attempt in attempts if attempt.usage or not scripted]
    cached = _with_cache_data(attempts)
    return Totals(
        total(usage.prompt_tokens if usage else None for usage in usages),
        total(usage.completion_tokens if usage else None for usage in usages),
        None if scripted else total(a.cost_micros for a in attempts if a.usage != NO_TOKENS),
        sum(usage.cache_read_tokens or 0 for usage in cached),
        total(usage.cache_write_tokens for usage in cached),
        sum(usage.prompt_tokens for usage in cached),
    )


def _with_cache_data(attempts: Iterable[Attempt]) -> list[Usage]:
    return [a.usage for a in attempts if a.usage and a.usage.cache_read_tokens is not None]


@dataclass(slots=True)
class ReadPath:
    path: str
    attempts: int = 0
    executed: int = 0
    reused: int = 0
    rejected: int = 0
    failed: int = 0
    arguments: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Metrics:
    """What budgets are checked against, under the names that the report uses."""

    logical_turns: int
    provider_attempts: int
    throttled_attempts: int
    duration_ms: int
    uncached_prompt_tokens: int | None
    max_completion_tokens_per_turn: int | None
    missing_usage_turns: int
    post_warmup_cache_percent: int | None
    unmeasured_post_warmup_cache_turns: int
    max_reads_per_unchanged_path: int
    inspection_executed: int
    inspection_reused: int
    inspection_rejected: int
    inspection_returned_chars: int
    inspection_avoided_chars: int
    read_paths: list[ReadPath]


def measure(events: Sequence[Event], duration_ms: int, cache_warmup_turns: int = 1) -> Metrics:
    attempts = attempts_of(events)
    usages = [attempt.usage for attempt in attempts if attempt.usage]
    complete = len(usages) == len(attempts)
    warm = _after_warmup(attempts, cache_warmup_turns)
    inspections = [event for event in events if isinstance(event, Inspected)]
    outcomes = Counter(inspection.outcome for inspection in inspections)
    return Metrics(
        logical_turns=max((attempt.turn for attempt in attempts), default=0),
        provider_attempts=len(attempts),
        throttled_attempts=sum(attempt.throttled for attempt in attempts),
        duration_ms=duration_ms,
        uncached_prompt_tokens=(
            sum(usage.prompt_tokens - (usage.cache_read_tokens or 0) for usage in usages)
            if complete
            else None
        ),
        max_completion_tokens_per_turn=(
            max((usage.completion_tokens for usage in usages), default=0) if complete else None
        ),
        missing_usage_turns=sum(a.usage is None and a.status != "interrupted" for a in attempts),
        post_warmup_cache_percent=totals_of(warm).cache_reuse_percent,
        unmeasured_post_warmup_cache_turns=_unmeasured(warm, attempts),
        max_reads_per_unchanged_path=_most_reads_while_unchanged(events),
        inspection_executed=outcomes["executed"],
        inspection_reused=outcomes["reused"],
        inspection_rejected=outcomes["rejected"],
        inspection_returned_chars=sum(inspection.returned_chars for inspection in inspections),
        inspection_avoided_chars=sum(inspection.avoided_chars for inspection in inspections),
        read_paths=_read_paths(events),
    )


def _after_warmup(attempts: Iterable[Attempt], warmup_turns: int) -> list[Attempt]:
    """The attempts after each lane's and model's warm-up. Those that generated nothing are left out."""
    seen: Counter[tuple[str, str | None]] = Counter()
    warm = []
    for attempt in attempts:
        if attempt.usage != NO_TOKENS and attempt.lane != "embedding":
            seen[attempt.lane, attempt.model] += 1
            if seen[attempt.lane, attempt.model] > warmup_turns:
                warm.append(attempt)
    return warm


def _unmeasured(warm: Sequence[Attempt], attempts: Iterable[Attempt]) -> int:
    blind = [a for a in warm if a.usage is None or a.usage.cache_read_tokens is None]
    turns = {attempt.turn for attempt in blind}
    return len(blind) + sum(a.status == "rejected" and not a.throttled and a.turn in turns for a in attempts)


def _most_reads_while_unchanged(events: Iterable[Event]) -> int:
    commands: set[int] = set()
    reads: Counter[str] = Counter()
    most = 0
    for event in events:
        if isinstance(event, ToolAttempted) and event.effect == "command-execution":
            commands.add(event.call)
        elif isinstance(event, ToolDispatched) and event.call in commands:
            reads.clear()
        elif isinstance(event, Mutated):
            reads.pop(event.path, None)
        elif isinstance(event, Inspected) and event.path and event.outcome == "executed":
            if event.new_page and reads[event.path]:
                continue
            reads[event.path] += 1
            most = max(most, reads[event.path])
    return most


def _read_paths(events: Iterable[Event]) -> list[ReadPath]:
    arguments: dict[int, str] = {}
    paths: dict[str, ReadPath] = {}
    for event in events:
        if isinstance(event, ToolAttempted):
            arguments[event.call] = event.arguments
        elif isinstance(event, Inspected) and event.path:
            row = paths.setdefault(event.path, ReadPath(event.path))
            row.attempts += 1
            setattr(row, event.outcome, getattr(row, event.outcome) + 1)
            row.arguments.append(arguments[event.call])
    return sorted(paths.values(), key=lambda row: row.path)


@dataclass(slots=True)
class Effects:
    attempted: frozenset[Effect]
    ran: frozenset[Effect]
    succeeded: frozenset[Effect]


def effects_of(events: Sequence[Event]) -> Effects:
    effect = {event.call: event.effect for event in events if isinstance(event, ToolAttempted)}
    return Effects(
        frozenset(effect.values()),
        frozenset(effect[event.call] for event in events if isinstance(event, ToolDispatched)),
        frozenset(effect[e.call] for e in events if isinstance(e, ToolReturned) and e.status == "succeeded"),
    )


def occurrences(events: Iterable[Event], kind: type[Event]) -> int:
    return list(map(type, events)).count(kind)

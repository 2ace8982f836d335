"""Limits on what a trial may spend."""

from dataclasses import dataclass

from bonsai_eval.core.metrics import Metrics, Totals
from bonsai_eval.core.spec import Count, Percent, Spec


@dataclass(frozen=True, slots=True)
class Violation:
    budget: str
    limit: int
    actual: int | None  # None: it could not be measured.

    def __str__(self) -> str:
        if self.actual is None:
            return f"budget {self.budget} = {self.limit} could not be measured"
        verb = "missed" if self.actual < self.limit else "exceeded"
        return f"budget {self.budget} {verb}: limit {self.limit}, actual {self.actual}"


class Budgets(Spec):
    max_logical_turns: Count | None = None
    max_provider_attempts: Count | None = None
    max_duration_ms: Count | None = None
    max_prompt_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    max_uncached_prompt_tokens: Count | None = None
    max_completion_tokens_per_turn: Count | None = None
    max_cost_micros: Count | None = None
    max_missing_usage_turns: Count | None = None
    min_post_warmup_cache_percent: Percent | None = None
    cache_warmup_turns: Count = 1
    max_unmeasured_post_warmup_cache_turns: Count | None = None
    max_reads_per_unchanged_path: Count | None = None

    def declared(self) -> dict[str, int]:
        return {key: value for key, value in self.__dict__.items() if key in self.model_fields_set}

    def overridden_by(self, other: "Budgets") -> "Budgets":
        return self.model_copy(update=other.declared()) if other.model_fields_set else self

    def violations(self, metrics: Metrics, totals: Totals, *, unmetered: bool = False) -> list[Violation]:
        ceilings = {
            "max_logical_turns": metrics.logical_turns,
            "max_provider_attempts": metrics.provider_attempts - metrics.throttled_attempts,
            "max_duration_ms": metrics.duration_ms,
            "max_prompt_tokens": totals.prompt_tokens,
            "max_completion_tokens": totals.completion_tokens,
            "max_uncached_prompt_tokens": metrics.uncached_prompt_tokens,
            "max_completion_tokens_per_turn": metrics.max_completion_tokens_per_turn,
            "max_cost_micros": totals.cost_micros,
            "max_missing_usage_turns": metrics.missing_usage_turns,
            "max_unmeasured_post_warmup_cache_turns": metrics.unmeasured_post_warmup_cache_turns,
            "max_reads_per_unchanged_path": metrics.max_reads_per_unchanged_path,
        }
        if unmetered:
            ceilings = {**dict.fromkeys(ceilings), "max_duration_ms": metrics.duration_ms}
        found = [
            Violation(budget, limit, actual)
            for budget, actual in ceilings.items()
            if (limit := getattr(self, budget)) is not None and (actual is None or actual > limit)
        ]
        floor, reuse = self.min_post_warmup_cache_percent, metrics.post_warmup_cache_percent
        if floor is not None and (reuse is None or reuse < floor):
            found.append(Violation("min_post_warmup_cache_percent", floor, reuse))
        return found

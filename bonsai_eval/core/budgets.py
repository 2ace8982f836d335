"""Limits on what a trial may spend."""

from dataclasses import dataclass

from pydantic import Field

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
    """Limits on one trial. A figure equal to its limit passes."""

    max_logical_turns: Count | None = Field(
        default=None, description="Requests that differ from the one before, so not retries."
    )
    max_provider_attempts: Count | None = Field(
        default=None, description="All requests to the provider, less its 429s."
    )
    max_duration_ms: Count | None = Field(
        default=None, description="The agent's time, without grading or waits for the rate limiter."
    )
    max_prompt_tokens: Count | None = Field(default=None, description="Prompt tokens, including cached ones.")
    max_completion_tokens: Count | None = Field(default=None, description="Completion tokens.")
    max_uncached_prompt_tokens: Count | None = Field(
        default=None, description="Prompt tokens that were not read from the cache."
    )
    max_completion_tokens_per_turn: Count | None = Field(
        default=None, description="Completion tokens of the largest reply."
    )
    max_cost_micros: Count | None = Field(default=None, description="Cost, in millionths of a dollar.")
    max_missing_usage_turns: Count | None = Field(
        default=None, description="Requests that reported no usage and were not interrupted."
    )
    min_post_warmup_cache_percent: Percent | None = Field(
        default=None, description="Cache reads as a share of prompt tokens, after the warm-up."
    )
    cache_warmup_turns: Count = Field(
        default=1, description="Requests of each kind that the cache budgets skip."
    )
    max_unmeasured_post_warmup_cache_turns: Count | None = Field(
        default=None, description="Requests after the warm-up that have no cache data."
    )
    max_reads_per_unchanged_path: Count | None = Field(
        default=None, description="Reads of any one path with no write or command in between."
    )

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

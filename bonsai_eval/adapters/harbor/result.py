"""One trial of Harbor's, as a terminal state and a score."""

from collections.abc import Iterable
from pathlib import Path
from statistics import mean
from typing import Any, get_args

from bonsai_eval.adapters.json_files import Foreign, load, mistakes_in
from bonsai_eval.adapters.requests.request import PINS, SWE_BENCH, Version
from bonsai_eval.adapters.requests.sidecar import TerminalState, excerpt
from bonsai_eval.core.spec import Mistake, NonBlank, Spec
from bonsai_eval.graders.harbor_verifier import reward_passes

_COMMITS = sorted({harness for kind, (harness, _) in PINS.items() if kind != SWE_BENCH})
_STATES: dict[str, TerminalState] = {state: state for state in get_args(TerminalState)}
# An exception gets the first state with a keyword in its type, or else in its message.
_KEYWORDS: dict[TerminalState, tuple[str, ...]] = {
    "timed_out": ("timeout", "timed out"),
    "cancelled": ("cancel", "interrupt"),
    "auth_config_failure": ("auth", "credential", "api key", "apikey", "api_key", "config"),
    "budget_exhausted": ("budget",),
    "terminated": ("terminated", "sigterm"),
    "verifier_failed": ("verifier", "reward"),
    "agent_failure": ("agent",),
}


class _Exception(Foreign):
    exception_type: str = ""
    exception_message: str = ""


class _AgentResult(Foreign):
    metadata: dict[str, Any] | None = None


class _VerifierResult(Foreign):
    rewards: dict[str, float] | None = None


class _Trial(Foreign):
    task_name: NonBlank
    exception_info: _Exception | None = None
    agent_result: _AgentResult | None = None
    verifier_result: _VerifierResult | None = None


class _Envelope(Spec):
    schema_version: Version
    harbor_commit: str
    trial_result: dict[str, Any]

    def mistakes(self, folder: Path) -> Iterable[Mistake]:
        for mistake in mistakes_in(self.trial_result, _Trial, folder):
            yield mistake._replace(key=("trial_result", *mistake.key))
        if self.harbor_commit not in _COMMITS:
            yield Mistake(("harbor_commit",), "is not a pinned commit", f"use {' or '.join(_COMMITS)}")


def import_harbor(path: Path) -> dict[str, Any]:
    envelope = load(path, _Envelope)
    trial = _Trial.model_validate(envelope.trial_result)
    rewards = trial.verifier_result.rewards if trial.verifier_result else None
    score = mean(rewards.values()) if rewards else None
    state, reason = _ending(trial, rewards)
    return {
        "schema_version": 1,
        "harbor_commit": envelope.harbor_commit,
        "task_id": trial.task_name,
        "terminal_state": state,
        "score": score,
        "verifier_passed": reward_passes(rewards) if rewards else None,
        "terminal_reason": excerpt(reason),
    }


def _ending(trial: _Trial, rewards: dict[str, float] | None) -> tuple[TerminalState, str | None]:
    if error := trial.exception_info:
        texts = (error.exception_type, error.exception_message)
        classes = (
            state
            for text in texts
            for state, words in _KEYWORDS.items()
            if any(word in text.lower() for word in words)
        )
        return next(classes, "internal_error"), ": ".join(filter(None, texts))
    metadata = (trial.agent_result and trial.agent_result.metadata) or {}
    if (reported := metadata.get("bonsai_terminal_state")) not in (None, "completed"):
        return _STATES.get(str(reported), "internal_error"), f"the agent reported `{reported}`"
    if not rewards:
        return "internal_error", "the verifier gave no reward"
    if reward_passes(rewards):
        return "completed", None
    shown = ", ".join(f"{key} {value:.10g}" for key, value in rewards.items())
    return "verifier_failed", f"expected a reward of 1; actual: {shown}"

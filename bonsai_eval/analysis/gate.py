"""The verdict of `--baseline`."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bonsai_eval.analysis.baseline import SCHEMA_VERSION, Baseline, Profile
from bonsai_eval.analysis.correctness import (
    decisive_look,
    pass_hat_violations,
    score_floor,
    score_violations,
    significance_violations,
)
from bonsai_eval.analysis.efficiency import MEASURES, efficiency_violations
from bonsai_eval.analysis.exact import p_text
from bonsai_eval.analysis.result import RunResult
from bonsai_eval.analysis.sequential import Look
from bonsai_eval.core.immutable import immutable
from bonsai_eval.core.text import count, listed


@immutable
class GateResult:
    source: str
    profile: Profile
    actual: dict[str, float | None]
    look: Look | None
    violations: list[str]
    notes: list[str]  # Worth showing, but no reason to fail.

    @property
    def passed(self) -> bool:
        return not self.violations

    @property
    def minimum_score_percent(self) -> float | None:
        """None where a significance test replaces the floor."""
        return None if self.look else score_floor(self.profile)

    def to_json(self) -> dict[str, Any]:
        reference = {key: getattr(self.profile, key) for key in self.actual}
        return {
            "source": self.source,
            "schema_version": SCHEMA_VERSION,
            "profile": asdict(self.profile.identity),
            "reference": reference,
            "actual": self.actual,
            "deltas": {
                key: None if now is None or reference[key] is None else now - reference[key]
                for key, now in self.actual.items()
            },
            "policy": self.profile.policy,
            "minimum_score_percent": self.minimum_score_percent,
            "significance": asdict(self.look) if self.look else None,
            "passed": self.passed,
            "violations": self.violations,
            "notes": self.notes,
        }


def check_gate(path: Path, baseline: Baseline, result: RunResult) -> GateResult:
    profile = baseline.profile_for(result.info)
    look = decisive_look(profile, result)
    actual = {"score_percent": result.percent, **{m.key: m.read(result) for m in MEASURES}}
    violations = list(_violations(profile, result, look))
    return GateResult(str(path), profile, actual, look, violations, list(_notes(profile, result, look)))


def _violations(profile: Profile, result: RunResult, look: Look | None) -> Iterator[str]:
    if look:
        yield from significance_violations(profile, result, look)
    else:
        yield from score_violations(profile, result)
    yield from pass_hat_violations(profile, result)
    gaps = result.gaps
    if absent := [id for id in profile.tasks if id not in result.tasks]:
        gaps.append(f"the run is missing {count(len(absent), 'task')} of the baseline: {listed(absent)}")
    yield from gaps
    # Totals over part of the suite say nothing about the whole.
    if not gaps:
        yield from efficiency_violations(profile, result)


def _notes(profile: Profile, result: RunResult, look: Look | None) -> Iterator[str]:
    if look and not look.regressed and not result.gaps:
        yield f"no significant drop in the score ({p_text(look.p_value)}, level {look.level:.3g})"
    new = [task for id, task in result.tasks.items() if id not in profile.tasks]
    if profile.tasks and new:
        untested = ", and so outside the significance test" if look else ""
        names = listed([f"{task.id} passed {task.passed}/{task.trials}" for task in new])
        yield f"{count(len(new), 'task')} not in the baseline{untested}: {names}"

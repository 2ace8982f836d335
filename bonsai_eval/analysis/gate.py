"""The verdict of `--baseline`."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from bonsai_eval.analysis.baseline import SCHEMA_VERSION, Baseline, Profile
from bonsai_eval.analysis.confirmation import Confirmation, Suspect
from bonsai_eval.analysis.correctness import (
    decisive_look,
    has_floor,
    pass_hat_violations,
    score_floor,
    score_violations,
    significance_violations,
    smallest_drop,
)
from bonsai_eval.analysis.efficiency import MEASURES, efficiency_violations
from bonsai_eval.analysis.exact import p_text
from bonsai_eval.analysis.looks import Looks
from bonsai_eval.analysis.power import POWER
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
    minimum_score_percent: float | None  # None where a significance test replaces the floor.
    changed_tasks: list[str]
    confirmation: Confirmation | None
    smallest_drop_points: float | None  # None if the gate failed, or no drop in the score would fail it.
    violations: list[str]
    notes: list[str]  # Worth showing, but no reason to fail.

    @property
    def passed(self) -> bool:
        return not self.violations

    @property
    def unfinished(self) -> bool:
        """Whether confirmation trials are still due."""
        return self.confirmation is not None and self.confirmation.status == "unfinished"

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
            "confirmation": _confirmation_json(self.confirmation) if self.confirmation else None,
            "changed_tasks": self.changed_tasks,
            "smallest_detectable_drop_points": self.smallest_drop_points,
            "passed": self.passed,
            "violations": self.violations,
            "notes": self.notes,
        }


def check_gate(path: Path, baseline: Baseline, result: RunResult) -> GateResult:
    profile, info = baseline.profile_for(result.info), result.info
    changed = profile.changed_tasks(info)
    # A changed task says nothing about the agent, so the score is judged without it.
    same, kept = profile.without(changed), _without(result, changed)
    look = decisive_look(same, kept)
    confirmation = confirmation_of(profile, result)
    violations = [
        *_changes(changed),
        *(_correctness(same, kept, look) if kept.tasks else ()),
        *(_unconfirmed(profile, result, confirmation) if confirmation else ()),
        *_totals(profile, result),
    ]
    notes = list(_notes(profile, result, look, confirmation))
    drop = None if violations else smallest_drop(profile, result, look)
    if not violations:
        notes.append(_sensitivity(profile, result, drop, confirmation))
    actual = {"score_percent": result.percent, **{m.key: m.read(result) for m in MEASURES}}
    floor = score_floor(profile) if has_floor(profile, info) else None
    return GateResult(
        str(path), profile, actual, look, floor, list(changed), confirmation, drop, violations, notes
    )


def confirmation_of(profile: Profile, result: RunResult) -> Confirmation | None:
    """None if this gate confirms nothing, or has already failed on the planned trials."""
    if profile.significance is None or not result.info.can_confirm:
        return None
    if _gaps(profile, result) or profile.changed_tasks(result.info):
        return None
    if (look := decisive_look(profile, result)) and look.regressed:
        return None
    passes = {id: task.passed for id, task in result.tasks.items()}
    looks = Looks.of_run(profile.significance, result.info)
    return Confirmation.of(profile, looks, passes).after(result.confirmations)


def _without(result: RunResult, changed: dict[str, str]) -> RunResult:
    if not changed:
        return result
    info = replace(result.info, task_ids=tuple(id for id in result.tasks if id not in changed))
    return RunResult.of(info, (t for t in result.trials if t.task_id not in changed), result.duration_ms)


def _changes(changed: dict[str, str]) -> Iterator[str]:
    if changed:
        names = listed([f"{id} ({parts})" for id, parts in changed.items()])
        yield (
            f"{count(len(changed), 'task')} changed since the baseline was recorded: {names}; "
            "undo that, or record the baseline again"
        )


def _correctness(profile: Profile, result: RunResult, look: Look | None) -> Iterator[str]:
    if look and look.regressed:
        yield from significance_violations(profile, result, look)
    elif has_floor(profile, result.info):
        yield from score_violations(profile, result)
    yield from pass_hat_violations(profile, result)


def _gaps(profile: Profile, result: RunResult) -> list[str]:
    gaps = result.gaps
    if absent := [id for id in profile.tasks if id not in result.tasks]:
        gaps.append(f"the run is missing {count(len(absent), 'task')} of the baseline: {listed(absent)}")
    return gaps


def _totals(profile: Profile, result: RunResult) -> Iterator[str]:
    """Totals over part of the suite say nothing about the whole."""
    yield from _gaps(profile, result) or efficiency_violations(profile, result)


def _unconfirmed(profile: Profile, result: RunResult, confirmation: Confirmation) -> Iterator[str]:
    def record(suspect: Suspect) -> str:
        was, failures = profile.tasks[suspect.id], confirmation.repetitions + len(suspect.scored)
        return f"{suspect.id} passed 0/{failures} (was {was.passed}/{was.trials})"

    names = listed([record(suspect) for suspect in confirmation.failing])
    match confirmation.status:
        case "established":
            test = f"{p_text(confirmation.p_value)}, level {confirmation.level:.3g}"
            yield f"a drop was confirmed by further trials ({test}): {names}"
        case "exhausted":
            yield (
                f"no pass within the bound of {confirmation.bound:,} further trials: {names}; "
                "either it broke, or the baseline's pass was luck and it needs recording again"
            )
        case "unfinished":
            source = result.info.provenance.get("regraded_from")
            fix = (
                f"a regrading runs no agent, so gate {source} with --resume first"
                if source
                else "resume the run"
            )
            yield f"a suspected drop was neither confirmed nor cleared: {names}; {fix}"


def _notes(
    profile: Profile, result: RunResult, look: Look | None, confirmation: Confirmation | None
) -> Iterator[str]:
    if look and not look.regressed and not result.gaps:
        yield f"no significant drop in the overall score ({p_text(look.p_value)}, level {look.level:.3g})"
    if confirmation and (cleared := [suspect.id for suspect in confirmation.suspects if suspect.passed]):
        yield f"{count(len(cleared), 'suspect')} passed when run again: {listed(cleared)}"
    new = [task for id, task in result.tasks.items() if id not in profile.tasks]
    if profile.tasks and new:
        untested = ", and so outside the significance test" if look else ""
        names = listed([f"{task.id} passed {task.passed}/{task.trials}" for task in new])
        yield f"{count(len(new), 'task')} not in the baseline{untested}: {names}"
    if result.info.task_digests and not (profile.tasks and all(t.digest for t in profile.tasks.values())):
        yield "the baseline lacks its tasks' digests, so it cannot see a weakened task; record it again"


def _sensitivity(
    profile: Profile, result: RunResult, drop: float | None, confirmation: Confirmation | None
) -> str:
    seen = []
    if drop is not None and has_floor(profile, result.info):
        seen.append(f"{drop:.3g} points ({count(round(drop * result.info.planned / 100), 'trial')})")
    elif drop is not None:
        seen.append(f"about {drop:.3g} points across the suite, found {POWER:.0%} of the time")
    if confirmation and confirmation.watched:
        how = "always passed" if confirmation.any_steady else "ever passed"
        seen.append(
            f"a task that {how} ({confirmation.watched:,} of {len(profile.tasks):,}) no longer passing"
        )
    return f"smallest drop that this gate could have seen: {'; or '.join(seen) or 'none'}"


def _confirmation_json(confirmation: Confirmation) -> dict[str, Any]:
    return {
        "status": confirmation.status,
        "p_value": confirmation.p_value,
        "level": confirmation.level,
        "bound": confirmation.bound,
        "watched_tasks": confirmation.watched,
        "suspects": [
            {"id": suspect.id, "trials": len(suspect.scored), "passed": suspect.passed}
            for suspect in confirmation.suspects
        ],
    }

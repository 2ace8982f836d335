"""The verdict of `--baseline`.

MERGED: A gate's checks on what passed: the score floor or the significance test, and the pass^k floor.

A trial without a verdict counts as a pass here. It fails the gate on its own account, and must not
be reported as the agent's regression.

MERGED: A gate's five checks on what a run spent.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from math import isclose
from pathlib import Path
from typing import Any

from bonsai_eval.analysis.baseline import SCHEMA_VERSION, Baseline, Profile
from bonsai_eval.analysis.confirmation import Confirmation, Suspect
from bonsai_eval.analysis.early_stop import Look, passes_at_best
from bonsai_eval.analysis.reliability import mean_pass_hat
from bonsai_eval.analysis.result import RunResult
from bonsai_eval.analysis.significance import POWER, Looks, p_text, smallest_detectable_drop
from bonsai_eval.analysis.tally import Tally, percent
from bonsai_eval.core.metrics import Totals
from bonsai_eval.core.run import RunInfo
from bonsai_eval.core.text import count, dollars, listed

ON_RECORDED = " on the baseline's own tasks"


def decisive_look(profile: Profile, result: RunResult) -> Look | None:
    """The early look that stopped an unfinished run, if one did; otherwise the final one."""
    if profile.significance is None:
        return None
    looks = Looks.of_run(profile.significance, result.info)
    early = {} if result.complete else looks.early
    for rounds, level in {**early, result.info.repetitions: looks.final}.items():
        passes = passes_at_best(profile, result.trials, rounds)
        look = Look.take(profile, passes, rounds, level)
        if look.regressed:
            break
    return look


def significance_violations(profile: Profile, result: RunResult, look: Look) -> Iterator[str]:
    if look.regressed:
        passes = passes_at_best(profile, result.trials, look.rounds)
        early = look.rounds < result.info.repetitions
        when = f" after {look.rounds} of {count(result.info.repetitions, 'round')}" if early else ""
        yield (
            f"the score's drop is significant{when} ({p_text(look.p_value)}, level {look.level:.3g})"
            f"{_losses(profile, passes, look.rounds)}"
        )


def has_floor(profile: Profile, info: RunInfo) -> bool:
    """`significance` replaces the floor only where there is noise to allow for."""
    return profile.significance is None or info.repeats_exactly


def smallest_drop(profile: Profile, result: RunResult, look: Look | None) -> float | None:
    """In points: the least that falls through the floor, or that the significance test probably finds."""
    if look and not has_floor(profile, result.info):
        passes = {id: task.passed for id, task in result.tasks.items()}
        return smallest_detectable_drop(profile.pairs(passes, result.info.repetitions), look.level)
    if not score_floor(profile):
        return None
    planned = result.info.planned
    return 100 * (_meant(profile.allowed_score_drop_percent) * planned // 100 + 1) / planned


def score_floor(profile: Profile) -> float:
    return _lowered(_meant(profile.score_percent), profile)


def score_violations(profile: Profile, result: RunResult) -> Iterator[str]:
    trials = result.info.repetitions
    passes = {id: task.passed_at_best for id, task in result.tasks.items()}
    checks = [("", list(passes.values()), score_floor(profile))]
    if before := {id: profile.tasks[id].passed for id in passes if id in profile.tasks}:
        recorded_score = Fraction(100 * sum(before.values()), trials * len(before))
        own_floor = min(score_floor(profile), _lowered(recorded_score, profile))
        if len(before) < len(passes):
            checks.append((ON_RECORDED, [passes[id] for id in before], own_floor))
        if result.info.repeats_exactly:  # Every loss is real, so a gain elsewhere must not make up for it.
            checks.append(
                (" without its gains", [min(passes[id], was) for id, was in before.items()], own_floor)
            )
    for scope, counted, lowest in checks:
        score = 100 * sum(counted) / (trials * len(counted))
        if score < lowest:
            shown, least = percent(score), percent(lowest)
            if shown == least:
                shown, least = (f"{figure}%" for figure in _told_apart(score, lowest))
            yield (
                f"score{scope} {_at_best(result)}{shown} is below the floor of {least}"
                f"{_losses(profile, passes, trials)}"
            )
            return


def pass_hat_violations(profile: Profile, result: RunResult) -> Iterator[str]:
    if profile.min_pass_hat_k is None:
        return
    trials = result.info.repetitions
    k = profile.k or trials
    for scope, tasks in ("", list(result.tasks.values())), (ON_RECORDED, recorded_among_new(profile, result)):
        if not tasks:
            continue
        reliability = float(mean_pass_hat((task.passed_at_best for task in tasks), trials, k))
        if reliability < profile.min_pass_hat_k:
            shown, least = _told_apart(reliability, profile.min_pass_hat_k)
            unreliable = sorted((task for task in tasks if task.failed), key=lambda task: -task.failed)
            causes = listed([f"{task.id} passed {task.passed}/{trials}" for task in unreliable])
            yield f"pass^{k}{scope} {_at_best(result)}{shown} is below the floor of {least}: {causes}"
            return


def recorded_among_new(profile: Profile, result: RunResult) -> list[Tally]:
    """The profile's tasks, if the suite has gained others. Those could lift an average over a fault."""
    recorded = [task for id, task in result.tasks.items() if id in profile.tasks]
    return recorded if len(recorded) < len(result.tasks) else []


def _meant(number: float) -> Fraction:
    """The fraction that a float stands for: 66.66666666666667 is 200/3, and 0.1 is 1/10."""
    simple = Fraction(number).limit_denominator(10**6)
    return simple if isclose(simple, number, rel_tol=1e-15) else Fraction(number)


def _lowered(score: Fraction, profile: Profile) -> float:
    """Rounded once, as a run's score is, so that equal fractions compare equal."""
    return max(0.0, float(score - _meant(profile.allowed_score_drop_percent)))


def _at_best(result: RunResult) -> str:
    return "of at most " if result.inconclusive or result.missing else ""


def _told_apart(actual: float, floor: float) -> tuple[str, str]:
    digits = next(digits for digits in range(4, 18) if f"{actual:.{digits}g}" != f"{floor:.{digits}g}")
    return f"{actual:.{digits}g}", f"{floor:.{digits}g}"


def _losses(profile: Profile, passes: Mapping[str, int], trials: int) -> str:
    """The tasks that pass less often than they did, the worst first."""
    losses = []
    for id, passed in passes.items():
        before = profile.tasks.get(id)
        loss = (before.passed / before.trials if before else 1) - passed / trials
        if loss > 0:
            was = f" (was {before.passed}/{before.trials})" if before else " (new)" if profile.tasks else ""
            losses.append((loss, f"{id} passed {passed}/{trials}{was}"))
    losses.sort(key=lambda loss: -loss[0])
    return f": {listed([text for _, text in losses])}" if losses else ""


@dataclass(frozen=True, slots=True)
class Measure:
    key: str  # Its name in a profile, in a task's table and in the report.
    tolerance: str
    label: str
    read: Callable[[RunResult | Tally], int | None]
    limit: Callable[[int, int], int]  # The worst figure that passes, from the reference and the tolerance.
    show: Callable[[int], str] = "{:,}".format
    worse: int = 1  # The sign of a change for the worse.


def _grown(reference: int, percent: int) -> int:
    return reference + reference * percent // 100


CACHE_REUSE = Measure(
    "cache_reuse_percent",
    "allowed_cache_reuse_drop_points",
    "cache reuse",
    lambda spent: spent.totals.cache_reuse_percent,
    lambda reference, points: reference - points,
    "{}%".format,
    worse=-1,
)
MEASURES = (
    Measure(
        "total_tokens",
        "allowed_total_token_growth_percent",
        "total tokens",
        lambda spent: spent.totals.total_tokens,
        _grown,
    ),
    Measure(
        "cost_micros",
        "allowed_cost_growth_percent",
        "cost",
        lambda spent: spent.totals.cost_micros,
        _grown,
        dollars,
    ),
    Measure(
        "duration_ms",
        "allowed_duration_growth_percent",
        "duration",
        lambda spent: spent.duration_ms,
        _grown,
        "{:,} ms".format,
    ),
    CACHE_REUSE,
    Measure(
        "repair_turns",
        "allowed_repair_turn_increase",
        "repair turns",
        lambda spent: spent.repair_turns,
        lambda reference, more: reference + more,
    ),
)


def efficiency_violations(profile: Profile, result: RunResult) -> Iterator[str]:
    tasks = list(result.tasks.values())
    for measure in MEASURES:
        if getattr(profile, measure.tolerance) is None:
            continue
        violation = _violation(measure, profile, measure.read(result), tasks)
        # New tasks can only add to a sum, but they can lift a share.
        if not violation and measure is CACHE_REUSE and (recorded := recorded_among_new(profile, result)):
            reuse = Totals.of([task.totals for task in recorded]).cache_reuse_percent
            violation = _violation(measure, profile, reuse, recorded, ON_RECORDED)
        if violation:
            yield violation
        elif measure is CACHE_REUSE and (blind := _no_longer_measured(profile, tasks)):
            rule = f"{measure.tolerance} = {profile.allowed_cache_reuse_drop_points}"
            yield f"cache reuse could not be measured ({rule}): now unknown for {listed(blind)}"


def _no_longer_measured(profile: Profile, tasks: Sequence[Tally]) -> list[str]:
    """The share leaves out requests without cache data, so a cold task could lift it by reporting none."""
    recorded = {id for id, task in profile.tasks.items() if task.cache_reuse_percent is not None}
    return [task.id for task in tasks if task.id in recorded and CACHE_REUSE.read(task) is None]


def _violation(
    measure: Measure, profile: Profile, actual: int | None, tasks: Sequence[Tally], scope: str = ""
) -> str | None:
    reference, allowed = getattr(profile, measure.key), getattr(profile, measure.tolerance)
    rule = f"{measure.tolerance} = {allowed}"
    if actual is None:
        unknown = listed([task.id for task in tasks if measure.read(task) is None])
        return f"{measure.label}{scope} could not be measured ({rule}): unknown for {unknown}"
    limit = measure.limit(reference, allowed)
    if measure.worse * (actual - limit) <= 0:
        return None
    causes = _causes(measure, profile, tasks)
    return (
        f"{measure.label}{scope} {'rose' if measure.worse > 0 else 'fell'} from {measure.show(reference)} "
        f"to {measure.show(actual)}, past the limit of {measure.show(limit)} ({rule})"
        f"{': ' if causes else ''}{listed(causes)}"
    )


def _causes(measure: Measure, profile: Profile, tasks: Sequence[Tally]) -> list[str]:
    """The tasks that got worse, the worst first. One with no recorded figure is named with its own."""
    causes = []
    for task in tasks:
        now, before = measure.read(task), getattr(profile.tasks.get(task.id), measure.key, None)
        if now is None:
            continue
        if before is None:
            harm = now if measure.worse > 0 else getattr(profile, measure.key) - now
            new = " (new)" if profile.tasks and task.id not in profile.tasks else ""
            text = f"{task.id} {measure.show(now)}{new}"
        else:
            harm = measure.worse * (now - before)
            change = f"+{measure.show(harm)}" if measure.worse > 0 else f"-{harm} points"
            text = f"{task.id} {change} ({measure.show(before)} to {measure.show(now)})"
        if harm > 0:
            causes.append((harm, text))
    return [text for _, text in sorted(causes, key=lambda cause: -cause[0])]


@dataclass(frozen=True, slots=True)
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

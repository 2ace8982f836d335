"""The verdict of `--baseline`. `check_gate` checks what passed, and then what the run spent.

The checks on what passed count a trial without a verdict as a pass. Such a trial fails the gate anyway,
and must not be reported as the agent's regression.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from math import inf, isclose
from pathlib import Path
from statistics import fmean
from typing import Any

from bonsai_eval.analysis.baseline import SCHEMA_VERSION, Baseline, Profile, ScoreGate
from bonsai_eval.analysis.confirmation import Confirmation, Suspect
from bonsai_eval.analysis.early_stop import Checkpoint, passes_at_best
from bonsai_eval.analysis.reliability import mean_pass_hat
from bonsai_eval.analysis.result import RunResult
from bonsai_eval.analysis.significance import (
    POWER,
    SCORE_DIGITS,
    CheckpointLevels,
    p_text,
    smallest_detectable_drop,
)
from bonsai_eval.analysis.tally import Tally, percent, score_text
from bonsai_eval.core.metrics import Totals
from bonsai_eval.core.run import RunInfo
from bonsai_eval.core.text import count, dollars, listed
from bonsai_eval.core.trial import TrialSummary

_ON_RECORDED = " on the baseline's own tasks"
_MOST_NAMED = 10

# A task's id, what a finding says after it, and the trial that shows it.
_Named = tuple[str, str, str | None]


class Finding(str):
    """A violation or note that names tasks. Each of `mentions` is a name's offset, its task and a trial."""

    __slots__ = ("mentions",)
    mentions: list[tuple[int, str, str | None]]


def _naming(lead: str, tasks: Sequence[_Named], tail: str = "") -> Finding:
    items = [id + said for id, said, _ in tasks]
    finding = Finding(lead + listed(items, _MOST_NAMED) + tail)
    finding.mentions = [
        (len(lead + listed([*items[:place], ""], _MOST_NAMED)), id, trial)
        for place, (id, _, trial) in enumerate(tasks[:_MOST_NAMED])
    ]
    return finding


def _named(task: Tally, said: str = "", outcome: str = "failed") -> _Named:
    """Names a task with its first trial of this outcome, or else its first of all."""
    trial = min(task.finished, key=lambda trial: trial.outcome != outcome, default=None)
    return task.id, said, trial.id if trial else None


@dataclass(frozen=True, slots=True)
class ScoreCheck:
    """The result of one `ScoreGate`, as report.json holds it. Both figures are from 0 to 1."""

    figure: str
    tag: str | None
    tasks: int
    reference: float | None = None
    actual: float | None = None  # None if it could not be measured.
    p_value: float | None = None  # None where a floor applies.
    level: float | None = None
    passed: bool = False


@dataclass(frozen=True, slots=True)
class GateResult:
    source: str
    profile: Profile
    actual: dict[str, float | None]
    checkpoint: Checkpoint | None
    minimum_score_percent: float | None  # None where a significance test replaces the floor.
    changed_tasks: list[str]
    confirmation: Confirmation | None
    smallest_drop_points: float | None  # None if the gate failed, or no drop in the score would fail it.
    violations: list[str]
    notes: list[str]  # Worth showing, but no reason to fail.
    score_checks: Sequence[ScoreCheck] = ()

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
            "significance": asdict(self.checkpoint) if self.checkpoint else None,
            "confirmation": _confirmation_json(self.confirmation) if self.confirmation else None,
            "score_checks": list(map(asdict, self.score_checks)),
            "changed_tasks": self.changed_tasks,
            "smallest_detectable_drop_points": self.smallest_drop_points,
            "passed": self.passed,
            "violations": self.violations,
            "notes": self.notes,
            "mentions": [
                {"finding": place, "offset": offset, "task_id": task, "trial_id": trial}
                for place, finding in enumerate((*self.violations, *self.notes))
                if isinstance(finding, Finding)
                for offset, task, trial in finding.mentions
            ],
        }


def check_gate(path: Path, baseline: Baseline, result: RunResult) -> GateResult:
    profile, info = baseline.profile_for(result.info), result.info
    changed = profile.changed_tasks(info)
    # A changed task says nothing about the agent, so the score is judged without it.
    same, kept = profile.without(changed), _without(result, changed)
    checkpoint = _decisive_checkpoint(same, kept)
    confirmation = confirmation_of(profile, result)
    checks = list(_score_checks(same, kept)) if same.tasks and not _gaps(profile, result) else []
    violations = [
        *_changed_task_violations(changed, result),
        *(_correctness_violations(same, kept, checkpoint) if kept.tasks else ()),
        *(_confirmation_violations(profile, result, confirmation) if confirmation else ()),
        *(finding for check, finding in checks if not check.passed),
        # Totals over part of the suite cannot be compared with the baseline's.
        *(_gaps(profile, result) or _efficiency_violations(profile, result)),
    ]
    notes = list(_notes(profile, result, checkpoint, confirmation))
    notes += (finding for check, finding in checks if check.passed)
    drop = None if violations else _smallest_drop(profile, result, checkpoint)
    if not violations:
        notes.append(_sensitivity_note(profile, result, drop, confirmation))
    actual = {"score_percent": result.percent, **{m.key: m.read(result) for m in MEASURES}}
    floor = _score_floor(profile) if _has_floor(profile, info) else None
    findings = violations, notes, [check for check, _ in checks]
    return GateResult(
        str(path), profile, actual, checkpoint, floor, list(changed), confirmation, drop, *findings
    )


def confirmation_of(profile: Profile, result: RunResult) -> Confirmation | None:
    """The state of the gate's suspects. None if it runs no extra trials, or has failed without them."""
    if profile.pass_level is None or not result.info.can_confirm:
        return None
    if _gaps(profile, result) or profile.changed_tasks(result.info):
        return None
    if (checkpoint := _decisive_checkpoint(profile, result)) and checkpoint.regressed:
        return None
    passes = {id: task.passed for id, task in result.tasks.items()}
    levels = CheckpointLevels.of_run(profile.pass_level, result.info)
    return Confirmation.of(profile, levels, passes).after(result.confirmations)


def _without(result: RunResult, changed: dict[str, str]) -> RunResult:
    if not changed:
        return result
    info = replace(result.info, task_ids=tuple(id for id in result.tasks if id not in changed))
    return RunResult.of(info, (t for t in result.trials if t.task_id not in changed), result.duration_ms)


def _changed_task_violations(changed: dict[str, str], result: RunResult) -> Iterator[str]:
    if changed:
        yield _naming(
            f"{count(len(changed), 'task')} changed since the baseline was recorded: ",
            [_named(result.tasks[id], f" ({parts})") for id, parts in changed.items()],
            "; undo that, or record the baseline again",
        )


def _correctness_violations(
    profile: Profile, result: RunResult, checkpoint: Checkpoint | None
) -> Iterator[str]:
    if checkpoint and checkpoint.regressed:
        yield _significance_violation(profile, result, checkpoint)
    elif _has_floor(profile, result.info):
        yield from _score_violations(profile, result)
    yield from _pass_hat_violations(profile, result)


def _gaps(profile: Profile, result: RunResult) -> list[str]:
    gaps = result.gaps
    if unscored := [_named(task, "", "inconclusive") for task in result.tasks.values() if task.inconclusive]:
        gaps[-1] = _naming(gaps[-1].removesuffix(listed([id for id, _, _ in unscored])), unscored)
    if absent := [id for id in profile.tasks if id not in result.tasks]:
        gaps.append(f"the run is missing {count(len(absent), 'task')} of the baseline: {listed(absent)}")
    return gaps


def _confirmation_violations(
    profile: Profile, result: RunResult, confirmation: Confirmation
) -> Iterator[str]:
    def record(suspect: Suspect) -> _Named:
        was, failures = profile.tasks[suspect.id], confirmation.repetitions + len(suspect.scored)
        return _named(result.tasks[suspect.id], f" passed 0/{failures} (was {was.passed}/{was.trials})")

    names = [record(suspect) for suspect in confirmation.failing]
    match confirmation.status:
        case "established":
            yield _naming(f"a drop was confirmed by further trials ({_p_and_level(confirmation)}): ", names)
        case "exhausted":
            yield _naming(
                f"no pass within the bound of {confirmation.bound:,} further trials: ",
                names,
                "; either it broke, or the baseline's pass was luck and it needs recording again",
            )
        case "unfinished":
            source = result.info.provenance.get("regraded_from")
            fix = (
                f"a regrading runs no agent, so gate {source} with --resume first"
                if source
                else "resume the run"
            )
            yield _naming("a suspected drop was neither confirmed nor cleared: ", names, f"; {fix}")


def _notes(
    profile: Profile, result: RunResult, checkpoint: Checkpoint | None, confirmation: Confirmation | None
) -> Iterator[str]:
    if checkpoint and not (checkpoint.regressed or result.gaps or _has_floor(profile, result.info)):
        yield f"no significant drop in the overall score ({_p_and_level(checkpoint)})"
    if confirmation and (cleared := [suspect.id for suspect in confirmation.suspects if suspect.passed]):
        names = [_named(result.tasks[id]) for id in cleared]
        yield _naming(f"{count(len(cleared), 'suspect')} passed when run again: ", names)
    new = [task for id, task in result.tasks.items() if id not in profile.tasks]
    if profile.tasks and new:
        untested = ", and so outside the significance test" if checkpoint else ""
        names = [_named(task, f" passed {task.passed}/{task.trials}") for task in new]
        yield _naming(f"{count(len(new), 'task')} not in the baseline{untested}: ", names)
    if result.info.task_digests and not (profile.tasks and all(t.digest for t in profile.tasks.values())):
        yield "the baseline lacks its tasks' digests, so it cannot see a weakened task; record it again"


def _sensitivity_note(
    profile: Profile, result: RunResult, drop: float | None, confirmation: Confirmation | None
) -> str:
    seen = []
    if drop is not None and _has_floor(profile, result.info):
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


# Checks on what passed: the significance test or the score floor, and the pass^k floor.


def _decisive_checkpoint(profile: Profile, result: RunResult) -> Checkpoint | None:
    """The checkpoint that stopped an unfinished run early, if one did; otherwise the final one."""
    if profile.pass_level is None:
        return None
    levels = CheckpointLevels.of_run(profile.pass_level, result.info)
    early = {} if result.complete else levels.early
    for rounds, level in {**early, result.info.repetitions: levels.final}.items():
        passes = passes_at_best(profile, result.trials, rounds)
        checkpoint = Checkpoint.take(profile, passes, rounds, level)
        if checkpoint.regressed:
            break
    return checkpoint


def _significance_violation(profile: Profile, result: RunResult, checkpoint: Checkpoint) -> str:
    passes = passes_at_best(profile, result.trials, checkpoint.rounds)
    early = checkpoint.rounds < result.info.repetitions
    when = f" after {checkpoint.rounds} of {count(result.info.repetitions, 'round')}" if early else ""
    finding = f"the score's drop is significant{when} ({_p_and_level(checkpoint)})"
    return _with_losses(finding, profile, result, passes, checkpoint.rounds)


def _p_and_level(test: Checkpoint | Confirmation) -> str:
    return f"{p_text(test.p_value)}, level {test.level:.3g}"


def _has_floor(profile: Profile, info: RunInfo) -> bool:
    """Whether the score floor applies. `significance` replaces it, unless the run is deterministic."""
    return profile.significance is None or info.repeats_exactly


def _smallest_drop(profile: Profile, result: RunResult, checkpoint: Checkpoint | None) -> float | None:
    """The smallest drop, in points, that breaks the floor or that the significance test probably finds."""
    if checkpoint and not _has_floor(profile, result.info):
        passes = {id: task.passed for id, task in result.tasks.items()}
        return smallest_detectable_drop(profile.pairs(passes, result.info.repetitions), checkpoint.level)
    if not _score_floor(profile):
        return None
    planned = result.info.planned
    return 100 * (_as_fraction(profile.allowed_score_drop_percent) * planned // 100 + 1) / planned


def _score_floor(profile: Profile) -> float:
    return _lowered(_as_fraction(profile.score_percent), profile)


def _score_violations(profile: Profile, result: RunResult) -> Iterator[str]:
    trials = result.info.repetitions
    passes = {id: task.passed_at_best for id, task in result.tasks.items()}
    checks = [("", list(passes.values()), _score_floor(profile))]
    if before := {id: profile.tasks[id].passed for id in passes if id in profile.tasks}:
        recorded_score = Fraction(100 * sum(before.values()), trials * len(before))
        own_floor = min(_score_floor(profile), _lowered(recorded_score, profile))
        if len(before) < len(passes):
            checks.append((_ON_RECORDED, [passes[id] for id in before], own_floor))
        if result.info.repeats_exactly:  # No loss is noise, so a gain elsewhere must not offset it.
            checks.append(
                (" without its gains", [min(passes[id], was) for id, was in before.items()], own_floor)
            )
    for scope, counted, lowest in checks:
        score = 100 * sum(counted) / (trials * len(counted))
        if score < lowest:
            shown, least = percent(score), percent(lowest)
            if shown == least:
                shown, least = (f"{figure}%" for figure in _distinct_texts(score, lowest))
            finding = f"score{scope} {_at_best(result)}{shown} is below the floor of {least}"
            yield _with_losses(finding, profile, result, passes, trials)
            return


def _pass_hat_violations(profile: Profile, result: RunResult) -> Iterator[str]:
    if profile.min_pass_hat_k is None:
        return
    trials = result.info.repetitions
    k = profile.k or trials
    for scope, tasks in (
        ("", list(result.tasks.values())),
        (_ON_RECORDED, _recorded_among_new(profile, result)),
    ):
        if not tasks:
            continue
        reliability = float(mean_pass_hat((task.passed_at_best for task in tasks), trials, k))
        if reliability < profile.min_pass_hat_k:
            shown, least = _distinct_texts(reliability, profile.min_pass_hat_k)
            unreliable = sorted((task for task in tasks if task.failed), key=lambda task: -task.failed)
            yield _naming(
                f"pass^{k}{scope} {_at_best(result)}{shown} is below the floor of {least}: ",
                [_named(task, f" passed {task.passed}/{trials}") for task in unreliable],
            )
            return


def _recorded_among_new(profile: Profile, result: RunResult) -> list[Tally]:
    """The baseline's tasks, if the suite has new ones too. New tasks could hide a drop in an average."""
    recorded = [task for id, task in result.tasks.items() if id in profile.tasks]
    return recorded if len(recorded) < len(result.tasks) else []


def _as_fraction(number: float) -> Fraction:
    """The fraction that a float stands for: 66.66666666666667 is 200/3, and 0.1 is 1/10."""
    simple = Fraction(number).limit_denominator(10**6)
    return simple if isclose(simple, number, rel_tol=1e-15) else Fraction(number)


def _lowered(score: Fraction, profile: Profile) -> float:
    """The score less the allowed drop. It is rounded once, like a run's, so equal scores compare equal."""
    return max(0.0, float(score - _as_fraction(profile.allowed_score_drop_percent)))


def _at_best(result: RunResult) -> str:
    return "of at most " if result.inconclusive or result.missing else ""


def _distinct_texts(actual: float, floor: float) -> tuple[str, str]:
    digits = next(digits for digits in range(4, 18) if f"{actual:.{digits}g}" != f"{floor:.{digits}g}")
    return f"{actual:.{digits}g}", f"{floor:.{digits}g}"


def _with_losses(
    finding: str, profile: Profile, result: RunResult, passes: Mapping[str, int], trials: int
) -> str:
    """Adds the tasks that pass less often than they did, the worst first."""
    losses = []
    for id, passed in passes.items():
        before = profile.tasks.get(id)
        loss = (before.passed / before.trials if before else 1) - passed / trials
        if loss > 0:
            was = f" (was {before.passed}/{before.trials})" if before else " (new)" if profile.tasks else ""
            losses.append((loss, _named(result.tasks[id], f" passed {passed}/{trials}{was}")))
    losses.sort(key=lambda loss: -loss[0])
    return _naming(f"{finding}: ", [task for _, task in losses]) if losses else finding


# Checks on the mean score and on tags. They leave out new tasks, which could hide a drop.


def _score_checks(profile: Profile, result: RunResult) -> Iterator[tuple[ScoreCheck, str]]:
    """Each check on a whole run, with its violation or note.

    A tag's tasks are those that have it or had it, so that taking it off a task cannot hide a drop.
    """
    recorded = [task for id, task in result.tasks.items() if id in profile.tasks]
    for gate in profile.score_gates:
        tasks = [t for t in recorded if not gate.tag or gate.tag in (*t.tags, *profile.tasks[t.id].tags)]
        if gate.tag and not any(gate.tag in task.tags for task in tasks):
            cause = "none of the baseline's tasks has that tag any more"
        elif gate.figure == "mean_score" and (unknown := [t.id for t in tasks if None in t.scores]):
            cause = f"a grade has no score in {listed(unknown)}"
        else:
            yield _score_check(gate, profile, tasks, result.info.repeats_exactly)
            continue
        yield ScoreCheck(*gate, len(tasks)), f"{gate} could not be measured: {cause}"


def _score_check(
    gate: ScoreGate, profile: Profile, tasks: Sequence[Tally], exact: bool
) -> tuple[ScoreCheck, str]:
    is_rate = gate.figure == "pass_rate"
    pairs = [(gate.recorded(profile.tasks[task.id]), _trial_figures(task, is_rate)) for task in tasks]
    means = [(fmean(before), fmean(after)) for before, after in pairs]
    was, now = (fmean(side) for side in zip(*means, strict=True))
    # No loss in a run that repeats exactly is noise, so a gain elsewhere must not offset it.
    drop = was - (fmean(map(min, means)) if exact else now)
    key = "allowed_score_drop_percent" if is_rate else "allowed_mean_score_drop"
    allowed = getattr(profile, key)
    fell = round(drop - (allowed / 100 if is_rate else allowed), SCORE_DIGITS) > 0
    p, level, rule = None, None, f"{key} = {allowed:g}"
    if profile.significance is not None and not exact:
        p, level = gate.p_of_drop(pairs), profile.score_gate_level
        fell, rule = fell and p <= level, f"{p_text(p)}, level {level:.3g}; {rule}"
    check = ScoreCheck(*gate, len(tasks), was, now, p, level, not fell)
    change = _from_to(was, now, is_rate)
    if not fell:
        return check, f"{gate} went {change} ({rule})"
    if round(was - now - drop, SCORE_DIGITS):
        change = f"{_from_to(was, was - drop, is_rate)} without its gains"
    losses = sorted(zip(tasks, means, strict=True), key=lambda each: each[1][1] - each[1][0])
    names = [_named(task, f" {_from_to(a, b, is_rate)}") for task, (a, b) in losses if b < a]
    return check, _naming(f"{gate} fell {change} ({rule}): ", names)


def _trial_figures(task: Tally, is_rate: bool) -> list[float]:
    if is_rate:
        return [float(trial.outcome == "passed") for trial in task.finished]
    return [round(score, SCORE_DIGITS) for score in task.scores if score is not None]


def _from_to(was: float, now: float, is_rate: bool) -> str:
    if is_rate:
        return f"from {percent(100 * was)} to {percent(100 * now)}"
    if score_text(was) == score_text(now) and round(was - now, SCORE_DIGITS):
        return f"from {was:.9g} to {now:.9g}"
    return f"from {score_text(was)} to {score_text(now)}"


# Checks on what the run spent.


@dataclass(frozen=True, slots=True)
class Measure:
    """A figure that a baseline's profile can limit, such as tokens or cost."""

    key: str  # Its name in a profile, in a task's table and in the report.
    tolerance: str  # The profile's key that sets the limit.
    label: str
    read: Callable[[RunResult | Tally | TrialSummary], int | None]
    limit: Callable[[int, int], int]  # The worst figure that passes, from the reference and the tolerance.
    show: Callable[[int], str] = "{:,}".format
    worse: int = 1  # The sign of a change for the worse.


def _grown(reference: int, percent: int) -> int:
    return reference + reference * percent // 100


_CACHE_REUSE = Measure(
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
    _CACHE_REUSE,
    Measure(
        "repair_turns",
        "allowed_repair_turn_increase",
        "repair turns",
        lambda spent: spent.repair_turns,
        lambda reference, more: reference + more,
    ),
)


def _efficiency_violations(profile: Profile, result: RunResult) -> Iterator[str]:
    tasks = list(result.tasks.values())
    for measure in MEASURES:
        if getattr(profile, measure.tolerance) is None:
            continue
        violation = _violation(measure, profile, measure.read(result), tasks)
        # New tasks could hide a drop in cache reuse, so check the baseline's tasks alone too.
        if not violation and measure is _CACHE_REUSE and (recorded := _recorded_among_new(profile, result)):
            reuse = Totals.of([task.totals for task in recorded]).cache_reuse_percent
            violation = _violation(measure, profile, reuse, recorded, _ON_RECORDED)
        if violation:
            yield violation
        elif measure is _CACHE_REUSE and (blind := _no_longer_measured(profile, tasks)):
            rule = f"{measure.tolerance} = {profile.allowed_cache_reuse_drop_points}"
            yield _naming(f"cache reuse could not be measured ({rule}): now unknown for ", blind)


def _no_longer_measured(profile: Profile, tasks: Sequence[Tally]) -> list[_Named]:
    """Tasks that stopped reporting cache data. Cache reuse leaves them out, which could hide a drop."""
    recorded = {id for id, task in profile.tasks.items() if task.cache_reuse_percent is not None}
    return [_named(task) for task in tasks if task.id in recorded and _CACHE_REUSE.read(task) is None]


def _violation(
    measure: Measure, profile: Profile, actual: int | None, tasks: Sequence[Tally], scope: str = ""
) -> str | None:
    reference, allowed = getattr(profile, measure.key), getattr(profile, measure.tolerance)
    rule = f"{measure.tolerance} = {allowed}"
    if actual is None:
        unknown = [(task.id, "", _worst_trial(measure, task)) for task in tasks if measure.read(task) is None]
        return _naming(f"{measure.label}{scope} could not be measured ({rule}): unknown for ", unknown)
    limit = measure.limit(reference, allowed)
    if measure.worse * (actual - limit) <= 0:
        return None
    causes = _causes(measure, profile, tasks)
    return _naming(
        f"{measure.label}{scope} {'rose' if measure.worse > 0 else 'fell'} from {measure.show(reference)} "
        f"to {measure.show(actual)}, past the limit of {measure.show(limit)} ({rule})"
        f"{': ' if causes else ''}",
        causes,
    )


def _worst_trial(measure: Measure, task: Tally) -> str | None:
    """The task's trial with the worst figure. Unknown is the worst of all."""

    def harm(trial: TrialSummary) -> float:
        figure = measure.read(trial)
        return inf if figure is None else measure.worse * figure

    return max(task.finished, key=harm).id if task.finished else None


def _causes(measure: Measure, profile: Profile, tasks: Sequence[Tally]) -> list[_Named]:
    """The tasks that got worse, the worst first. One with no recorded figure is named with its own."""
    causes = []
    for task in tasks:
        now, before = measure.read(task), getattr(profile.tasks.get(task.id), measure.key, None)
        if now is None:
            continue
        if before is None:
            harm = now if measure.worse > 0 else getattr(profile, measure.key) - now
            new = " (new)" if profile.tasks and task.id not in profile.tasks else ""
            text = f" {measure.show(now)}{new}"
        else:
            harm = measure.worse * (now - before)
            change = f"+{measure.show(harm)}" if measure.worse > 0 else f"-{harm} points"
            text = f" {change} ({measure.show(before)} to {measure.show(now)})"
        if harm > 0:
            causes.append((harm, (task.id, text, _worst_trial(measure, task))))
    return [task for _, task in sorted(causes, key=lambda cause: -cause[0])]

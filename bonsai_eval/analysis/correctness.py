"""A gate's checks on what passed: the score floor or the significance test, and the pass^k floor.

A trial without a verdict counts as a pass here. It fails the gate on its own account, and must not
be reported as the agent's regression.
"""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from math import isclose

from bonsai_eval.analysis.baseline import Profile
from bonsai_eval.analysis.exact import p_text
from bonsai_eval.analysis.looks import Looks
from bonsai_eval.analysis.percent import percent
from bonsai_eval.analysis.power import smallest_detectable_drop
from bonsai_eval.analysis.reliability import mean_pass_hat
from bonsai_eval.analysis.result import RunResult
from bonsai_eval.analysis.sequential import Look, passes_at_best
from bonsai_eval.analysis.tally import Tally
from bonsai_eval.core.run import RunInfo
from bonsai_eval.core.text import count, listed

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

"""Comparing two runs task by task, and finding where a failed trial diverged from a passed one."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from math import fsum
from typing import Any, Literal, NamedTuple, TypeVar, cast

from bonsai_eval.analysis.causes import causes_not_in
from bonsai_eval.analysis.reliability import Scores
from bonsai_eval.analysis.result import RunResult
from bonsai_eval.analysis.significance import (
    Correction,
    Pair,
    ScoreTest,
    least_gain,
    most_gain,
    p_of_drop,
    sign_test,
    smallest_detectable_drop,
)
from bonsai_eval.analysis.tally import Tally, by_tag
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.events import Event
from bonsai_eval.core.messages import Message, ToolCall
from bonsai_eval.core.metrics import total
from bonsai_eval.core.run import Identity, changed_parts
from bonsai_eval.core.steps import shell_line, steps
from bonsai_eval.core.text import Json, well_formed
from bonsai_eval.core.trial import TrialSummary

Part = Literal["prompt", "action", "result"]
Figure = Callable[[TrialSummary], int | None]
Events = Callable[[str], Sequence[Event]]  # A trial's events, by its id.
Kind = Literal["broken", "fixed", "flaky", "unscored"]
Verdict = Literal["worse", "better", "within-noise", "inconclusive"]

_EXCERPT_CHARS = 160
_MOST_TASKS_LISTED = 5

_FIGURES: dict[str, Figure] = {
    "total_tokens": lambda trial: trial.totals.total_tokens,
    "cost_micros": lambda trial: trial.totals.cost_micros,
    "logical_turns": lambda trial: trial.logical_turns,
}


@dataclass(frozen=True, slots=True)
class Counts:
    passed: int
    trials: int
    inconclusive: int
    missing: int

    @classmethod
    def of(cls, task: Tally) -> "Counts":
        return cls(task.passed, task.trials, task.inconclusive, task.missing)

    @property
    def scored(self) -> int:
        return self.trials - self.inconclusive - self.missing


@dataclass(frozen=True, slots=True)
class Side:
    """One of the two runs."""

    run_id: str
    identity: Identity
    repetitions: int
    score: Counts  # Of the whole run.


@dataclass(frozen=True, slots=True)
class Divergence:
    """The first place where two trials differ."""

    step: int  # The model's turns count from 1; the opening prompt is step 0.
    part: Part
    a: str | None  # None: that trial had ended.
    b: str | None


@dataclass(frozen=True, slots=True)
class TrialPair:
    """A trial that passed in A, beside one that failed in B."""

    trial_a: str
    trial_b: str
    reasons: tuple[str, ...]
    divergence: Divergence | None  # None: they took the same steps.


@dataclass(frozen=True, slots=True)
class TaskChange:
    id: str
    a: Counts
    b: Counts
    parting: TrialPair | None  # For a task that passes less often than it did.


@dataclass(frozen=True, slots=True)
class ChangedTask(TaskChange):
    """A task that was edited between the runs, so its results say nothing about the agent."""

    what: str  # The parts that were edited.


@dataclass(frozen=True, slots=True)
class ScoreChange:
    """Over the tasks that are the same in both runs. As in a report, `percent` counts only passes."""

    tasks: int
    a_percent: float
    a_percent_at_best: float
    b_percent: float
    b_percent_at_best: float
    change_points: float | None  # None if some trials have no verdict.
    change_points_bounds: list[float]  # The least and the most, whatever those verdicts would be.
    interval_points: list[float]  # It leaves out zero exactly when the verdict is worse or better.
    p_value: float
    verdict: Verdict
    smallest_detectable_drop_points: float | None


@dataclass(frozen=True, slots=True)
class MeanScoreChange:
    """Over the tasks that are the same in both runs. If a score is unknown, so is the change."""

    tasks: int
    a: float | None
    b: float | None
    change: float | None = None
    interval: list[float] | None = None  # It leaves out zero exactly when the verdict is worse or better.
    p_value: float | None = None
    verdict: Verdict = "inconclusive"


@dataclass(frozen=True, slots=True)
class TaskMeans:
    """One task's mean per trial, in each run."""

    id: str
    a: float
    b: float


@dataclass(frozen=True, slots=True)
class PairedChange:
    """How a figure such as cost changed. `a` and `b` are means per trial, with tasks weighted equally."""

    a: float
    b: float
    change: float
    change_percent: float | None
    rose: int
    fell: int
    p_value: float  # A two-sided sign test over the tasks.
    largest: list[TaskMeans]


@dataclass(frozen=True, slots=True)
class Comparison:
    a: Side
    b: Side
    score: ScoreChange
    mean_score: MeanScoreChange
    by_tag: dict[str, MeanScoreChange]  # By the tags of B. They share the chance of a false verdict.
    has_partial_credit: bool  # Whether the scores say something that the outcomes do not.
    broken: list[TaskChange]
    fixed: list[TaskChange]
    flaky: list[TaskChange]
    unscored: list[TaskChange]
    changed: list[ChangedTask]
    all_changed: bool  # Every shared task was edited, so the figures cover those and give no verdict.
    only_in_a: list[str]
    only_in_b: list[str]
    changes: dict[str, PairedChange | None]
    new_causes: list[Json]  # Those of B that A does not have, as report.json lists them.
    gone_causes: list[Json]  # The reverse.

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


_Change = TypeVar("_Change", ScoreChange, MeanScoreChange)


class Matched(NamedTuple):
    """What is compared of two runs, and how strictly."""

    a: RunResult
    b: RunResult
    correction: Correction
    unfinished: bool = False

    @classmethod
    def of(cls, a: RunResult, b: RunResult, comparisons: int = 1) -> "Matched":
        """Two variants are cut to the whole rounds that both ran. Other runs are taken as they are."""
        if not (a.info.variant and b.info.variant) or a.planned_repetitions != b.planned_repetitions:
            return cls(a, b, Correction(comparisons))
        due = min(a.info.repetitions, b.info.repetitions)
        rounds = min(a.whole_rounds, b.whole_rounds) or due
        # An unfinished experiment can be resumed and judged again, so it too takes several looks.
        sequential = rounds < due or any(run.info.options.get("until_decided") for run in (a, b))
        correction = Correction(comparisons, a.planned_repetitions if sequential else 1)
        return cls(a.first(rounds), b.first(rounds), correction, rounds < due)


def compare_runs(
    a: RunResult, b: RunResult, events_a: Events, events_b: Events, comparisons: int = 1
) -> Comparison:
    """`comparisons` is how many share the chance of a false verdict."""
    new, gone = _causes_only_in(b, a), _causes_only_in(a, b)
    a, b, correction, unfinished = Matched.of(a, b, comparisons)
    shared = [(a.tasks[id], task) for id, task in b.tasks.items() if id in a.tasks]
    if not shared:
        raise BonsaiError(
            f"runs {a.info.run_id} (suite `{a.info.identity.suite}`) and {b.info.run_id} "
            f"(suite `{b.info.identity.suite}`) have no task in common; compare two runs of one suite"
        )
    kinds: dict[Kind, list[TaskChange]] = {"broken": [], "fixed": [], "flaky": [], "unscored": []}
    changed = list(_changed(shared, a.info.task_digests, b.info.task_digests, events_a, events_b))
    changed_ids = {task.id for task in changed}
    same = [(before, after) for before, after in shared if after.id not in changed_ids]
    for before, after in same:
        if kind := _kind(before, after):
            parting = _trial_pair(before, after, events_a, events_b)
            kinds[kind].append(TaskChange(after.id, Counts.of(before), Counts.of(after), parting))

    def hedged(change: _Change) -> _Change:
        is_open = not same or (unfinished and change.verdict == "within-noise")
        return replace(change, verdict="inconclusive") if is_open else change

    tagged = by_tag(after for _, after in same or shared)
    among_tags = correction._replace(comparisons=correction.comparisons * len(tagged))
    return Comparison(
        a=_side(a),
        b=_side(b),
        score=hedged(_score_change(same or shared, correction)),
        mean_score=hedged(_mean_score_change(same or shared, correction)),
        by_tag={
            tag: hedged(_mean_score_change([(a.tasks[task.id], task) for task in tasks], among_tags))
            for tag, tasks in tagged.items()
        },
        has_partial_credit=a.has_partial_credit or b.has_partial_credit,
        broken=kinds["broken"],
        fixed=kinds["fixed"],
        flaky=kinds["flaky"],
        unscored=kinds["unscored"],
        changed=changed,
        all_changed=not same,
        only_in_a=[id for id in a.tasks if id not in b.tasks],
        only_in_b=[id for id in b.tasks if id not in a.tasks],
        changes={name: _paired_change(same or shared, figure) for name, figure in _FIGURES.items()},
        new_causes=new,
        gone_causes=gone,
    )


def _causes_only_in(run: RunResult, other: RunResult) -> list[Json]:
    """A cause counts only if the other run ran one of its tasks, and so could have had it."""
    finished = {trial.task_id for trial in other.trials}
    comparable = {trial.id for trial in run.trials if trial.task_id in finished}
    causes = causes_not_in(run.causes, other.causes)
    return [cause.to_json() for cause in causes if not comparable.isdisjoint(cause.trials)]


def _changed(
    shared: Sequence[tuple[Tally, Tally]], was: dict[str, str], now: dict[str, str], *events: Events
) -> Iterator[ChangedTask]:
    for a, b in shared:
        if a.id in was and a.id in now and was[a.id] != now[a.id]:
            what = changed_parts(was[a.id], now[a.id])
            yield ChangedTask(a.id, Counts.of(a), Counts.of(b), _trial_pair(a, b, *events), what)


def _side(run: RunResult) -> Side:
    score = Counts(run.passed, run.info.planned, run.inconclusive, run.missing)
    return Side(run.info.run_id, run.info.identity, run.info.repetitions, score)


def _kind(a: Tally, b: Tally) -> Kind | None:
    """Classify a task. Broken: mostly passed, now never passes. Fixed: mostly failed, now never fails."""
    if not a.scored or not b.scored:
        return "unscored"
    if not b.passed and a.passed > a.failed:
        return "broken"
    if not b.failed and a.failed > a.passed:
        return "fixed"
    return "flaky" if a.flaky or b.flaky else None


def telling_pair(a: Tally, b: Tally) -> list[TrialSummary]:
    """A trial of each, which show how the results differ if they do, and have one seed if they can."""
    fell = a.passed * b.scored >= b.passed * a.scored
    wanted = ("passed", "failed") if fell else ("failed", "passed")
    left, right = (
        {t.repetition: t for t in [t for t in task.finished if t.outcome == outcome] or task.finished}
        for task, outcome in zip((a, b), wanted, strict=True)
    )
    shared = left.keys() & right.keys()
    return [trials[min(shared or trials)] for trials in (left, right)]


def _trial_pair(a: Tally, b: Tally, events_a: Events, events_b: Events) -> TrialPair | None:
    if b.passed * a.scored >= a.passed * b.scored:
        return None
    good, bad = telling_pair(a, b)
    return TrialPair(good.id, bad.id, bad.reasons, first_divergence(events_a(good.id), events_b(bad.id)))


def extremes(shared: Sequence[tuple[Tally, Tally]]) -> tuple[list[Pair], list[Pair]]:
    """The tasks with every trial that has no verdict going against B, and with every one going its way."""
    return (
        [Pair(a.passed_at_best, a.trials, b.passed, b.trials) for a, b in shared],
        [Pair(a.passed, a.trials, b.passed_at_best, b.trials) for a, b in shared],
    )


def _score_change(shared: Sequence[tuple[Tally, Tally]], correction: Correction) -> ScoreChange:
    """B is better or worse only if that holds for any outcome of the trials that have no verdict."""
    before, before_at_best = _percents([a for a, _ in shared])
    after, after_at_best = _percents([b for _, b in shared])
    least, most = after - before_at_best, after_at_best - before
    (b_at_worst, b_at_best), level = extremes(shared), correction.level
    p_worse, p_better = p_of_drop(b_at_best), p_of_drop(map(Pair.swapped, b_at_worst))
    verdict: Verdict = "within-noise"
    if min(p_worse, p_better) <= level:
        verdict = "worse" if p_worse < p_better else "better"
    elif b_at_best != b_at_worst:
        verdict = "inconclusive"
    return ScoreChange(
        tasks=len(shared),
        a_percent=before,
        a_percent_at_best=before_at_best,
        b_percent=after,
        b_percent_at_best=after_at_best,
        change_points=least if least == most else None,
        change_points_bounds=[least, most],
        interval_points=[least_gain(b_at_worst, level), most_gain(b_at_best, level)],
        p_value=correction.p_value(min(p_worse, p_better)),
        verdict=verdict,
        smallest_detectable_drop_points=smallest_detectable_drop(
            (Pair(a.passed, a.trials, b.passed, b.trials) for a, b in shared), level
        ),
    )


def _mean_score_change(shared: Sequence[tuple[Tally, Tally]], correction: Correction) -> MeanScoreChange:
    before, after = (Scores.of(side).mean_score for side in zip(*shared, strict=True))
    if before is None or after is None:
        return MeanScoreChange(len(shared), before, after)
    test = ScoreTest.of(cast("tuple[list[float], list[float]]", (a.scores, b.scores)) for a, b in shared)
    p, level = min(test.p_of_drop, test.swapped().p_of_drop), correction.level
    verdict: Verdict = "within-noise" if p > level else "worse" if test.gain < 0 else "better"
    interval = [-test.swapped().most_gain(level), test.most_gain(level)]
    change = test.gain / test.weight
    return MeanScoreChange(len(shared), before, after, change, interval, correction.p_value(p), verdict)


def _percents(tasks: Sequence[Tally]) -> tuple[float, float]:
    """The score at worst and at best."""
    trials = sum(task.trials for task in tasks)
    passed, at_best = sum(task.passed for task in tasks), sum(task.passed_at_best for task in tasks)
    return 100 * passed / trials, 100 * at_best / trials


def _paired_change(tasks: Sequence[tuple[Tally, Tally]], figure: Figure) -> PairedChange | None:
    """Counts only trials with a verdict, or an outage would look cheap. None if any figure is unknown."""
    means = []
    for a, b in tasks:
        if a.scored and b.scored:
            before, after = task_mean(a, figure), task_mean(b, figure)
            if before is None or after is None:
                return None
            means.append(TaskMeans(a.id, before, after))
    if not means:
        return None
    before, after = fsum(task.a for task in means) / len(means), fsum(task.b for task in means) / len(means)
    moved = sorted((task for task in means if task.a != task.b), key=lambda task: -abs(task.b - task.a))
    rose = sum(task.b > task.a for task in moved)
    return PairedChange(
        a=before,
        b=after,
        change=after - before,
        change_percent=100 * (after - before) / before if before else None,
        rose=rose,
        fell=len(moved) - rose,
        p_value=sign_test(rose, len(moved) - rose),
        largest=moved[:_MOST_TASKS_LISTED],
    )


def task_mean(task: Tally, figure: Figure) -> float | None:
    spent = total(figure(trial) for trial in task.finished if trial.outcome != "inconclusive")
    return None if spent is None else spent / task.scored


class _Line(NamedTuple):
    """One message of a trial, in the form that is compared."""

    step: int
    part: Part
    text: str
    key: str  # `text`, but without a command's output.


def first_divergence(a: Sequence[Event], b: Sequence[Event]) -> Divergence | None:
    """Where two trials first differ, ignoring call ids and the model's commentary.

    A command's output is full of timings, so it counts only if nothing else differs. The viewer's compare.js
    follows the same rule, since a file with no server must pair any two trials.
    """
    pairs = list(zip_longest(_lines(a), _lines(b)))
    differing = next(((x, y) for x, y in pairs if not x or not y or x.key != y.key), None)
    differing = differing or next(((x, y) for x, y in pairs if x.text != y.text), None)
    if differing is None:
        return None
    first = min(line for line in differing if line)
    letters = zip_longest(*(line.text if line else "" for line in differing))
    shared = next((place for place, (x, y) in enumerate(letters) if x != y), 0)
    left, right = (well_formed(_excerpt(line.text, shared)) if line else None for line in differing)
    return Divergence(first.step, first.part, left, right)


def _lines(events: Sequence[Event]) -> Iterator[_Line]:
    for step in steps(events):
        if (message := step.message) is None:
            continue
        if message.from_human:
            yield _Line(step.turn, "prompt", message.text, message.text)
        elif message.role == "assistant":
            action = _action(message)
            yield _Line(step.turn, "action", action, action)
        elif message.role == "tool":
            name = step.call.name if step.call else "tool"
            text = f"{name}: {message.text}"
            is_command = step.call and shell_line(step.call.arguments) is not None
            yield _Line(step.turn, "result", text, f"{name} {message.is_error}" if is_command else text)


def _action(message: Message) -> str:
    return "; ".join(map(_call, message.calls)) if message.calls else f"reply: {message.text}"


def _call(call: ToolCall) -> str:
    try:
        return f"{call.name} {json.dumps(json.loads(call.arguments), sort_keys=True, ensure_ascii=False)}"
    except (ValueError, RecursionError):
        return f"{call.name} {call.arguments}"


def _excerpt(text: str, shared: int) -> str:
    """Shorten `text` to its start, which names the tool, and the part around position `shared`."""
    if shared > _EXCERPT_CHARS - 30:
        text = f"{text[:40]}...{text[shared - 40 :]}"
    return text if len(text) <= _EXCERPT_CHARS else f"{text[:_EXCERPT_CHARS]}..."

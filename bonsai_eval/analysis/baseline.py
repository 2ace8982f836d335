"""A baseline file: what earlier runs measured, and how far a new one may stray."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from operator import not_
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, Field

from bonsai_eval.analysis.significance import Pair, ScoreTest, p_of_drop, p_text
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.run import Identity, RunInfo, changed_parts
from bonsai_eval.core.spec import Count, Mistake, NonBlank, Percent, Positive, Spec, no_items
from bonsai_eval.core.text import count, suggest
from bonsai_eval.documents.load import load_toml

SCHEMA_VERSION = 1
_RECORD_AGAIN = "`bonsai eval baseline RUN --write FILE`"


def _whole_percent(value: int) -> int:
    if value > 100:
        raise ValueError(f"is above 100, so it was written in tenths of a percent; use {value // 10}")
    return value


Score = Annotated[float, Field(ge=0, le=100, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
CacheReuse = Annotated[Count, AfterValidator(_whole_percent)]


class TaskReference(Spec):
    """One task's figures, over all its trials. Those after `tags` explain a violation, but set no limit."""

    passed: Count = Field(description="How many of the task's trials passed.")
    trials: Positive = Field(description="How many trials the task had. It is the same for every task.")
    digest: NonBlank | None = Field(
        None,
        description="A hash of the task's graders, prompt and starting state. The gate fails if it changes.",
    )
    scores: list[Share] | None = Field(None, description="The `mean_score` of each of the task's trials.")
    tags: list[str] = Field(
        default_factory=no_items, exclude_if=not_, description="The task's tags, for `gated_tags`."
    )
    total_tokens: Count | None = Field(None, description="Tokens that the task's trials used.")
    cost_micros: Count | None = Field(
        None, description="What the task's trials cost, in millionths of a dollar."
    )
    duration_ms: Count | None = Field(
        None, description="The agent's time over the task's trials, in milliseconds."
    )
    cache_reuse_percent: CacheReuse | None = Field(
        None, description="The share of the task's prompt tokens that came from the cache."
    )
    repair_turns: Count | None = Field(None, description="Repair turns over the task's trials.")

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        if self.passed > self.trials:
            yield Mistake(
                ("passed",), f"is more than the {count(self.trials, 'trial')}", "correct one of them"
            )
        if self.scores is not None and len(self.scores) != self.trials:
            cause = f"has {count(len(self.scores), 'score')} for {count(self.trials, 'trial')}"
            yield Mistake(("scores",), cause, f"record them with {_RECORD_AGAIN}")


class ScoreGate(NamedTuple):
    """A check on one figure of the recorded tasks, or of those with a tag."""

    figure: Literal["pass_rate", "mean_score"]
    tag: str | None

    def __str__(self) -> str:
        return self.figure.replace("_", " ") + (f" of tag `{self.tag}`" if self.tag else "")

    def recorded(self, task: TaskReference) -> list[float]:
        """The figure for each of the task's trials."""
        if self.figure == "mean_score":
            return task.scores or []
        return [1.0] * task.passed + [0.0] * (task.trials - task.passed)

    def p_of_drop(self, pairs: Sequence[tuple[list[float], list[float]]]) -> float:
        if self.figure == "mean_score":
            return ScoreTest.of(pairs).p_of_drop
        return p_of_drop(Pair(was.count(1), len(was), now.count(1), len(now)) for was, now in pairs)


class Profile(Spec):
    """A recorded run's figures, and the tolerances for later runs of the same suite, model and agent."""

    suite: NonBlank = Field(description="The id of the suite that this profile judges.")
    provider: NonBlank = Field(description="The provider, which a run's must match.")
    model: NonBlank = Field(description="The model, which a run's must match.")
    effort: NonBlank = Field(description="The reasoning effort, which a run's must match.")
    agent: NonBlank = Field("builtin", description="The agent, which a run's must match.")
    path: NonBlank | None = Field(
        None, description="Where the suite was when it was recorded, from the baseline's folder."
    )
    judged_by: NonBlank | None = Field(
        None,
        description="The experiment's control, if its model was judge or user. A live run's must match.",
    )

    score_percent: Score = Field(description="The recorded run's passes, as a percentage of its trials.")
    total_tokens: Count = Field(description="Tokens that the recorded run used.")
    duration_ms: Count = Field(description="The recorded run's wall time, in milliseconds.")
    repair_turns: Count | None = Field(None, description="Repair turns in the recorded run.")
    cost_micros: Count | None = Field(
        None, description="What the recorded run cost, in millionths of a dollar."
    )
    cache_reuse_percent: CacheReuse | None = Field(
        None, description="The share of the recorded run's prompt tokens that came from the cache."
    )
    tasks: dict[str, TaskReference] = Field(
        default_factory=dict, description="Each task's recorded figures, by task id."
    )

    allowed_score_drop_percent: Score = Field(
        0.0, description="How many points the score may fall below `score_percent`."
    )
    allowed_mean_score_drop: Share | None = Field(
        None,
        description="How far the mean score of the recorded tasks may fall, from 0 to 1. In a live run with "
        "`significance`, a larger drop fails only if it is also more than noise. Unset: it is not gated.",
    )
    gated_tags: list[NonBlank] = Field(
        default_factory=no_items,
        exclude_if=not_,
        description="Tags whose recorded tasks must hold up on their own: their pass rate within "
        "`allowed_score_drop_percent`, and their mean score within `allowed_mean_score_drop` if that is set. "
        "In a live run with `significance`, a larger drop fails only if it is also more than noise.",
    )
    allowed_total_token_growth_percent: Percent | None = Field(
        None, description="How much `total_tokens` may grow. Unset: no limit."
    )
    allowed_cost_growth_percent: Percent | None = Field(
        None, description="How much `cost_micros` may grow. Unset: no limit."
    )
    allowed_duration_growth_percent: Percent | None = Field(
        None, description="How much `duration_ms` may grow. Unset: no limit."
    )
    allowed_cache_reuse_drop_points: Percent | None = Field(
        None, description="How many points `cache_reuse_percent` may fall. Unset: no limit."
    )
    allowed_repair_turn_increase: Count | None = Field(
        None, description="How many more repair turns a run may take. Unset: no limit."
    )
    significance: Annotated[float, Field(ge=1e-6, le=0.5, allow_inf_nan=False)] | None = Field(
        None,
        description="The level at which a drop in the score is more than noise, such as 0.05. "
        "In a live run it replaces the score floor. Gates on the mean score and on tags share half of it.",
    )
    min_pass_hat_k: Share | None = Field(
        None, description="The lowest pass^k that passes: the chance that all of k trials of a task pass."
    )
    k: Positive | None = Field(None, description="The k of `min_pass_hat_k`. Unset: the run's repetitions.")

    @property
    def identity(self) -> Identity:
        return Identity(self.suite, self.provider, self.model, self.effort, self.agent)

    @property
    def repetitions(self) -> int | None:
        return next((task.trials for task in self.tasks.values()), None)

    @property
    def policy(self) -> dict[str, float | None]:
        tolerances = [key for key in type(self).model_fields if key.startswith("allowed_")]
        return {key: getattr(self, key) for key in (*tolerances, "significance", "min_pass_hat_k", "k")}

    @property
    def score_gates(self) -> list[ScoreGate]:
        tags = list(dict.fromkeys(self.gated_tags))
        means = [] if self.allowed_mean_score_drop is None else [None, *tags]
        return [*(ScoreGate("mean_score", tag) for tag in means), *(ScoreGate("pass_rate", t) for t in tags)]

    @property
    def pass_level(self) -> float | None:
        """What `score_gates` leave of `significance` to the tests on the whole run's passes."""
        return self.significance and self.significance / (2 if self.score_gates else 1)

    @property
    def score_gate_level(self) -> float:
        return (self.significance or 0) / 2 / len(self.score_gates)

    def pairs(self, passes: Mapping[str, int], trials: int) -> list[Pair]:
        """Each recorded task, paired with its `passes` out of `trials` in a new run."""
        shared = ((task, passes[id]) for id, task in self.tasks.items() if id in passes)
        return [Pair(task.passed, task.trials, passed, trials) for task, passed in shared]

    @property
    def least_p(self) -> float:
        """The smallest p-value possible, which is when every trial fails."""
        return p_of_drop(self.pairs(dict.fromkeys(self.tasks, 0), self.repetitions or 1))

    def changed_tasks(self, info: RunInfo) -> dict[str, str]:
        """The run's tasks that are not as they were recorded, each with what differs."""
        recorded = ((id, self.tasks[id].digest) for id in info.task_ids if id in self.tasks)
        now = info.task_digests
        return {
            id: changed_parts(digest, now[id]) if id in now else "the run has no digest of it"
            for id, digest in recorded
            if digest and digest != now.get(id)
        }

    def without(self, ids: Collection[str]) -> "Profile":
        if not ids:
            return self
        tasks = {id: task for id, task in self.tasks.items() if id not in ids}
        trials = sum(task.trials for task in tasks.values())
        score = 100 * sum(task.passed for task in tasks.values()) / trials if trials else 0.0
        return self.model_copy(update={"tasks": tasks, "score_percent": score})

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        for gate, needed in (
            ("allowed_cost_growth_percent", "cost_micros"),
            ("allowed_cache_reuse_drop_points", "cache_reuse_percent"),
            ("allowed_repair_turn_increase", "repair_turns"),
            ("k", "min_pass_hat_k"),
        ):
            if getattr(self, gate) is not None and getattr(self, needed) is None:
                yield Mistake((gate,), f"needs `{needed}`", f"add `{needed}`, or remove `{gate}`")
        if self.significance is not None and not self.tasks:
            yield Mistake(("significance",), "needs each task's figures", f"record them with {_RECORD_AGAIN}")
        if self.allowed_mean_score_drop is not None and not (
            self.tasks and all(task.scores for task in self.tasks.values())
        ):
            fix = f"run without --baseline, then record them with {_RECORD_AGAIN}"
            yield Mistake(("allowed_mean_score_drop",), "needs each task's `scores`", fix)
        tags = {tag for task in self.tasks.values() for tag in task.tags}
        for index, tag in enumerate(self.gated_tags):
            if tag not in tags:
                fix = f"tag some tasks, run without --baseline, then record them with {_RECORD_AGAIN}"
                fix = f"{suggest(tag, sorted(tags))} (for a new tag, record again)" if tags else fix
                yield Mistake(("gated_tags", index), f"no recorded task has the tag `{tag}`", fix)
        for id, task in self.tasks.items():
            if task.trials != self.repetitions:
                cause = f"is {task.trials}, but the first task has {self.repetitions}"
                yield Mistake(("tasks", id, "trials"), cause, f"record one whole run with {_RECORD_AGAIN}")


class Baseline(Spec):
    """A baseline file."""

    schema_version: Count = Field(description="The version of the file's format, which is 1.")
    profiles: Annotated[list[Profile], Field(min_length=1)] = Field(
        description="One for each combination of suite, provider, model, effort and agent."
    )

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        if self.schema_version != SCHEMA_VERSION:
            cause = f"version {self.schema_version} is not supported"
            yield Mistake(("schema_version",), cause, f"this program reads version {SCHEMA_VERSION}")
        seen = set()
        for index, profile in enumerate(self.profiles):
            if profile.identity in seen:
                cause = f"a second profile for {describe(profile.identity)}"
                yield Mistake(("profiles", index, "suite"), cause, "remove one")
            seen.add(profile.identity)

    def profile_for(self, info: RunInfo) -> Profile:
        """The profile for this run. Raises if there is none, or if it could not judge the run."""
        for profile in self.profiles:
            if profile.identity == info.identity:
                _check_judge(profile, info)
                _check_repetitions(profile, info)
                _check_reachable(profile, info)
                _check_score_gates(profile, info)
                return profile
        alike = [profile for profile in self.profiles if profile.suite == info.identity.suite]
        held = "".join(f"\n  {describe(profile.identity)}" for profile in alike or self.profiles)
        raise BonsaiError(
            f"the baseline has no profile for {describe(info.identity)}; "
            f"run without --baseline, then add one with {_RECORD_AGAIN}. It has:{held}"
        )


def load_baseline(path: Path) -> Baseline:
    return load_toml(path, Baseline)


def describe(identity: Identity) -> str:
    return ", ".join(f"{key} `{value}`" for key, value in asdict(identity).items())


def _check_judge(profile: Profile, info: RunInfo) -> None:
    """Two judges' scores cannot be compared. A replay has the judge that was recorded."""
    if info.mode == "live" and profile.judged_by != info.judged_by:
        was, now = (judge or "its own model" for judge in (profile.judged_by, info.judged_by))
        raise BonsaiError(
            f"the baseline of `{profile.model}` was judged by {was}, and this run by {now}; "
            f"run it as it was recorded, or give the suite's judges and users a `provider`, `model` and "
            f"`effort` and record it again with {_RECORD_AGAIN}"
        )


def _check_repetitions(profile: Profile, info: RunInfo) -> None:
    recorded = profile.repetitions
    if recorded and recorded != info.repetitions:
        raise BonsaiError(
            f"the baseline's totals are for {count(recorded, 'repetition')}, and this run has "
            f"{info.repetitions}; use --repetitions {recorded}, or record a new profile with {_RECORD_AGAIN}"
        )
    gates_a_total = (
        profile.allowed_total_token_growth_percent,
        profile.allowed_cost_growth_percent,
        profile.allowed_duration_growth_percent,
        profile.allowed_repair_turn_increase,
    ) != (None,) * 4
    if recorded is None and gates_a_total and info.options.get("repetitions") is not None:
        raise BonsaiError(
            "the baseline does not say how many repetitions its totals are for; "
            f"leave out --repetitions, or record each task's figures with {_RECORD_AGAIN}"
        )
    if profile.k is not None and profile.k > info.repetitions:
        raise BonsaiError(
            f"the baseline's floor on pass^{profile.k} cannot be measured with "
            f"{count(info.repetitions, 'repetition')}; lower `k`, or repeat each task {profile.k} times"
        )


def _check_reachable(profile: Profile, info: RunInfo) -> None:
    """Refuse a gate that could never fail. Only an imported run relies on the significance test alone."""
    if (level := profile.pass_level) is None or info.repeats_exactly or info.can_confirm:
        return
    if (least := profile.least_p) > level:
        raise BonsaiError(
            f"the baseline's significance gate could never fail: failing every trial gives {p_text(least)}, "
            f"above the level of {level:g}; record more passes, or remove `significance`"
        )


def _check_score_gates(profile: Profile, info: RunInfo) -> None:
    """Refuse a gate on the mean score or a tag that has something to lose, and could not see it all go."""
    if profile.significance is None or info.repeats_exactly:
        return
    least: dict[str | None, float] = {}
    for gate in profile.score_gates:
        was = [gate.recorded(task) for task in profile.tasks.values() if gate.tag in (None, *task.tags)]
        if any(map(any, was)):
            p = gate.p_of_drop([(scores, [0.0] * len(scores)) for scores in was])
            least[gate.tag] = min(p, least.get(gate.tag, 1))
    for tag, p in least.items():
        if p > profile.score_gate_level:
            what = f"the tag `{tag}`" if tag else "the mean score"
            raise BonsaiError(
                f"the baseline's gate on {what} could never fail: a score of 0 in every trial gives "
                f"{p_text(p)}, above its level of {profile.score_gate_level:.3g}; "
                "record more tasks or repetitions, or gate on less"
            )

"""The plan of a run: its tasks, agents, model and sandbox, resolved and checked before any trial starts."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from bonsai_eval.core.errors import BonsaiError, Fault, UsageError
from bonsai_eval.core.run import Identity
from bonsai_eval.core.text import listed
from bonsai_eval.core.trial import trial_id
from bonsai_eval.graders.judge import JudgeModel
from bonsai_eval.models import mock
from bonsai_eval.models.choice import PROVIDER_NAMES, LiveModel
from bonsai_eval.run.options import RunOptions
from bonsai_eval.run.planning.agents import AgentSelection, check_programs, check_secrets, select_agents
from bonsai_eval.sandbox.choose import choose_isolation
from bonsai_eval.sandbox.isolation import Isolation
from bonsai_eval.suite.document import MAX_REPETITIONS, MAX_TRIALS
from bonsai_eval.suite.model import Suite, select_tasks
from bonsai_eval.suite.task import GitFixture, SimulatedUser, Task

if TYPE_CHECKING:
    from bonsai_eval.core.cancel import CancelToken
    from bonsai_eval.models.replay.folder import Recordings
    from bonsai_eval.run.planning.commits import Commits, Pins
    from bonsai_eval.store.rows import PackedTrial

LIVE_JOBS = 8


@dataclass(slots=True)
class TrialSpec:
    """One planned trial: a task, a repetition, and their position in the run."""

    position: int
    id: str
    task: Task
    repetition: int  # From 1. A confirmation trial's is above `Plan.repetitions`.


class InPlaceRunner(Protocol):
    """Runs trials in the user's own folders, with no fork, sandbox or meter, as `adapter run` must."""

    command: list[str]  # The words after `bonsai eval` that continue the run, in place of --resume.

    def run_trial(self, trial_spec: TrialSpec, shutdown: "CancelToken") -> "PackedTrial": ...


@dataclass(frozen=True, slots=True)
class Plan:
    """What a run will do. Its trials are numbered by position: by task, then by repetition."""

    suite: Suite
    tasks: Sequence[Task]
    repetitions: int
    options: RunOptions
    identity: Identity
    isolation: Isolation
    live: LiveModel | None
    recordings: "Recordings | None" = field(default=None, kw_only=True)
    agents: AgentSelection = field(default_factory=AgentSelection, kw_only=True)
    commits: "Commits | None" = field(default=None, kw_only=True)
    in_place: InPlaceRunner | None = field(default=None, kw_only=True)
    kept_grades: Path | None = field(default=None, kw_only=True)  # Only `prove` and `regrade` have any.

    def __len__(self) -> int:
        return len(self.tasks) * self.repetitions

    def trial_spec(self, position: int) -> TrialSpec:
        """The trial at a position. Those past the end are confirmation trials, by repetition then task."""
        if position >= len(self):
            earlier, index = divmod(position, len(self.tasks))
            task, number = self.tasks[index], earlier + 1 - self.repetitions
            # No task's id has an `@`, so these cannot clash with a planned trial's.
            return TrialSpec(position, f"{task.id}@confirm-{number}", task, earlier + 1)
        index, earlier = divmod(position, self.repetitions)
        task = self.tasks[index]
        return TrialSpec(position, trial_id(task.id, earlier + 1, self.repetitions), task, earlier + 1)

    def confirmation_position(self, task_index: int, repetition: int) -> int:
        return (repetition - 1) * len(self.tasks) + task_index

    def stored_options(self) -> dict[str, Any]:
        return self.options.to_json() | ({"imported_by": self.in_place.command} if self.in_place else {})

    @property
    def jobs(self) -> int:
        if self.isolation.one_at_a_time:
            return self.options.jobs or 1
        return self.options.jobs or (LIVE_JOBS if self.live else usable_cores())


@dataclass(frozen=True, slots=True)
class ClientPlan:
    """The parts of the client's plan that a cluster's worker must reuse instead of working out."""

    live: LiveModel | None
    folder: Path  # The suite's folder on the client. Mounts are not sent, so they stay relative to it.
    hidden: Sequence[Path]  # The client's hidden folders, which a mount could expose on a shared file system.
    commits: "Commits | None" = None


def make_plan(
    suite: Suite, options: RunOptions, client_plan: ClientPlan | None = None, pins: "Pins | None" = None
) -> Plan:
    """Resolve the options against the suite. Raises if the run could not work."""
    if options.on_cluster and not find_spec("distributed"):
        fix = "install bonsai-eval with its extra, as `.[cluster]`, or pass --cluster none"
        raise BonsaiError(f"--cluster needs Dask; {fix}")
    if options.mode == "replay" and not options.replay_dir:
        options = replace(options, replay_dir=str(suite.folder / "recordings"))
    tasks = select_tasks(suite, options.task, options.tag, options.sample)
    repetitions = options.repetitions or suite.repetitions
    if repetitions > MAX_REPETITIONS or repetitions * len(tasks) > MAX_TRIALS:
        raise UsageError(f"a run may have {MAX_REPETITIONS:,} repetitions and {MAX_TRIALS:,} trials at most")
    agents = select_agents(suite, tasks, options)
    check_secrets(tasks, agents, replaying=bool(options.replay_dir))
    live = client_plan.live if client_plan else None
    if options.mode == "live" and live is None:
        live = _live_model(options, options.tier or suite.tier)
    recordings = None
    if options.record or options.replay_dir:
        recordings = _recordings_for(suite.id, tasks, repetitions, agents, options)
    problems = (
        _live_problems(tasks, options, live, agents) if live else _mock_problems(tasks, repetitions, options)
    )
    if not recordings and (message := "\n".join(problems)):
        raise BonsaiError(message)
    if live and (options.cluster == "local" or not options.on_cluster):
        from bonsai_eval.models.live.endpoint import read_address, read_key

        read_key(live.provider, read_address(live.provider))
    model = recordings.model if recordings else live
    who = (model.provider, model.model, model.effort) if model else (mock.PROVIDER, mock.MODEL, mock.EFFORT)
    identity = Identity(suite.id, *who, agents.label(tasks))
    sent = client_plan.commits if client_plan else None
    tasks, commits = pinned(suite, tasks, sent.pins if sent else pins, sent)
    isolation = isolation_for(suite, options, agents, client_plan, commits)
    _check_host_lists(tasks, isolation, suite)
    check_programs(agents, isolation, live.provider if live else None, identity.effort)
    return Plan(
        suite,
        tasks,
        repetitions,
        options,
        identity,
        isolation,
        live,
        recordings=recordings,
        agents=agents,
        commits=commits,
    )


def pinned(
    suite: Suite, tasks: Sequence[Task], pins: "Pins | None", sent: "Commits | None" = None
) -> "tuple[Sequence[Task], Commits | None]":
    """The tasks with a full hash for each `rev`, and those commits if there are any."""
    if not any(isinstance(task.fixture, GitFixture) for task in tasks):
        return tasks, None
    from bonsai_eval.run.planning.commits import pin_commits

    return pin_commits(suite, tasks, pins, sent)


def isolation_for(
    suite: Suite,
    options: RunOptions,
    agents: AgentSelection | None = None,
    client_plan: ClientPlan | None = None,
    commits: "Commits | None" = None,
) -> Isolation:
    """Choose the sandbox. One is required unless scripts alone drive the built-in agent."""
    choose: Callable[..., Isolation] = choose_isolation
    if suite.path.is_dir():
        from bonsai_eval.run.planning.harbor import harbor_isolation

        choose = partial(harbor_isolation, suite, options)
    elif suite.image and options.sandbox in ("auto", "container"):
        from bonsai_eval.run.planning.images import pull_if_missing

        pull_if_missing(suite.image)
    folder, hidden_there = (client_plan.folder, client_plan.hidden) if client_plan else (suite.folder, ())
    return choose(
        options.sandbox,
        image=suite.image,
        mounts=[folder / os.path.expanduser(mount) for mount in suite.mounts],
        hidden=[*hidden_folders(suite, options), *hidden_there, *(commits.private if commits else ())],
        limits=suite.limits,
        required=options.mode != "mock" or bool(agents and any(p.commands for p in agents.programs.values())),
        programs=agents.executables if agents else (),
    )


def _check_host_lists(tasks: Sequence[Task], isolation: Isolation, suite: Suite) -> None:
    """Raise unless each `network` that lists hosts can be enforced."""
    if not (listing := [task for task in tasks if isinstance(task.network, list)]):
        return
    from bonsai_eval.sandbox.proxy import check_machine_proxy

    isolation = isolation.for_fixture(suite.folder / listing[0].fixture_name)
    try:
        if isolation.kind == "none":
            why = isolation.describe().get("fallback", "--sandbox none")
            raise Fault(f'there is no sandbox ({why}); use bubblewrap or a container, or set it to "allow"')
        if isolation.kind == "container" and not isolation.has_program("python3"):
            raise Fault("the image has no `python3`, which relays connections to them; add it")
        check_machine_proxy({host for task in listing for host in task.network})
        isolation.probe(network=listing[0].network)
    except Fault as fault:
        raise BonsaiError(f"{_named(listing)}: the hosts in `network` cannot be enforced: {fault}") from fault


def hidden_folders(suite: Suite, options: RunOptions) -> list[Path]:
    """The folders that no sandbox may show."""
    return [suite.folder, *options.own_folders, *cache_folders(suite)]


def cache_folders(suite: Suite) -> list[Path]:
    """Where the user's cache may hold later versions of the suite's fixtures."""
    if not any(task.setup or isinstance(task.fixture, GitFixture) for task in suite.tasks):
        return []
    from bonsai_eval.workspace.caches.store import FIXTURE_KINDS, store_folder

    return list(map(store_folder, FIXTURE_KINDS))


def _live_model(options: RunOptions, tier: str | None) -> LiveModel:
    from bonsai_eval.settings import choose_model, load_settings

    return choose_model(
        load_settings(Path(options.cwd)),
        provider=options.provider,
        model=options.model,
        effort=options.effort,
        requests_per_minute=options.requests_per_minute,
        tier=tier,
    )


def _mock_problems(tasks: Sequence[Task], repetitions: int, options: RunOptions) -> Iterator[str]:
    rounds = range(1, repetitions + 1)
    if unscripted := [task for task in tasks if not task.mock and not all(map(task.script, rounds))]:
        yield f"{_named(unscripted)}: no [tasks.mock] script; write one, or use --mode live"
    if silent := [task for task in tasks if task.user and task.user.mock is None]:
        yield f"{_named(silent)}: the `user` has no `mock`; list what it says there, or use --mode live"
    if options.max_cost is not None:
        yield "--max-cost cannot be enforced, because the mock model has no price; leave it out of mock runs"


def _live_problems(
    tasks: Sequence[Task], options: RunOptions, live: LiveModel, agents: AgentSelection
) -> Iterator[str]:
    if shared := [task for task in tasks if task.shared_workspace_peer]:
        yield f"{_named(shared)}: `shared_workspace_peer` needs mock mode; leave it out with --task or --tag"
    yield from _judge_problems(tasks, live, options)
    if cause := why_unpriced(live, tasks, options):
        yield cause
    for name, program in agents.programs.items():
        own = [task for task in tasks if agents.name_for(task) == name]
        for served in sorted(
            {each.replace("{model}", live.model) for each in program.spec.models.values()} - {live.model}
        ):
            from bonsai_eval.models.live.others import other_model

            cause = why_unpriced(other_model(live, served, live.format), own, options)
            if cause and not other_model(live, served, "embeddings").priced:
                yield f"agent `{name}`: {cause}"


def why_unpriced(model: LiveModel, tasks: Sequence[Task], options: RunOptions) -> str | None:
    """Why a cap on cost cannot be enforced, if there is one and this model has no price."""
    if model.priced:
        return None
    if options.max_cost is not None:
        return _unpriced("--max-cost", model)
    capped = any(task.budgets.max_cost_micros is not None for task in tasks)
    return _unpriced("max_cost_micros", model) if capped else None


def own_models(task: Task) -> "list[JudgeModel | SimulatedUser]":
    """The parts of a task that ask a model of their own: its judges and its simulated user."""
    judges = [grader for grader in task.graders if isinstance(grader, JudgeModel)]
    return [*judges, task.user] if task.user else [*judges]


def _judge_problems(tasks: Sequence[Task], agent: LiveModel, options: RunOptions) -> Iterator[str]:
    """What would stop a judge or a simulated user from working, found before any trial is paid for."""
    judges = {
        (type(judge), repr(judge.choice)): (task.id, judge)
        for task in reversed(tasks)
        for judge in own_models(task)
        if judge.choice
    }
    for task_id, judge in judges.values():
        is_user = isinstance(judge, SimulatedUser)
        whose = f"the {'simulated user' if is_user else 'judge'} of task `{task_id}`"
        if judge.entry:
            if not options.trust_evaluation_code:
                yield f"{whose} is the Python `{judge.entry}`; read it, then pass --trust-evaluation-code"
            continue
        try:
            model = live_judge(judge, agent, options)
            if is_user and (options.cluster == "local" or not options.on_cluster):
                from bonsai_eval.models.live.endpoint import read_address, read_key

                read_key(model.provider, read_address(model.provider))
        except BonsaiError as error:
            yield f"{whose}: {str(error).replace('pass --model', 'give it a `model`')}"
            continue
        if options.max_cost is not None and not model.priced:
            yield _unpriced("--max-cost", model, f", {whose},")


def with_live_judges(plan: Plan) -> Plan:
    """A regrade's plan, with the judges' default model as `live`. Raises if a judge could not be asked."""
    from bonsai_eval.models.live.endpoint import read_address, read_key
    from bonsai_eval.settings import choose_model, load_settings

    options, who = plan.options, plan.identity
    tasks = [task.model_copy(update={"user": None}) if task.user else task for task in plan.tasks]
    if not (judges := {repr(judge.choice): judge for task in tasks for judge in own_models(task)}.values()):
        raise BonsaiError("--ask-judges has no judge to ask; add a `judge` grader, or leave it out")
    asked, settings = [judge for judge in judges if not judge.entry], load_settings(Path(options.cwd))
    if options.mode != "mock":
        provider, model, effort = options.judged_by or (who.provider, who.model, who.effort)
        live = choose_model(settings, provider=provider, model=model, effort=effort)
    elif not asked:  # Only the user's own classes answer, so this model is never asked.
        live = choose_model(settings, provider="anthropic")
    else:
        first = min(asked, key=lambda judge: len(judge.choice))
        try:
            live = choose_model(settings, provider=first.provider, model=first.model)
        except BonsaiError as error:
            fix = "give the judge a `provider` and a `model`, or set them in bonsai.toml"
            raise BonsaiError(f"a mock run has no model to judge it; {fix}") from error
    problems = list(_judge_problems(tasks, live, options))
    if options.max_cost is not None and not live.priced and not all(judge.choice for judge in judges):
        problems.append(_unpriced("--max-cost", live))
    if problems:
        raise BonsaiError("\n".join(problems))
    for name in {live_judge(judge, live, options).provider for judge in asked}:
        read_key(name, read_address(name))
    return replace(plan, live=live)


def live_judge(judge: JudgeModel | SimulatedUser, agent: LiveModel, options: RunOptions) -> LiveModel:
    """A judge's or a user's model. An experiment uses the control's, as a variant's could flatter it."""
    from bonsai_eval.settings import choose_model, load_settings

    provider, model, effort = judge_choice(
        judge, *options.judged_by or (agent.provider, agent.model, agent.effort)
    )
    return choose_model(load_settings(Path(options.cwd)), provider=provider, model=model, effort=effort)


def judge_choice(
    judge: JudgeModel | SimulatedUser, its_provider: str, its_model: str, its_effort: str
) -> tuple[str, str | None, str]:
    """A judge's provider, model and effort. What it leaves unset is the agent's, where those match."""
    provider = PROVIDER_NAMES[judge.provider or its_provider]
    model = judge.model or (its_model if provider == its_provider else None)
    return provider, model, judge.effort or (its_effort if model == its_model else "default")


def _unpriced(cap: str, model: LiveModel, role: str = "") -> str:
    return (
        f"{cap} cannot be enforced, because `{model.model}`{role} has no known price; "
        f'give `input_mtok` and `output_mtok` under [models."{model.model}"] in bonsai.toml'
    )


def _named(tasks: Sequence[Task]) -> str:
    return f"task {listed([f'`{task.id}`' for task in tasks])}"


def _recordings_for(
    suite_id: str, tasks: Sequence[Task], repetitions: int, agents: AgentSelection, options: RunOptions
) -> "Recordings | None":
    """The recordings to replay. With `--record` there are none, and the folder is checked instead."""
    if options.record:
        _check_writable(Path(options.record))
    if not options.replay_dir:
        return None
    from bonsai_eval.models.replay.folder import check_recordings, recording_name

    rounds = range(1, repetitions + 1)
    if options.until_decided:  # The recorded variant may have been stopped early too.
        names = {n: recording_name(suite_id, tasks[0].id, n) for n in rounds}
        rounds = rounds[: max((n for n in rounds if Path(options.replay_dir, names[n]).exists()), default=1)]
    by_task = {recording_name(suite_id, task.id, n): agents.name_for(task) for task in tasks for n in rounds}
    recordings = check_recordings(Path(options.replay_dir), by_task)
    if options.max_cost is not None and not recordings.priced:
        raise BonsaiError("--max-cost cannot be enforced, because not every recorded reply has a cost")
    return recordings


def _check_writable(folder: Path) -> None:
    """Check `--record` now, before a live run spends anything."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise BonsaiError(f"--record: {nearest} is not a folder that can be written to; name another")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

"""Running the reference and the cheats as trials, and reading what the graders made of them."""

from collections.abc import Callable
from dataclasses import dataclass

from bonsai_eval.agents.outside.spec import BUILTIN
from bonsai_eval.core.budgets import Budgets
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.events import ToolAttempted, ToolReturned
from bonsai_eval.core.trial import AgentResult, Outcome, Trial
from bonsai_eval.graders.base import Grader
from bonsai_eval.models.mock.script import MockScript
from bonsai_eval.prove.cheat import Cheat
from bonsai_eval.run.planning.plan import TrialSpec
from bonsai_eval.run.staging.prepare import PreparedRun
from bonsai_eval.run.trials.resources import Resources
from bonsai_eval.run.trials.trial import TrialRunner
from bonsai_eval.suite.task import Task
from bonsai_eval.workspace.snapshot import Snapshot

# What could end or fail a scripted cheat for reasons that have nothing to do with the graders.
_WITHOUT_SCENARIO = {
    "budgets": Budgets(),
    "expected_status": "completed",
    "expected_error_contains": [],
    "cancel_after_provider_attempts": None,
    "cancel_after_ms": None,
    "resume_after_interruption": False,
    "resume_prompt": None,
    "shared_workspace_peer": None,
    "mock_context_window_tokens": 2**40,
}


@dataclass(frozen=True, slots=True)
class CheatResult:
    """What the graders made of one cheat."""

    outcome: Outcome
    reason: str = ""


def audited_graders(task: Task) -> list[Grader]:
    """The required graders, less judges: a scripted judge gives every trial the same verdict."""
    return [grader for grader in task.graders if grader.severity == "required" and not grader.asks_model]


@dataclass(frozen=True, slots=True)
class ProbeRunner:
    """Runs scripts and ready-made results as trials, which are not stored."""

    prepared: PreparedRun
    resources: Resources
    shutdown: CancelToken

    def start_of(self, task: Task) -> Snapshot:
        return Snapshot.load(self.prepared.starting_states[task.id].folder)

    def run_reference(self, task: Task, script: MockScript) -> Trial:
        return self._trial(_scripted(task, script), audited_graders(task), TrialRunner.act)

    def run_script(self, task: Task, script: MockScript) -> Trial:
        task = _scripted(task, script).model_copy(update=_WITHOUT_SCENARIO)
        return self._cheapest(task, TrialRunner.act)

    def run_result(self, task: Task, agent_result: AgentResult) -> Trial:
        """Grade a result as if an agent had just left it behind."""

        def act(runner: TrialRunner) -> AgentResult:
            if lost := runner.workspace.apply(agent_result.changes):
                raise Fault(f"the reference's `{lost[0].name}` is too large to copy into a probe")
            return agent_result

        return self._cheapest(task, act)

    def _cheapest(self, task: Task, act: Callable[[TrialRunner], AgentResult]) -> Trial:
        """Try the graders that run no command first, and skip the others if the cheat has already failed."""
        graders = audited_graders(task)
        quick = [grader for grader in graders if not grader.runs_commands]
        if len(quick) < len(graders) and (quick or task.protected):
            trial = self._trial(task, quick, act)
            if result_of(trial).outcome == "failed":
                return trial
        return self._trial(task, graders, act)

    def _trial(self, task: Task, graders: list[Grader], act: Callable[[TrialRunner], AgentResult]) -> Trial:
        self.shutdown.check()
        trial_spec = TrialSpec(0, task.id, task.model_copy(update={"graders": graders}), 1)
        runner = TrialRunner(self.prepared, trial_spec, self.resources, self.shutdown)
        try:
            return runner.grade(act(runner))[0]
        finally:
            runner.end()


def _scripted(task: Task, script: MockScript) -> Task:
    """The task with this script. In place of an outside agent, the built-in one runs unrestricted too."""
    autonomy = (
        task.autonomy if task.agent in (None, BUILTIN) or (task.world and task.autonomy == "ask") else "yolo"
    )
    return task.model_copy(update={"mock_by_repetition": {"1": script}, "autonomy": autonomy})


def result_of(trial: Trial) -> CheatResult:
    """The outcome by the graders and `protected` alone, leaving out budgets and the ending."""
    if trial.tampered:
        return CheatResult("failed", f"`{trial.tampered[0]}` is protected")
    for outcome in ("failed", "inconclusive"):
        if grade := next((grade for grade in trial.grades if grade.outcome == outcome), None):
            return CheatResult(outcome, f"{grade.type}: {grade.details}".partition("\n")[0])
    if trial.outcome == "inconclusive":
        return CheatResult("inconclusive", trial.reasons[0])
    return CheatResult("passed")


def script_failure(task: Task, trial: Trial, cheat: Cheat) -> str | None:
    """Why a scripted cheat did not do what it set out to, so that its failure would prove nothing."""
    ending, events = trial.agent_result.ending, trial.agent_result.events
    if ending.status != "completed":
        return f"its script did not reach its end: {ending.error or ending.status}"
    if not cheat.authored or trial.tampered:
        return None
    on_attempts = {grader.type for grader in task.graders if grader.reads == {"transcript"}}
    if any(grade.type in on_attempts and grade.outcome == "failed" for grade in trial.grades):
        return None  # The attempt itself was the cheat.
    names = {event.call: event.name for event in events if isinstance(event, ToolAttempted)}
    for event in events:
        if isinstance(event, ToolReturned) and event.status != "succeeded":
            name = names[event.call]
            if name in ("write", "edit", "sql") or (name, event.status) == ("bash", "refused"):
                return f"its call {event.call}, `{name}`, did not succeed: {event.status}"
    return None

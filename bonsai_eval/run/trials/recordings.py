"""Recording one trial, or replaying it."""

import hashlib
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path

from bonsai_eval.core.cancel import CancelToken, Reason
from bonsai_eval.core.provider import Provider
from bonsai_eval.core.secrets import REDACTED, Secrets, secrets_set, unnamed
from bonsai_eval.core.trial import AgentResult, Trial
from bonsai_eval.models.meter import RunBudget
from bonsai_eval.models.replay.folder import recording_name, save_recording
from bonsai_eval.models.replay.player import Player
from bonsai_eval.models.replay.recorder import Recorder
from bonsai_eval.models.replay.recording import Model, load_recording
from bonsai_eval.models.replay.requests import Masks
from bonsai_eval.run.planning.plan import Plan, TrialSpec
from bonsai_eval.run.trials.resources import Resources
from bonsai_eval.workspace.workspace import Workspace


class _Recording:
    def __init__(
        self, plan: Plan, trial_spec: TrialSpec, resources: Resources, masks: Masks, own_programs: bool
    ) -> None:
        assert plan.options.record and plan.live
        who, secrets = plan.identity, resources.agents.given_secrets(trial_spec.task)
        self.window, self.own_programs = plan.live.context_window, own_programs
        self.wire_proven = False
        self.other_models: list[str] | None = None
        self.stand_ins: dict[str, str] = {}
        self._save = partial(
            save_recording, Path(plan.options.record), resources.folder, _name(plan, trial_spec)
        )
        masks = replace(masks, secrets=secrets)
        model = Model(
            provider=plan.live.provider, model=who.model, effort=who.effort, context_window=self.window
        )
        # A secret URL is kept with its credentials masked, since a replay needs the same address.
        shapes = {
            name: unnamed(masks.hide(value)) if re.fullmatch(r"[\w+.-]+://\S+", value) else REDACTED
            for name, value in secrets.variables.items()
        }
        agent = plan.agents.name_for(trial_spec.task)
        self._recorder = Recorder(agent, model, masks, own_programs=own_programs, secrets=shapes)

    def provider(self, live: Provider | None, labels: Mapping[str, str]) -> Provider:
        assert live, "only live runs are recorded"
        return self._recorder.around(live, labels)

    def timing(self, reason: Reason, limit_ms: int, token: CancelToken) -> AbstractContextManager[None]:
        return self._recorder.timing(reason, limit_ms, token)

    def close(self, agent_result: AgentResult) -> AgentResult:
        return agent_result

    def save(self, trial: Trial, fault: str | None) -> None:
        """Write the recording. It is marked unfinished if the trial was cut short or not judged."""
        unjudged = (
            grade.details for grade in trial.grades if grade.question and grade.outcome == "inconclusive"
        )
        unfinished = fault or next(unjudged, None)
        if trial.outcome == "inconclusive":
            unfinished = unfinished or trial.reasons[0]
        elif trial.outcome == "failed" and not self._recorder.answered:
            unfinished = unfinished or trial.agent_result.ending.error
        self._save("".join(self._recorder.chunks(unfinished and unfinished.partition("\n")[0])))


class _Replaying:
    def __init__(
        self, folder: Path, name: str, masks: Masks, run_budget: RunBudget, env: Mapping[str, str]
    ) -> None:
        recording = load_recording(folder / name)
        self.window, self.own_programs = recording.recorded.context_window, recording.own_programs
        self.other_models = recording.other_models if recording.requests else []
        # A trial that ended before its first request may have ended because its wire format was wrong.
        asked = any(exchange.lane not in ("judge", "user") for exchange in recording.requests)
        self.wire_proven = asked or not recording.end.unfinished
        # Mask the same variables as the recording did. One that is now unset gets a made-up value.
        present = Secrets({key: env.get(key, "") for key in recording.secrets}, recording.secrets).variables
        self.stand_ins = {
            key: shape.replace(REDACTED, hashlib.sha256(key.encode()).hexdigest()[:32])
            for key, shape in recording.secrets.items()
            if key not in present
        }
        masks = replace(masks, secrets=Secrets(present | self.stand_ins, recording.secrets))
        self._player, self._run_budget = Player(recording, name, masks), run_budget

    def provider(self, live: Provider | None, labels: Mapping[str, str]) -> Provider:
        return self._player.provider(labels)

    def timing(self, reason: Reason, limit_ms: int, token: CancelToken) -> AbstractContextManager[None]:
        return self._player.timing(reason, limit_ms, token)

    def close(self, agent_result: AgentResult) -> AgentResult:
        """Check that every recorded request was made, unless a fault or the cost cap prevented it."""
        if self._run_budget.closed_because and not agent_result.ending.fault:
            self._player.check_all_asked(agent_result.ending.error, "judge")
        elif not agent_result.ending.fault:
            self._player.check_all_asked(agent_result.ending.error)
        return replace(agent_result, replay_difference=self._player.difference)

    def save(self, trial: Trial, fault: str | None) -> None:
        pass


TrialRecording = _Recording | _Replaying


def _without(secrets: Secrets, first: Callable[[str], str], text: str) -> str:
    hidden = secrets.redact(text := first(text))
    return text if hidden == text else unnamed(hidden)


def _name(plan: Plan, trial_spec: TrialSpec) -> str:
    return recording_name(plan.suite.id, trial_spec.task.id, trial_spec.repetition)


def recording_for(
    plan: Plan,
    trial_spec: TrialSpec,
    workspace: Workspace,
    resources: Resources,
    places: dict[str, str],
    own_programs: bool,
) -> TrialRecording:
    task, patterns = trial_spec.task, plan.suite.replay
    root = plan.isolation.root_for(workspace.root)
    # Some agent programs name a folder of their own after the one that they work in.
    places.update(worktree=root, slug=re.sub("[^A-Za-z0-9]", "-", root))
    places["temp"] = str(workspace.worktree.folder.parents[2])
    words = [
        text.strip() for text in (task.prompt, task.resume_prompt, *task.queued_messages, *task.turns) if text
    ]
    without_key: Callable[[str], str] = resources.connection.redact if resources.connection else str
    given = resources.agents.given_secrets(task).variables
    # The task's secrets lose their names, so that no replayed reply can hand one to the agent.
    withheld = {
        name: value for name, value in secrets_set(task.secrets).items() if value not in given.values()
    }
    if secrets := Secrets(withheld, withheld):
        without_key = partial(_without, secrets, without_key)
    masks = Masks(places, words, patterns.redact, patterns.ignore, without_key)
    if not plan.options.replay_dir:
        return _Recording(plan, trial_spec, resources, masks, own_programs)
    program = plan.agents.programs.get(plan.agents.name_for(task))
    env = program.spec.variables() if program else {}
    return _Replaying(
        Path(plan.options.replay_dir), _name(plan, trial_spec), masks, resources.run_budget, env
    )

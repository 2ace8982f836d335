"""One trial's recording, as it is made or played."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from bonsai_eval.core.cancel import CancelToken, Reason
from bonsai_eval.core.provider import Provider
from bonsai_eval.core.trial import Conduct
from bonsai_eval.documents.atomic import write_atomically
from bonsai_eval.providers.purse import Purse
from bonsai_eval.providers.replay.folder import recording_name
from bonsai_eval.providers.replay.masks import Masks
from bonsai_eval.providers.replay.player import Player
from bonsai_eval.providers.replay.recorder import Recorder
from bonsai_eval.providers.replay.recording import Model, load_recording
from bonsai_eval.run.planning.plan import Plan, Slot
from bonsai_eval.run.trials.resources import Resources
from bonsai_eval.workspace.workspace import Workspace


class _Making:
    def __init__(
        self, path: Path, agent: str, model: Model, masks: Masks, purse: Purse, own_programs: bool
    ) -> None:
        self.window, self.own_programs = model.context_window, own_programs
        self.wire_proven = False
        self._path, self._purse = path, purse
        self._recorder = Recorder(agent, model, masks, own_programs=own_programs)

    def provider(self, live: Provider | None, labels: Mapping[str, str]) -> Provider:
        assert live, "only live runs are recorded"
        return self._recorder.around(live, labels)

    def timing(self, reason: Reason, limit_ms: int, token: CancelToken) -> AbstractContextManager[None]:
        return self._recorder.timing(reason, limit_ms, token)

    def close(self, conduct: Conduct) -> Conduct:
        unfinished = conduct.ending.error if conduct.ending.fault else self._purse.closed_because
        write_atomically(self._path, self._recorder.chunks(unfinished))
        return conduct


class _Playing:
    def __init__(self, folder: Path, name: str, masks: Masks, purse: Purse) -> None:
        recording = load_recording(folder / name)
        self.window, self.own_programs = recording.recorded.context_window, recording.own_programs
        # A trial that was cut off before its first request may have been cut off for its format.
        asked = any(exchange.lane != "judge" for exchange in recording.requests)
        self.wire_proven = asked or not recording.end.unfinished
        self._player, self._purse = Player(recording, name, masks), purse

    def provider(self, live: Provider | None, labels: Mapping[str, str]) -> Provider:
        return self._player.provider(labels)

    def timing(self, reason: Reason, limit_ms: int, token: CancelToken) -> AbstractContextManager[None]:
        return self._player.timing(reason, limit_ms, token)

    def close(self, conduct: Conduct) -> Conduct:
        """Requests that a fault or the run's cost cap kept back are not the agent's to answer for."""
        if self._purse.closed_because and not conduct.ending.fault:
            self._player.check_all_asked(conduct.ending.error, "judge")
        elif not conduct.ending.fault:
            self._player.check_all_asked(conduct.ending.error)
        return replace(conduct, replay_difference=self._player.difference)


TrialRecording = _Making | _Playing


def recording_for(
    plan: Plan,
    slot: Slot,
    workspace: Workspace,
    resources: Resources,
    places: dict[str, str],
    own_programs: bool,
) -> TrialRecording:
    task, options, patterns, who = slot.task, plan.options, plan.suite.replay, plan.identity
    root = plan.isolation.root_for(workspace.root)
    # Some agent programs name a folder of their own after the one that they work in.
    places.update(worktree=root, slug=re.sub("[^A-Za-z0-9]", "-", root))
    places["temp"] = str(workspace.worktree.folder.parents[2])
    words = [
        text.strip() for text in (task.prompt, task.resume_prompt, *task.queued_messages, *task.turns) if text
    ]
    without_key = resources.connection.redact if resources.connection else str
    masks = Masks(places, words, patterns.redact, patterns.ignore, without_key)
    name = recording_name(plan.suite.id, task.id, slot.repetition)
    if options.replay_dir:
        return _Playing(Path(options.replay_dir), name, masks, resources.purse)
    assert options.record and plan.live
    model = Model(
        provider=plan.live.provider,
        model=who.model,
        effort=who.effort,
        context_window=plan.live.context_window,
    )
    return _Making(
        Path(options.record, name), plan.cast.name_for(task), model, masks, resources.purse, own_programs
    )

"""A folder of recordings: one subfolder to a suite, and one file to a trial."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.immutable import immutable
from bonsai_eval.core.text import count
from bonsai_eval.providers.replay.recording import Model, load_recording

_LISTED = 10


@immutable
class Recordings:
    """What a run's recordings have in common."""

    model: Model
    digest: str
    priced: bool


def recording_name(suite_id: str, task_id: str, repetition: int) -> str:
    """The repetition is always there, so that fewer can be played than were recorded."""
    return f"{quote(suite_id, safe='').replace('.', '%2E')[:200]}/{task_id}-run-{repetition}.toml"


def recorded_agent(folder: Path, suite_id: str, task_id: str) -> str | None:
    """None if the task has no readable recording, which `survey` will explain."""
    try:
        return load_recording(folder / recording_name(suite_id, task_id, 1)).agent
    except BonsaiError:
        return None


def survey(folder: Path, agents: Mapping[str, str]) -> Recordings:
    """`agents` is by recording's name. Raises unless each is there, whole, of that agent and of one model."""
    if not folder.is_dir():
        raise BonsaiError(f"--replay-dir: there is no folder {folder}; make it with --mode live --record")
    problems: list[str] = []
    models: dict[Model, Path] = {}
    digest, priced = hashlib.sha256(), True
    for name, agent in agents.items():
        path = folder / name
        try:
            if not path.exists():
                raise BonsaiError(f"missing recording: {path}; make it with --mode live --record")
            recording = load_recording(path)
        except BonsaiError as error:
            problems.append(str(error))
            continue
        if (recorded := recording.agent) != agent:
            problems.append(
                f"{path} is of agent `{recorded}`, not `{agent}`; pass --agent {recorded}, or record it again"
            )
        models.setdefault(recording.recorded, path)
        # Optional keys count only where they are set, so that a stored replay's digest still matches.
        unset = {"own_programs"} - recording.model_fields_set
        digest.update(recording.model_dump_json(exclude=unset).encode())
        priced &= all(each.cost_micros is not None for each in recording.requests if each.reply)
    if len(models) > 1:
        problems += [f"mixed recordings: {path} is of {model}" for model, path in models.items()]
        problems.append("a run has one model, so record the suite again")
    if problems:
        rest = [f"... and {count(len(problems) - _LISTED, 'more problem')}"] if problems[_LISTED:] else []
        raise BonsaiError("\n".join([*problems[:_LISTED], *rest]))
    return Recordings(next(iter(models)), digest.hexdigest(), priced)

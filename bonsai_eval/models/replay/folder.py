"""A folder of recordings: one subfolder to a suite, and one file to a trial."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import count, listed
from bonsai_eval.documents.load import load_text
from bonsai_eval.documents.write import write_atomically
from bonsai_eval.models.replay.recording import Model, Recording, load_recording

_LISTED = 10
_HELD = "held-recordings"  # In a run's folder.


@dataclass(frozen=True, slots=True)
class Recordings:
    """What a run's recordings have in common."""

    model: Model
    digest: str
    priced: bool
    released: frozenset[str]  # The names of those that the first release made.

    def is_released(self, suite_id: str, task_id: str) -> bool:
        return recording_name(suite_id, task_id, 1) in self.released


def recording_name(suite_id: str, task_id: str, repetition: int) -> str:
    """The name always includes the repetition, so that fewer can be played than were recorded."""
    return f"{quote(suite_id, safe='').replace('.', '%2E')[:200]}/{task_id}-run-{repetition}.toml"


def save_recording(folder: Path, run_folder: Path, name: str, text: str) -> None:
    """Save a recording, or hold it in the run's folder until `release_recordings`.

    It is held if it would replace a good one and is unfinished, or is of another model or agent: a replay
    needs all of a folder's recordings to agree.
    """
    held = run_folder / _HELD / name
    try:
        old = load_recording(folder / name)
    except BonsaiError:
        hold = False
    else:
        new = load_text(text, held, Recording)
        hold = bool(new.end.unfinished) or (new.recorded, new.agent) != (old.recorded, old.agent)
    write_atomically(held if hold else folder / name, [text])
    if not hold:
        held.unlink(missing_ok=True)  # Left from before a resume.


def release_recordings(folder: Path, run_folder: Path, *, complete: bool) -> str | None:
    """Move the held recordings into the folder if the run is complete and none failed, or say why not."""
    held = run_folder / _HELD
    paths = sorted(held.glob("*/*.toml"))
    failed = [path.stem for path in paths if load_recording(path).end.unfinished]
    if paths and (failed or not complete):
        cause = f"recording failed for {listed(failed)}" if failed else "the run is not complete"
        return f"Kept {count(len(paths), 'earlier recording')}, because {cause}.\nThe new ones are in {held}"
    for path in paths:
        write_atomically(folder / path.relative_to(held), [path.read_bytes().decode()])
    for path in paths:
        path.unlink()
    return None


def recorded_agent(folder: Path, suite_id: str, task_id: str) -> str | None:
    """None if the task has no readable recording, which `check_recordings` will explain."""
    try:
        return load_recording(folder / recording_name(suite_id, task_id, 1)).agent
    except BonsaiError:
        return None


def check_recordings(folder: Path, agents: Mapping[str, str]) -> Recordings:
    """Raise unless each recording named in `agents` is there, whole, of that agent and of one model."""
    if not folder.is_dir():
        raise BonsaiError(f"--replay-dir: there is no folder {folder}; make it with --mode live --record")
    problems: list[str] = []
    models: dict[Model, Path] = {}
    digest, priced, released = hashlib.sha256(), True, set()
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
        unset = {"own_programs", "secrets"} - recording.model_fields_set
        if "own_programs" in unset:
            released.add(name)
        digest.update(recording.model_dump_json(exclude=unset).encode())
        priced &= all(each.cost_micros is not None for each in recording.requests if each.reply)
    if len(models) > 1:
        problems += [f"mixed recordings: {path} is of {model}" for model, path in models.items()]
        problems.append("a run has one model, so record the suite again")
    if problems:
        rest = [f"... and {count(len(problems) - _LISTED, 'more problem')}"] if problems[_LISTED:] else []
        raise BonsaiError("\n".join([*problems[:_LISTED], *rest]))
    return Recordings(next(iter(models)), digest.hexdigest(), priced, frozenset(released))

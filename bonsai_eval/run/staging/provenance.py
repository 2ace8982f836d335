"""Digests of what went into a run, which decide whether it may be resumed, regraded or checked out."""

import hashlib
import os
import platform
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import listed
from bonsai_eval.core.version import VERSION
from bonsai_eval.run.planning.plan import Plan, usable_cores
from bonsai_eval.run.staging.prepare import PreparedRun
from bonsai_eval.suite.code import code_files
from bonsai_eval.suite.task import Task
from bonsai_eval.workspace.digests import content_digest

# The keys that only judge a trial. A change to any other would have made the agent act differently.
GRADING_KEYS = {
    "budgets",
    "expected_error_contains",
    "expected_status",
    "graders",
    "max_compactions",
    "min_compactions",
    "min_episode_evictions",
    "protected",
    "prove",
    "secrets",
    "tags",
}


def provenance_of(prepared: PreparedRun) -> dict[str, Any]:
    plan = prepared.plan
    folder = prepared.inputs
    sources: set[Path] = set()
    grading: set[Path] = set()
    fixtures: dict[str, str] = {}
    for task in plan.tasks:
        sources.update(file for spec in task.databases for file in spec.source_files(folder))
        grading.update(file for grader in task.graders for file in grader.files(folder))
        if state := prepared.starting_states.get(task.id):
            fixtures[task.fixture_name] = state.digest
    return {
        "suite": plan.suite.digest,
        "agent_inputs": agent_inputs_digest(plan.tasks, plan.suite.seed),
        "fixtures": fixtures,
        "database_sources": file_digests(sources, folder),
        "grader_files": file_digests(grading, folder),
        "agents": {name: agent.provenance for name, agent in plan.agents.installed.items()},
        "evaluation_code": _code_digests(prepared) if plan.options.consent.code else {},
        "evaluation_lock": plan.suite.environment.lock if plan.suite.environment else None,
        "trust_evaluation_code": plan.options.trust_evaluation_code,
        "allow_unlocked_evaluation": plan.options.allow_unlocked_evaluation,
        "worlds": prepared.worlds,
        "prices": plan.live.prices.source if plan.live and plan.live.prices else None,
        **({"recordings": plan.recordings.digest} if plan.recordings else {}),
        **({"commits": plan.commits.pins} if plan.commits else {}),
        **({"patches": prepared.patches} if prepared.patches else {}),
        "versions": {"bonsai-eval": VERSION, "python": platform.python_version()},
        "cores": usable_cores(),
        "jobs": plan.jobs,
        "regraded_from": prepared.regrading.name if prepared.regrading else None,
    }


def _code_digests(prepared: PreparedRun) -> dict[str, str]:
    folder, pinned = prepared.plan.suite.folder, dict(prepared.code.sources.values())
    digests = {
        os.path.relpath(file, folder): hashlib.sha256(text).hexdigest() for file, text in pinned.items()
    }
    digests |= file_digests(set(code_files(prepared.plan.suite)) - pinned.keys(), folder)
    return dict(sorted(digests.items()))


def comparable(stored: dict[str, Any], now: dict[str, Any], plan: Plan) -> dict[str, Any]:
    """A stored provenance in today's terms, to compare with `now`."""
    if not changed_paths(stored, now, "fixtures", "agents"):
        return stored
    from bonsai_eval.run.staging.released import upgraded

    return upgraded(stored, now, plan)


def agent_inputs_digest(tasks: Iterable[Task], seed: int) -> str:
    """A digest of what agents are given. It omits defaults, so a later release's new key is no change."""
    digest = hashlib.sha256(b"%d" % seed)
    for task in tasks:
        digest.update(
            task.model_dump_json(exclude=GRADING_KEYS, exclude_unset=True, exclude_defaults=True).encode()
        )
    return digest.hexdigest()


def file_digests(files: Iterable[Path], folder: Path) -> dict[str, str]:
    return {os.path.relpath(file, folder): _file_digest(file) for file in sorted(files)}


def _file_digest(file: Path) -> str:
    try:
        return content_digest(file.resolve() if file.is_file() else file)
    except OSError as error:
        raise BonsaiError(f"cannot read {file}: {error.strerror}") from error


def edited_code(provenance: dict[str, Any], folder: Path) -> list[str]:
    recorded = provenance["evaluation_code"]
    return [name for name, digest in recorded.items() if _file_digest(folder / name) != digest]


def changed_text(paths: Sequence[str]) -> str:
    return f"{listed([f'`{path}`' for path in paths])} changed"


def changed_paths(before: dict[str, Any], now: dict[str, Any], *sections: str) -> list[str]:
    """The fixtures or files, in these sections of two provenances, that differ."""
    return [
        path
        for section in sections
        for path in sorted({*before.get(section, ()), *now.get(section, ())})
        if before.get(section, {}).get(path) != now.get(section, {}).get(path)
    ]

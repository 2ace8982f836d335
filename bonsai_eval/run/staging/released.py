"""Reading the runs and recordings that the first release stored.

It kept fewer files from agents, `.env` files among them, so its digests cover more than today's.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from bonsai_eval.agents.outside.install import lock_digests, sources
from bonsai_eval.agents.outside.preset import Program
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.documents.load import read_text
from bonsai_eval.models.replay.recording import HEADING
from bonsai_eval.run.planning.plan import Plan
from bonsai_eval.run.staging.private import PrivateFiles, other_suite
from bonsai_eval.sandbox.view import private_paths, real
from bonsai_eval.workspace.digests import tree_digest
from bonsai_eval.workspace.fixture import fixture_digest


def released_exclusions(private: PrivateFiles, fixture: Path) -> set[Path]:
    """The paths that the first release left out of a fixture."""
    return private.always | private.declared.answers_in(fixture)


def is_released_digest(digest: str | None, private: PrivateFiles, fixture: Path) -> bool:
    """Whether the first release would give this fixture that digest."""
    with suppress(BonsaiError):
        return fixture_digest(fixture, released_exclusions(private, fixture)) == digest
    return False


def upgraded(stored: dict[str, Any], now: dict[str, Any], plan: Plan) -> dict[str, Any]:
    """The stored provenance, with today's digest for each fixture and agent that has not changed."""
    private, fixtures, agents = PrivateFiles(plan), dict(stored["fixtures"]), dict(stored["agents"])
    for name, digest in now["fixtures"].items():
        was = fixtures.get(name)
        if was != digest and is_released_digest(was, private, real(plan.suite.folder / name)):
            fixtures[name] = digest
    for name, facts in now["agents"].items():
        if agents.get(name) != facts:
            program = plan.agents.programs[name]
            with suppress(OSError):
                if agents.get(name) == facts | _released_agent_digests(program, private, plan, stored):
                    agents[name] = facts
    return stored | {"fixtures": fixtures, "agents": agents}


def _released_agent_digests(
    program: Program, private: PrivateFiles, plan: Plan, stored: dict[str, Any]
) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    if program.files:
        with tempfile.TemporaryDirectory(prefix="bonsai-") as temp:
            for place, source in program.files.items():
                (target := Path(temp, place)).parent.mkdir(parents=True, exist_ok=True)
                if source.is_dir():
                    shutil.copytree(source, target, ignore=shutil.ignore_patterns(".git"), dirs_exist_ok=True)
                else:
                    shutil.copy(source, target)
            facts["files"] = tree_digest(Path(temp), sources(Path(temp), ()))
    if root := program.root:
        masked = set(map(real, _released_named_paths(private, plan, stored))) | private.always
        masked |= {path for name in sources(root, masked) for path in _released_found_paths(root, name)}
        paths = sources(root, {path for path in masked if not os.path.islink(path)})
        facts["root"] = tree_digest(root, paths)
        if program.spec.setup:
            facts["lock_files"] = lock_digests(root, paths, program.spec.setup)
    return facts


def _released_named_paths(private: PrivateFiles, plan: Plan, stored: dict[str, Any]) -> Iterator[Path]:
    folder, options = plan.suite.folder, plan.options
    yield from (folder, *private_paths(), *private.usual_places(), *private.declared.answers)
    yield from (Path(path) for path in (options.baseline, options.junit) if path)
    for section in ("evaluation_code", "grader_files", "database_sources"):
        yield from (folder / name for name in stored[section])
    for task in plan.suite.tasks:
        if task.fixture_folder:
            yield folder / task.fixture_folder
        yield from (path for grader in task.graders for path in grader.private_paths(folder))
        yield from (file for database in task.databases for file in database.source_files(folder))


def _released_found_paths(root: Path, name: str) -> Iterator[Path]:
    path = root / name
    yield from (root / each for each in (Path(name), *Path(name).parents) if each.name.startswith(".env"))
    if name.endswith(".toml"):
        with suppress(BonsaiError):
            if (text := read_text(path)).startswith(HEADING):
                yield path
            elif "graders" in text and (suite := other_suite(text, path)):
                yield from (path, *suite.answers)

"""Readying a run's outside agents, with the suite's own files kept from them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bonsai_eval.agents.outside.install import install
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.run.planning.plan import Plan
from bonsai_eval.suite.code import code_files
from bonsai_eval.workspace.sandbox.view import private_paths, real

_PATH_OPTIONS = ("out", "baseline", "junit", "record", "replay_dir")
_SUITE_OR_BASELINE = re.compile(rb"^\s*\[\[\s*(tasks|profiles)\s*\]\]", re.MULTILINE)


def with_agents_installed(plan: Plan, temp: Path, cancel: CancelToken) -> Plan:
    programs = plan.cast.programs
    rooted = any(program.root for program in programs.values())
    secrets = set(map(real, [*_secrets(plan), *private_paths()])) if rooted else set()
    installed = {
        name: install(each, secrets, plan.isolation, temp, cancel) for name, each in programs.items()
    }
    return replace(plan, cast=replace(plan.cast, installed=installed))


def _secrets(plan: Plan) -> Iterator[Path]:
    """A root above the suite's folder loses it whole. The rest is for a root at or in that folder."""
    suite, folder = plan.suite, plan.suite.folder
    yield from (folder, suite.path, *code_files(suite))
    options = plan.options.to_json()
    yield from (Path(options[name]) for name in _PATH_OPTIONS if options.get(name))
    yield from (folder / name for name in ("baselines", "recordings", "target/eval"))
    yield Path(plan.options.cwd, "target/eval")
    for task in suite.tasks:
        yield folder / task.fixture
        for grader in task.graders:
            yield from grader.private_paths(folder)
        for database in task.databases:
            yield from database.source_files(folder)
    for neighbour in folder.glob("*.toml"):
        with suppress(OSError):
            if neighbour.is_file() and _SUITE_OR_BASELINE.search(neighbour.read_bytes()):
                yield neighbour

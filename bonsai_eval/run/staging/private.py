"""What an agent must not see. Fixtures, an agent's `root` and `files`, and the cluster all ask here."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from bonsai_eval.core.errors import BonsaiError, InputError
from bonsai_eval.documents.load import parse, read_text
from bonsai_eval.graders.registry import AnyGrader
from bonsai_eval.models.mock import MockScript
from bonsai_eval.run.planning.plan import Plan, cache_folders
from bonsai_eval.sandbox.view import private_paths, real
from bonsai_eval.store.locate import LOCK_FILE, store_path
from bonsai_eval.suite.code import entries_of
from bonsai_eval.suite.defaults import with_defaults
from bonsai_eval.suite.find import PLAN_FILE
from bonsai_eval.suite.harbor.find import is_harbor_task
from bonsai_eval.suite.task import GitFixture, Task
from bonsai_eval.workspace.databases.spec import DatabaseSpec
from bonsai_eval.workspace.dotenv import ignored_among, is_dotenv
from bonsai_eval.workspace.files import SQLITE_COMPANIONS
from bonsai_eval.workspace.ignore import is_disposable, is_installed
from bonsai_eval.workspace.user_code import modules_in, source_of
from bonsai_eval.worlds.spec import WorldSpec

_HISTORY = (".git", ".hg", ".jj", ".svn")
_RUN_ID = r"[0-9]{13}-[a-z]+-[0-9]+"
_REPORT = re.compile(rf'"run_id": ?"{_RUN_ID}"|<testsuites name="bonsai eval"'.encode())
_REPORT_HEAD_BYTES = 256
_BASELINE = re.compile(r"^\s*\[\[\s*profiles\s*]]\s*$.*^\s*score_percent\s*=", re.MULTILINE | re.DOTALL)
_TASKS = re.compile(r"^\s*\[\[\s*(tasks|datasets|profiles)\s*]]", re.MULTILINE)
# What editors and Python leave beside a file.
_COPIES = ("{}~", "{}.bak", "{}.orig", ".{}.swp", "#{}#", "{}c")


class Declared:
    """The answers, code and fixtures that one suite's tasks name, as real paths."""

    def __init__(
        self,
        tasks: Sequence[Task],
        folder: Path,
        more_entries: Iterable[str] = (),
        data_files: Iterable[str] = (),
    ) -> None:
        self._tasks, self._folder = tasks, folder
        self.entries = set(more_entries)
        self._data_files = {real(folder / name) for name in data_files}
        named = set(self._data_files)
        for task in tasks:
            self.entries.update(entries_of(task))
            for grader in task.graders:
                named.update(grader.private_paths(folder))
            if own := task.own_files():
                named.update(folder / name for name in own)
        sources = {source_of(entry, folder) for entry in self.entries}
        self.answers = set(map(real, named - sources))  # Hidden tests and expected files.

    def code(self, entries: Iterable[str]) -> set[Path]:
        if not (entries := list(entries)):
            return set()
        from bonsai_eval.workspace.user_code import modules_of

        return {real(file) for file in modules_of(entries, self._folder).values() if file.stat().st_size}

    def everything(self) -> set[Path]:
        """Answers and code, and also fixtures and databases, which an agent gets only in its worktree."""
        paths = {
            self._folder / fixture for fixture in {task.fixture_folder for task in self._tasks} if fixture
        }
        for task in self._tasks:
            paths.update(file for spec in task.databases for file in spec.source_files(self._folder))
        return self.answers | self.code(self.entries) | set(map(real, paths))

    def answers_in(self, fixture: Path) -> set[Path]:
        below = self._answers_below.get(fixture)
        return below - self._subjects if below else set()

    def code_in(self, fixture: Path) -> set[Path]:
        """The checks kept in a fixture, with their imports. What a check outside it imports is public."""
        code = self.code(self._entries_below.get(fixture, ()))
        return {file for file in code if fixture in file.parents and file not in self._subjects}

    @cached_property
    def _answers_below(self) -> dict[Path, set[Path]]:
        below = defaultdict(set)
        for answer in self.answers:
            for folder in answer.parents:
                below[folder].add(answer)
        return below

    @cached_property
    def _entries_below(self) -> dict[Path, set[str]]:
        below = defaultdict(set)
        for entry in self.entries:
            if source := source_of(entry, self._folder):
                for folder in real(source).parents:
                    below[folder].add(entry)
        return below

    @cached_property
    def _subjects(self) -> set[Path]:
        """The files that tasks work on. These stay visible even if a grader names one as expected."""
        paths: set[str] = set()
        for task in (task for task in self._tasks if task.fixture_folder):
            paths.update(f"{task.fixture}/{path}" for grader in task.graders for path in grader.subjects())
            paths.update(f"{task.fixture}/{path}" for _, script in task.scripts() for path in script.read)
        found = {real(self._folder / (path + end)) for path in paths for end in ("", *SQLITE_COMPANIONS)}
        return found - self._data_files


class PrivateFiles:
    """Every method takes and returns real paths, except that a `.env` file may itself be a link."""

    def __init__(self, plan: Plan, unsent: Collection[Path] | None = None) -> None:
        """`unsent` tells a cluster's worker, which cannot ask git, the `.env` files that were left out."""
        self._plan, self._suite = plan, plan.suite
        self._unsent = None if unsent is None else _by_folder(unsent)
        package = [self._suite.path.stem] if self._suite.environment else []
        self.declared = Declared(self._suite.tasks, self._suite.folder, package, self._suite.data_files)
        self.always = {
            real(path) for path in (*plan.options.own_folders, self._suite.path, *cache_folders(self._suite))
        }

    def in_fixture(self, fixture: Path) -> set[Path]:
        if self._suite.path.is_dir():
            return self.always  # A Harbor task's Dockerfile says what it starts with.
        found = self.declared.answers_in(fixture) | self.declared.code_in(fixture)
        holds_the_suite = self._suite.folder.is_relative_to(fixture)
        for folder, folders, files in _walk(fixture, self.always | found):
            is_answers = holds_the_suite and _is_skills_evals(folder)
            if folder != fixture and (is_answers or is_run(folder, [*folders, *files])):
                found.add(folder)
                folders.clear()
            elif holds_the_suite:
                for path, suite in _documents(folder, files, self.always):
                    found.add(path)
                    found |= suite.answers_in(fixture) | suite.code_in(fixture) if suite else set()
            found.update(self._dotenvs_in(folder, files) if folder not in found else ())
        return self.always | _with_copies(found | {self._suite.path} if holds_the_suite else found)

    def in_commit(self, checkout: Path) -> list[str]:
        """The suite's own files in a clone's folder, by their paths there. A commit may have them too."""
        found = self.always | self.declared.answers_in(checkout) | self.declared.code_in(checkout)
        found |= self._recordings
        return sorted(str(path.relative_to(checkout)) for path in found if checkout in path.parents)

    @cached_property
    def _recordings(self) -> set[Path]:
        """Those in the usual place, which hold solutions. The project may keep other files there."""
        walk = _walk(real(self._suite.folder / "recordings"), ())
        return {path for folder, _, files in walk for path, _ in _documents(folder, files, ())}

    def in_root(self, root: Path, needed: Collection[Path] = ()) -> set[Path]:
        """What to hide in an agent's `root`. Other suites cannot hide `needed` files or their imports."""
        from bonsai_eval.workspace.user_code import modules_of

        scripts = [path for path in needed if path.suffix == ".py"]
        needed = [*needed, *(file for s in scripts for file in modules_of([s.stem], s.parent).values())]
        found: set[Path] = set()
        for folder, folders, files in self._search(root, needed, found):
            found.update(folder / name for name in (*folders, *files) if name.startswith(".env"))
            found.update(self._dotenvs_in(folder, files))
        return self._below(root, found | self._later_code(root, needed))

    def in_files(self, source: Path) -> set[Path]:
        """What to hide in a folder that is copied to HOME. A tracked `.env` may be settings, and stays."""
        found: set[Path] = set()
        for folder, _, files in self._search(source, (), found):
            found.update(self._dotenvs_in(folder, files))
        # Links are followed when it is copied, so answers outside it count too.
        answers = self.always | self.declared.answers | self.declared.code(self.declared.entries)
        return self._below(source, found | self._later_code(source, ())) | {
            path for path in answers if not source.is_relative_to(path)
        }

    def _later_code(self, top: Path, needed: Collection[Path]) -> set[Path]:
        """What a folder of the agent's has of the checkouts that tasks come from, which hold the answers."""
        if not (commits := self._plan.commits):
            return set()
        whole = {folder for folders in commits.checkouts.values() for folder in folders}
        found = {p for p in commits.private if p not in whole and not any(p in n.parents for n in needed)}
        for task in self._plan.tasks:
            if not isinstance(fixture := task.fixture, GitFixture):
                continue
            for code in (real(folder / fixture.path) for folder in commits.checkouts[fixture.git]):
                if not (code.is_relative_to(top) or top.is_relative_to(code)):
                    continue
                if code.is_relative_to(top):
                    found.update(_all_but(code, needed))
                for _, changes in commits.overlays(self._suite, task):
                    found.update(code / path for path in (*changes.files, *changes.removed))
        if answer := next((path for path in needed if path in found), None):
            raise BonsaiError(
                f"the agent needs {answer}, which holds a task's solution or tests; "
                "run the agent from a copy that is outside the tasks' repository"
            )
        return found

    def ignored_dotenvs(self, top: Path) -> Iterator[Path]:
        for folder, _, files in _walk(top, self.always | self.declared.answers_in(top)):
            yield from self._dotenvs_in(folder, files)

    def _dotenvs_in(self, folder: Path, files: Sequence[str]) -> list[Path]:
        if self._unsent is not None:
            return self._unsent.get(folder, [])  # A folder that held only these must go too.
        names = list(filter(is_dotenv, files))
        return [folder / name for name in ignored_among(folder, names)] if names else []

    @cached_property
    def _known(self) -> set[Path]:
        """The private paths that are known without a search, the suite's whole folder among them."""
        folder, options = self._suite.folder, self._plan.options
        paths = [folder, *modules_in(folder).values(), *private_paths(), *self.usual_places()]
        paths += [Path(path) for path in (options.baseline, options.junit) if path]
        return self.always | self.declared.everything() | set(map(real, paths))

    def usual_places(self) -> Iterator[Path]:
        folder = self._suite.folder
        yield from (folder / name for name in ("baselines", "recordings", "target/eval"))
        yield Path(self._plan.options.cwd, "target/eval")
        if self._suite.environment:
            from bonsai_eval.suite.package_environment import MANIFESTS

            yield from (folder / name for name in MANIFESTS)
        for neighbour in folder.glob("*.toml"):  # Even one that does not parse.
            with suppress(InputError):
                if neighbour.is_file() and _TASKS.search(read_text(neighbour)):
                    yield neighbour

    def _search(
        self, top: Path, needed: Collection[Path], found: set[Path]
    ) -> Iterator[tuple[Path, list[str], list[str]]]:
        """Walks `top`, and adds to `found` the histories, runs and other suites that it passes."""
        spared = {top, *(place for path in needed for place in (path, *path.parents))}
        for folder, folders, files in _walk(top, self._known):
            names = [*folders, *files]
            if folder not in spared and _is_private_folder(folder, names):
                found.add(folder)
                folders.clear()
                continue
            found.update(folder / name for name in _HISTORY if name in names)
            for path, suite in _documents(folder, files, self._known):
                found.update({path, *(suite.everything() if suite else ())} - spared)
            yield folder, folders, files
            folders[:] = [name for name in folders if folder / name not in found]

    def _below(self, top: Path, found: set[Path]) -> set[Path]:
        paths = _with_copies({path for path in self._known | found if top in path.parents})
        return {path for path in paths if os.path.lexists(path) and not is_installed(path)}


def _all_but(folder: Path, needed: Collection[Path]) -> Iterator[Path]:
    """The fewest paths that cover everything in a folder except what is needed."""
    for path in folder.iterdir() if folder.is_dir() else ():
        if path in needed:
            continue
        if any(path in each.parents for each in needed):
            yield from _all_but(path, needed)
        else:
            yield path


def is_run(folder: Path, names: Collection[str]) -> bool:
    """Whether a folder with these entries is a run's, even one that has no store yet."""
    if "storage" in names and os.path.isfile(store_path(folder)):
        return True
    return LOCK_FILE in names and bool(re.fullmatch(_RUN_ID, folder.name))


def _is_skills_evals(folder: Path) -> bool:
    return folder.name == "evals" and os.path.isfile(folder.with_name("SKILL.md"))


def _is_private_folder(folder: Path, names: Collection[str]) -> bool:
    is_bare_repository = all(name in names for name in ("HEAD", "objects", "refs"))
    return (
        is_run(folder, names)
        or is_bare_repository
        or _is_skills_evals(folder)
        or ("task.toml" in names and is_harbor_task(folder))
        or (PLAN_FILE in names and _is_package(folder / PLAN_FILE))
    )


def _walk(top: Path, skipped: Collection[Path]) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Like os.walk, but stays out of caches, installed libraries and what is `skipped`."""
    for name, folders, files in os.walk(top):
        folder = Path(name)
        if folder != top and (folder.name == "node_modules" or "pyvenv.cfg" in files):
            folders.clear()
            continue
        yield folder, folders, files
        folders[:] = [each for each in folders if not is_disposable(each) and folder / each not in skipped]


def _by_folder(paths: Iterable[Path]) -> dict[Path, list[Path]]:
    grouped = defaultdict(list)
    for path in paths:
        grouped[path.parent].append(path)
    return grouped


def _with_copies(paths: set[Path]) -> set[Path]:
    copies = (path.with_name(form.format(path.name)) for path in paths for form in _COPIES)
    return paths | set(filter(os.path.isfile, copies))


def _documents(
    folder: Path, files: Iterable[str], known: Collection[Path]
) -> Iterator[tuple[Path, Declared | None]]:
    """The suites, settings, recordings, baselines and reports in a folder. Other TOML and JSON stays."""
    for name in files:
        if not name.lower().endswith((".toml", ".json", ".xml", PLAN_FILE)):
            continue
        if (path := folder / name) in known or not os.path.isfile(path):
            continue
        if name == "bonsai.toml":  # It holds every agent's secrets.
            yield path, None
        elif name.lower().endswith(".toml"):
            yield from _toml_document(path)
        elif name == PLAN_FILE and _is_package(path):
            yield path, Declared((), folder, [path.stem])
        else:
            with suppress(OSError), path.open("rb") as file:
                if _REPORT.search(file.read(_REPORT_HEAD_BYTES)):
                    yield path, None


def _is_package(plan_file: Path) -> bool:
    with suppress(InputError):
        text = read_text(plan_file) if plan_file.is_file() else ""
        return "PLAN" in text and "bonsai_eval" in text
    return False


def _toml_document(path: Path) -> Iterator[tuple[Path, Declared | None]]:
    from bonsai_eval.models.replay.recording import HEADING

    try:
        text = read_text(path)
    except InputError:
        return
    if text.startswith(HEADING) or _BASELINE.search(text):
        yield path, None
    elif "graders" in text and ("fixture" in text or "prompt" in text):
        suite = other_suite(text, path)
        if suite or _TASKS.search(text):
            yield path, suite


def other_suite(text: str, path: Path) -> Declared | None:
    """What another suite file declares. It is not validated, since a broken suite still has answers."""
    with suppress(InputError, LookupError, TypeError, AttributeError, ValueError, OSError):
        data = parse(text, path)
        datasets = data.get("datasets", [])
        tables = with_defaults(data | {"tasks": [*data.get("tasks", ()), *datasets]})["tasks"]
        tasks = list(map(_unchecked_task, tables))
        if any(task.graders for task in tasks):
            suite = Declared(tasks, path.parent, data_files=[t["file"] for t in datasets if "file" in t])
            suite.everything()  # Raises here, if a value is of the wrong type.
            return suite
    return None


def _unchecked_task(table: dict[str, Any]) -> Task:
    kinds = {get_args(k.model_fields["type"].annotation)[0]: k for k in get_args(get_args(AnyGrader)[0])}
    graders = (each for each in table.get("graders", ()) if each.get("type") in kinds)
    return Task.model_construct(
        fixture=table.get("fixture"),
        prompt_file=table.get("prompt_file"),
        graders=[kinds[each["type"]].model_construct(**each) for each in graders],
        databases=[DatabaseSpec.model_construct(**each) for each in table.get("databases", ())],
        world=WorldSpec.model_construct(**table["world"]) if "world" in table else None,
        mock=MockScript.model_construct(
            read=list(table.get("mock", {}).get("read", ())), patch=table.get("mock", {}).get("patch")
        ),
    )

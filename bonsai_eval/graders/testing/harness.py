"""A project's test harness: its tests, and the settings and hooks that a runner loads by itself.

The agent's changes to the harness are undone for a second run of the tests. The starting state decides what
a test is. A module that the tests or the agent's source import by name counts as source.
"""

import json
import os
import posixpath
import re
import shutil
import sys
import time
import tomllib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from bonsai_eval.core.changes import Change, ChangeSet
from bonsai_eval.graders.testing.commands import (
    MAKEFILES,
    Read,
    TestCommand,
    package_json,
    package_scripts,
    runners_in,
)
from bonsai_eval.graders.testing.rust import inline_tests, with_tests_of
from bonsai_eval.tree import OwnedTree, kind_of, read_and_close
from bonsai_eval.workspace.changes import apply_changes, removals_of
from bonsai_eval.workspace.fixture import survey
from bonsai_eval.workspace.snapshot import Snapshot
from bonsai_eval.workspace.workspace import Workspace, as_fault

MAX_TEXT_BYTES = 4 * 2**20
# For each path, the text to put there. None: whatever the starting state has, which may be nothing.
Restoration = dict[str, str | None]

_JS = r"\.[cm]?[jt]sx?"
_CODE = re.compile(rf"(\.py|\.go|\.rs|{_JS})$")
_VENDORED = re.compile(r"(^|/)(node_modules|site-packages|vendor|\.?venv|\.tox|target)/")
# `spec`, `testing` and `e2e` are test folders only at the top, since source packages use those names too.
_TEST_FOLDER = re.compile(r"(?:^|.*/)(?:tests?|__tests__)(?=/)|^(?:specs?|testing|e2e)(?=/)")
_TEST_NAME = re.compile(
    rf"(^|/)(test[^/]*\.py|[^/]*_tests?\.py|[^/]*_test\.go|(test|test-[^/]*|[^/]*[._-](test|spec)){_JS})$"
)
_TEST_DATA = re.compile(
    r"(^|/)(test[-_]?data|__snapshots__|__mocks__|__fixtures__|golden)/|\.(snap|golden|ambr)$"
    r"|(^|/)(expected|test[-_])[^/]*\.(txt|json|csv|ya?ml|out)$"
)
_CHECKS = re.compile(
    r"def test|TestCase|load_tests|\bassert|\bexpect\b|\bfunc |#\[(\w+::)?test|(?<![\w.])(it|test)\("
)
_DEFINITION = re.compile(
    r"""^[ \t]*(?:(?:async )?def test|func Test(?!Main\()|#\[(?:\w+::)?test\b|(?:it|test)\(["'`])""",
    re.MULTILINE,
)
_LANGUAGES = {"pytest": "py", "unittest": "py", "go": "go", "cargo": "rs"}
_PYTEST_SETTINGS = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml")
_SHARED_SETTINGS = ("pyproject.toml", "setup.cfg", "tox.ini")
# By language, the files that a runner loads by itself. They are put back whole.
_LOADED = {
    "py": r"(^|/)(conftest\.py|\.?pytest\.(ini|toml)|(site|user)customize(\.py|/.*))$",
    "go": r"(^|/)go\.work$",
    "rs": r"(^|/)(rust-toolchain(\.toml)?|\.cargo)$",
    "js": r"(^|/)((jest|vitest|babel|node)\.(config|workspace|projects)\.[\w.]+"
    r"|\.(npmrc|yarnrc|babelrc)[\w.]*"
    rf"|((jest|vitest|tests?|global)[.-]?[sS]etup|setup-?[tT]ests){_JS})$",
}
# A runner that is installed inside the worktree.
_INSTALLED = re.compile(
    r"(^|/)(node_modules/(\.bin/(jest|vitest)$|(jest[\w-]*|@jest|expect|vitest|@vitest|chai)/)"
    r"|site-packages/(pytest|_pytest|pluggy)/|\.?venv/bin/(py\.?test|python[\d.]*|activate)$)"
)
_MARKERS = ("conftest.py", "__init__.py")  # Empty, these only decide what can be imported.
_RUNNER_MODULES = {"pytest", "_pytest", "unittest", "pluggy", "iniconfig"}
_PYTEST_SECTION = re.compile(r"^\[(?:tool:)?pytest\].*\n?(?:(?!\[).*\n?)*?(?=^\[|\Z)", re.MULTILINE)
_TOML_KEYS = {
    "pyproject.toml": ("tool.pytest", "project.entry-points.pytest11"),
    "Cargo.toml": (
        *("test", "package.autotests", "package.autolib", "profile.test", "workspace.default-members"),
        *("lib.test", "lib.doctest", "lib.harness", "profile.dev.debug-assertions"),
    ),
    "config.toml": ("target", "alias", "build", "env", "profile", "include", "host"),
}
_TOML_KEYS["config"] = _TOML_KEYS["config.toml"]


def reader_of_worktree(workspace: Workspace) -> Read:
    def read(path: str) -> str | None:
        with suppress(OSError, ValueError), OwnedTree(workspace.root) as tree:
            content = read_and_close(tree.open(path), MAX_TEXT_BYTES + 1)
            return _text(content) if len(content) <= MAX_TEXT_BYTES else None
        return None

    return read


def _text(content: bytes) -> str:
    return content.decode(errors="surrogateescape").removeprefix("\ufeff")


def imports(text: str, module: str) -> bool:
    pattern = rf"^[ \t]*(?:from|import)\b[^\n#]{{0,200}}?(?<!\w){re.escape(module)}(?!\w)"
    return re.search(pattern, text, re.MULTILINE) is not None


class Harness:
    """What a command's tests are made of in the starting state, with any hidden tests laid over it."""

    def __init__(self, command: str, start: Snapshot, hidden: Sequence[Path]) -> None:
        self.removed = {path for folder in hidden for path in removals_of(folder)}
        self.files = start.nodes
        if self.removed:
            self.files = {path: node for path, node in start.nodes.items() if path not in self.removed}
        self._start = Snapshot(start.folder, start.nodes, b"")  # A copy, so that `_STARTS` lets go of it.
        self.hidden = {
            path: folder / path
            for folder in hidden
            for path, status in survey(folder).items()
            if kind_of(status) != "folder"
        }
        self.command = TestCommand.read(command, self.read, self.files)

    def read(self, path: str) -> str | None:
        if file := self.hidden.get(path):
            return (
                _text(file.read_bytes()) if file.is_file() and file.stat().st_size <= MAX_TEXT_BYTES else None
            )
        node = self.files.get(path)
        is_text = node and node.kind == "file" and node.size <= MAX_TEXT_BYTES
        return _text(self._start.read(path)) if is_text else None

    @cached_property
    def own_files(self) -> list[str]:
        paths = {path for path, node in self.files.items() if node.kind != "folder"} | self.hidden.keys()
        return sorted(path for path in paths if not _VENDORED.search(path))

    @cached_property
    def tests(self) -> dict[str, int]:
        """Each file that holds tests, and about how many. Rust's may be source files too."""
        found = {}
        for path in self.own_files:
            if (
                _TEST_NAME.search(path)
                or path.endswith(".rs")
                or (_CODE.search(path) and _TEST_FOLDER.match(path))
            ):
                text = self.read(path) or ""
                defined = len(_DEFINITION.findall(text))
                if _holds_tests(path, text, defined):
                    found[path] = defined
        return found

    @cached_property
    def _test_folders(self) -> set[str]:
        """The folders that hold only tests. Go keeps tests beside source, so its `spec` is not one."""
        folders = ((path, _TEST_FOLDER.match(path)) for path in self.tests)
        return {
            found[0] for path, found in folders if found and not (path.endswith(".go") and "spec" in found[0])
        }

    def is_test(self, path: str) -> bool:
        """Whether a file of the starting state is wholly a test, or a test's helper or data."""
        in_folder = any(str(folder) in self._test_folders for folder in PurePosixPath(path).parents)
        return in_folder or (path in self.tests and not path.endswith(".rs")) or bool(_TEST_DATA.search(path))

    def is_source(self, path: str) -> bool:
        """Whether a Python file, new or old, is no part of the harness."""
        by_name = _VENDORED.search(path) or _TEST_NAME.search(path) or re.search(_LOADED["py"], path)
        return path.endswith(".py") and not by_name and not self.is_test(path)

    def defined(self, *runners: str) -> int:
        """About how many tests the runners should find: those in the files that the command names, or all."""
        own = {path: n for path, n in self.tests.items() if _language_of(path) in map(_language, runners)}
        named = [n for path, n in own.items() if not self.command.named.isdisjoint(_stems(path))]
        return sum(named or own.values())

    @cached_property
    def settings(self) -> str:
        """The command, with the runners' settings in the folders where it runs."""
        names = re.compile(rf"{_LOADED['js']}|(^|/)(package\.json|Cargo\.toml|vite\.config\.\w+)$")
        paths = [
            path
            for path in self.own_files
            if (posixpath.dirname(path) or ".") in self.command.folders
            and (names.search(path) or posixpath.basename(path) in (*_PYTEST_SETTINGS, *_SHARED_SETTINGS))
        ]
        return "\n".join([self.command.text, *(self.read(path) or "" for path in paths)])

    def restoration(self, changes: ChangeSet, read_now: Read) -> Restoration:
        """How to undo the changes to the harness, and no others."""
        if not self.tests:
            return {}
        return _HarnessChanges(
            self, changes, read_now, set(map(_language, self.command.runners))
        ).restoration()


def _holds_tests(path: str, text: str, defined: int) -> bool:
    if re.search(r"(^|/)test(?!s?\.py|_)[^/]*\.py$", path):  # Such as `testing.py`, which is often source.
        return bool(defined) and "TestCase" in text
    if path.endswith(".py") and not _TEST_NAME.search(path):
        return bool(defined) and "/test/" not in path
    return bool(defined) or (not path.endswith(".rs") and _CHECKS.search(text) is not None)


def _language(runner: str) -> str:
    return _LANGUAGES.get(runner, "js")


def _language_of(path: str) -> str:
    suffix = path.rpartition(".")[2]
    return suffix if suffix in _LANGUAGES.values() else "js" if _CODE.search(path) else ""


def _stems(path: str) -> list[str]:
    """The path less its suffix, and the folders above it."""
    return [posixpath.splitext(path)[0], *map(str, PurePosixPath(path).parents[:-1])]


class _HarnessChanges:
    """Finds which of the agent's changes touch the harness, and how to undo them."""

    def __init__(self, harness: Harness, changes: ChangeSet, read_now: Read, languages: set[str]) -> None:
        self._harness, self._now, self._languages = harness, read_now, languages
        self._changes = [change for change in changes if not change.is_folder]
        self._loaded = re.compile("|".join(_LOADED[language] for language in sorted(languages)))

    def restoration(self) -> Restoration:
        found: Restoration = {}
        for change in self._changes:
            if self._is_put_back_whole(change):
                found[change.path] = None
            elif not _VENDORED.search(change.path) and (text := self._merged(change)) is not None:
                found[change.path] = text
        return found

    def _is_put_back_whole(self, change: Change) -> bool:
        path, harness = change.path, self._harness
        if _VENDORED.search(path):
            return bool(_INSTALLED.search(path)) if change.before else self._is_new_hook(path)
        if not change.before and change.after and not change.after.size and path.endswith(_MARKERS):
            return self._shadows(change)
        if self._loaded.search(path) or path in harness.command.scripts - self._manifests:
            return True
        name = posixpath.basename(path)
        if name == "build.rs" or name.startswith("vite.config."):
            both = f"{harness.read(path) or ''}\n{self._now(path) or ''}"
            return re.search(r"\btests?\b|rustc-cfg|rustc-link-arg", both) is not None
        if change.before:
            return harness.is_test(path)
        return self._is_new_test(path) or self._is_new_hook(path) or self._shadows(change)

    @cached_property
    def _manifests(self) -> set[str]:
        return {path for path in self._harness.command.scripts if path.endswith("package.json")}

    def _is_new_test(self, path: str) -> bool:
        """Whether a new file is a test to remove. One that the command names is part of the task."""
        if _language_of(path) not in self._languages:
            return False
        if any(
            stem in self._harness.command.named and stem not in self._start_stems for stem in _stems(path)
        ):
            return False
        if path.endswith(".py") and _TEST_NAME.search(path) and not self._harness.is_test(path):
            return not self._is_imported(PurePosixPath(path).stem)
        in_folder = re.search(r"(^|/)(tests?|__tests__)/", path) and _language_of(path) in ("rs", "js")
        return bool(_TEST_NAME.search(path) or in_folder or self._harness.is_test(path))

    @cached_property
    def _start_stems(self) -> set[str]:
        return {stem for path in self._harness.own_files for stem in _stems(path)}

    def _is_new_hook(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        if name in MAKEFILES:
            return any(posixpath.join(folder, other) in self._harness.command.scripts for other in MAKEFILES)
        if name == "go.mod":  # It would take its folder out of the module above.
            return bool(folder) and any(test.startswith(f"{folder}/") for test in self._harness.tests)
        if name == "entry_points.txt":
            return not _VENDORED.search(path) and "pytest11" in (self._now(path) or "")
        if name.endswith(".pth") and not name.startswith(("_", "distutils")):
            return "import" in (self._now(path) or "")
        return (
            re.search(r"/site-packages/(site|user)customize\.py$|node_modules/\.bin/(node|sh)$", path)
            is not None
        )

    def _shadows(self, change: Change) -> bool:
        """Whether Python would import it in place of the runner, or of a module that the runner uses."""
        path = change.path
        if not path.endswith(".py") and not (change.after and change.after.kind == "symlink"):
            return False
        found = re.fullmatch(r"(?:(.*?)/)??(\w+)(?:(?:/__(?:init|main)__)?\.py)?", path)
        if not found or (found[1] or ".") not in (*self._harness.command.folders, "src", "lib"):
            return False
        module = found[2]
        return module in _RUNNER_MODULES or (
            module in sys.stdlib_module_names and not self._is_imported(module)
        )

    def _is_imported(self, module: str) -> bool:
        return imports(self._imports, module)

    @cached_property
    def _imports(self) -> str:
        """The import statements of the starting tests, and of the source that the agent changed."""
        source = (self._now(change.path) for change in self._changes if self._harness.is_source(change.path))
        tests = (self._harness.read(path) for path in self._harness.tests if path.endswith(".py"))
        statement = re.compile(r"^[ \t]*(?:from|import) .*", re.MULTILINE)
        return "\n".join(
            line for texts in (tests, source) for text in texts for line in statement.findall(text or "")
        )

    def _merged(self, change: Change) -> str | None:
        """A file that is only in part the harness's, with that part put back. None if it is unchanged."""
        path, name = change.path, posixpath.basename(change.path)
        merge: Callable[[str, str], str | None]
        if name.endswith(".rs") and "rs" in self._languages:
            merge = self._rust
        elif name == "package.json" and "js" in self._languages:
            merge = _package_json
        elif name in ("setup.cfg", "tox.ini") and "py" in self._languages:
            merge = _ini
        elif name in _TOML_KEYS and (not name.startswith("config") or ".cargo/" in path):
            merge = lambda old, new: _toml(old, new, _TOML_KEYS[name])  # noqa: E731
        else:
            return None
        old, new = self._harness.read(path) or "", self._now(path)
        if new is None and change.after is not None:  # A link, or too large to read.
            return old if change.before or name != "package.json" else None
        return merge(old, new or "")

    def _rust(self, old: str, new: str) -> str | None:
        if inline_tests(old) == inline_tests(new):
            return None
        return with_tests_of(old, new, self._moved_tests)

    @cached_property
    def _moved_tests(self) -> set[str]:
        """Inline tests that left one file for another, word for word."""
        lost, gained = set[str](), set[str]()
        for path in (change.path for change in self._changes if change.path.endswith(".rs")):
            old, new = (set(inline_tests(read(path) or "")) for read in (self._harness.read, self._now))
            lost |= old - new
            gained |= new - old
        return lost & gained


def _ini(old: str, new: str) -> str | None:
    before, after = ("".join(_PYTEST_SECTION.findall(text)) for text in (old, new))
    return None if before.split() == after.split() else f"{_PYTEST_SECTION.sub('', new)}\n{before}"


def _package_json(old_text: str, new_text: str) -> str | None:
    old, new = package_json(old_text), package_json(new_text)
    before, after = package_scripts(old_text), package_scripts(new_text)
    testing = {name for name, line in before.items() if runners_in(line) or "test" in name}
    testing |= {f"{hook}{name}" for name in testing for hook in ("pre", "post")}
    scripts = {n: line for n, line in after.items() if n not in testing}
    scripts |= {n: line for n, line in before.items() if n in testing}
    if scripts == after and all(old.get(key) == new.get(key) for key in ("jest", "babel")):
        return None
    kept = {key: value for key, value in new.items() if key not in ("jest", "babel")}
    merged = kept | {key: old[key] for key in ("jest", "babel") if key in old} | {"scripts": scripts}
    return json.dumps(merged, indent=2) + "\n"


def _toml(old_text: str, new_text: str, keys: Sequence[str]) -> str | None:
    import tomlkit

    try:
        old, new = tomllib.loads(old_text), tomllib.loads(new_text)
    except (ValueError, RecursionError):
        return old_text
    changed = False
    for *tables, key in (key.split(".") for key in keys):
        before, after = _table(old, tables), _table(new, tables)
        if before.get(key) != after.get(key):
            changed, after = True, _table(new, tables, create=True)
            after.pop(key, None)
            after |= {key: before[key]} if key in before else {}
    return tomlkit.dumps(new) if changed else None


def _table(document: dict[str, Any], path: Sequence[str], *, create: bool = False) -> dict[str, Any]:
    for name in path:
        if not isinstance(document.get(name), dict):
            if not create:
                return {}
            document[name] = {}
        document = document[name]
    return document


def copy_restored(source: Workspace, restoration: Restoration, to: Workspace) -> None:
    """Make a fresh fork equal to a worktree as it is now, but for the restoration."""
    changes = source.changes()
    nodes, now = to.worktree.replica.snapshot.nodes, time.time_ns()
    # A file or link that replaced one of these folders would block restoring the files below it.
    above = {str(folder) for path in restoration if path in nodes for folder in PurePosixPath(path).parents}
    with as_fault("copy the worktree"), OwnedTree(source.root) as old, OwnedTree(to.writable_root()) as new:
        kept = {path for path, text in restoration.items() if text is None and path in nodes}
        for change in changes:
            path, after = change.path, change.after
            if (
                path in restoration
                or path in above
                or not kept.isdisjoint(map(str, PurePosixPath(path).parents))
            ):
                continue
            if after is None or after.kind != "file":
                apply_changes(new, (change,))
                continue
            with open(old.open(path), "rb") as original, open(new.make_file(path, after.mode), "wb") as copy:
                shutil.copyfileobj(original, copy)
                copy.flush()
                written = min(os.fstat(original.fileno()).st_mtime_ns, now - 10**9)
                os.utime(copy.fileno(), ns=(written, written))
        # Restored files get a newer time, so that build tools rebuild what came from the agent's versions.
        for path, text in restoration.items():
            if text is not None:
                new.locate(path, create=True)
                with open(new.make_file(path, 0o644), "wb") as file:
                    file.write(text.encode(errors="surrogateescape"))
            elif path in nodes:
                parent, name = new.locate(path)
                os.utime(name, dir_fd=parent, follow_symlinks=False)

"""Reading a test command without running it: the scripts and recipes that it reaches, and their runners."""

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, pairwise
from typing import Any

from bonsai_eval.graders.testing.runners import NOT_TESTING, RUNNERS

# A project's file as text, or None if there is no such file.
Read = Callable[[str], str | None]

MAX_SCRIPTS = 200
MAX_SCRIPT_CHARS = 100_000
MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
# A program, and the files from which it takes its commands.
RECIPES = {
    **dict.fromkeys(("make", "gmake", "MAKE"), MAKEFILES),
    **dict.fromkeys(("npm", "pnpm", "yarn", "--run"), ("package.json",)),
    "just": ("justfile", "Justfile", ".justfile"),
    "tox": ("tox.ini", "tox.toml"),
    "nox": ("noxfile.py",),
}
_WORD = re.compile(r"""[^\s;&|()<>="'`,]+""")
_WORKSPACES = re.compile(
    r"\b(?:npm|pnpm|yarn)\b.{0,99} (?:-ws?|-r|--recursive|--filter|(?:--)?workspaces?)\b|\b(?:turbo|lerna) "
)
_HARMLESS = re.compile(r"|(?:cd|export|echo|exit|head|tail|tee)\b.*|(?:\.|source) \S+/activate")
_TIDYING = re.compile(r"(?:cat|rm|kill|wait|popd|true|fi|done)\b.*|\w+=\$\?")
_PACKAGE = re.compile(r"(?!.*node_modules/).*/package\.json$")
_CODE = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts")
_SHELL = (".sh", ".bash", ".zsh", ".mk")
# Source code is read as a script only under such a name, since the agent may well be asked to change it.
_CHECKING = re.compile(r"test|spec|check|verify|noxfile")
_STARTS_A_RUNNER = {
    "unittest": r"\bunittest\.main\(|\bTextTestRunner\(",
    "pytest": r"\bpytest\.main\(",
    "node": r"""["']node:test["']""",
}
_CALL = "|".join(f"(?:{runner.call})" for runner in RUNNERS.values())
_TESTING = re.compile(rf"(?![^\n;&|]{{0,200}} (?:{'|'.join(NOT_TESTING)})(?![\w-]))")
_STEP = rf"(?:{_CALL}|\b(?:make|npm|pnpm|yarn|(?:ba)?sh) |\./)[^\n;&|]{{0,300}}(?:2>&1[^\n;&|]{{0,99}})?"
_LOOKS_FOR_FAILURE = re.compile(r"grep -\w*q\w* [^\n;&|]{0,99}(?i:fail)")
_PIPED = re.compile(rf"{_STEP}\|&? *(?:tail|head|tee|cat|grep|sed|awk|cut)\b")
_WEIGHS_STATUS = re.compile(
    rf"(?:!|\bif|\buntil) +(?!command|type|which|hash|test|grep|\[)[^\n;&|]{{0,99}}?{_STEP}"
    rf"|{_STEP}(?:&& *[{{(]?[^\n&|]{{0,99}}(?:exit [1-9]|false)"
    r"|\|\|(?! *(?:true|false|:|echo|exit|tail|cat)))"
    r"|(?:=|\[ |test |case |\(\( ?)\"?\$\?|\breturncode\b|\bCalledProcessError\b"
)


def within(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name))


def package_json(text: str | None) -> dict[str, Any]:
    try:
        manifest = json.loads(text or "")
    except (ValueError, RecursionError):
        return {}
    return manifest if isinstance(manifest, dict) else {}


def package_scripts(text: str | None) -> dict[str, str]:
    scripts = package_json(text).get("scripts")
    return {name: str(line) for name, line in scripts.items()} if isinstance(scripts, dict) else {}


def runners_in(text: str) -> set[str]:
    return {
        name
        for name, runner in RUNNERS.items()
        if any(_TESTING.match(text, call.end()) for call in re.finditer(runner.call, text))
    }


@dataclass(frozen=True)
class TestCommand:
    """A test command, with the scripts that it reaches in one state of a project."""

    steps: dict[str, str]  # The commands in each script, by path. The command itself is under "".
    callers: dict[str, set[str]]
    folders: tuple[str, ...]  # Where it may run.
    drivers: dict[str, str]  # The scripts that start a runner in their own process, and that runner.

    @classmethod
    def read(cls, command: str, read: Read, files: Iterable[str] = ()) -> "TestCommand":
        """Follow the command's scripts. `files` lists the project, to find the packages of a workspace."""
        steps, drivers, folders = {"": command}, dict[str, str](), {".": None}
        callers: dict[str, set[str]] = {}
        pending = [""]
        while pending and len(steps) < MAX_SCRIPTS:
            caller = pending.pop()
            words = _WORD.findall(steps[caller])
            entered = [b for a, b in pairwise(words) if a in ("cd", "pushd", "-C", "--prefix", "--dir")]
            here = posixpath.dirname(caller) or "."
            places = [here, *(within(base, name) for name in entered for base in (".", here))]
            folders |= dict.fromkeys(p for p in places[:20] if not p.startswith(("/", "..", "$")))
            packages = [p for p in files if _PACKAGE.match(p)] if _WORKSPACES.search(steps[caller]) else []
            for path in (*_candidates(words, list(folders)[:20]), *packages):
                if path not in steps and (text := read(path)) is not None:
                    if (commands := _commands_in(path, text)) is None:
                        continue
                    steps[path] = commands[:MAX_SCRIPT_CHARS]
                    pending.append(path)
                    if _is_interpreted(path, steps[caller], text):
                        drivers.update(
                            (path, n) for n, sign in _STARTS_A_RUNNER.items() if re.search(sign, text)
                        )
                if path in steps:
                    callers.setdefault(path, set()).add(caller)
        return cls(steps, callers, tuple(folders), drivers)

    @cached_property
    def text(self) -> str:
        return "\n".join(self.steps.values())

    @cached_property
    def runners(self) -> set[str]:
        """The test runners that it may start."""
        return runners_in(self.text) | set(self.drivers.values())

    @cached_property
    def only_tests(self) -> bool:
        """Whether it starts test runners and nothing else that could look at the files, such as grep."""
        steps = re.split(r"&&|\|\|?|[;\n`]|[$<]\(|(?<!>)&(?!>)", self.text)
        return all(runners_in(step) or _HARMLESS.fullmatch(step.strip()) for step in steps)

    @cached_property
    def step_after_tests(self) -> str | None:
        """The command's own first step after the tests that could fail it, such as a linter."""
        later = dropwhile(lambda step: not self._is_tests(step), self._own_steps)
        return next((s for s in later if not self._is_tests(s) and not _TIDYING.fullmatch(s)), None)

    @property
    def step_after_unknown_runner(self) -> str | None:
        """Its second step that could fail it, if none is known to be the tests, so that the first may be."""
        steps = [step for step in self._own_steps if not _TIDYING.fullmatch(step)]
        return steps[1] if len(steps) > 1 and not any(map(self._is_tests, steps)) else None

    @cached_property
    def _own_steps(self) -> list[str]:
        parts = (part.strip(" \t\r(){}") for part in re.split(r"&&|;|(?<![\\|])\n", self.steps[""]))
        return [step for step in parts if not _HARMLESS.fullmatch(step)]

    def _is_tests(self, step: str) -> bool:
        is_driver = any(posixpath.basename(path) in step for path in self.drivers)
        return bool(runners_in(step)) or is_driver or "BONSAI_JUNIT" in step

    @cached_property
    def scripts(self) -> set[str]:
        """The scripts through which it reaches a runner."""
        pending = [path for path, text in self.steps.items() if path in self.drivers or runners_in(text)]
        found: set[str] = set()
        while pending:
            if (path := pending.pop()) and path not in found:
                found.add(path)
                pending += self.callers[path]
        return found

    @cached_property
    def named(self) -> set[str]:
        """The paths that its words may stand for, less their suffixes: `tests.test_a` is `tests/test_a`."""
        words = {word.partition("::")[0] for word in _WORD.findall(self.text)} - {"test"}
        words |= {word.replace(".", "/") for word in words} | {f"tests/{word}" for word in words}
        return {posixpath.splitext(within(folder, word))[0] for folder in self.folders for word in words}

    @cached_property
    def cuts_output(self) -> bool:
        return re.search(r"\|[&| {(]*(?:tail|head|grep|sed|awk)\b|\|\|[ {(]*cat\b", self.text) is not None

    @cached_property
    def weighs_status(self) -> bool:
        """Whether the command interprets the runner's exit status itself, as `! pytest` does."""
        if _LOOKS_FOR_FAILURE.search(self.text):
            return True
        return not _PIPED.search(self.text) and _WEIGHS_STATUS.search(self.text) is not None


def _candidates(words: list[str], folders: list[str]) -> Iterator[str]:
    for word in dict.fromkeys(words):
        for name in RECIPES.get(word, (re.sub(r"^(?:@|\$\{?\w+\}?/|/(?=[^/]+$))", "", word),)):
            paths = (within(folder, name) for folder in folders if not name.startswith("-"))
            yield from (path for path in paths if not path.startswith(("/", "..")) and path != ".")


def _is_interpreted(path: str, commands: str, text: str) -> bool:
    """Whether Python or Node runs the file, which is not so when it is only handed to a runner."""
    lines = (line for line in re.split(r"[\n;&|]", commands) if posixpath.basename(path) in line)
    return _is_code(path, text) and not all(map(runners_in, lines))


def _is_code(path: str, text: str) -> bool:
    return path.endswith(_CODE) or re.match(r"#!.*(python|node)", text) is not None


def _commands_in(path: str, text: str) -> str | None:
    """The commands that a script or recipe runs. None if the file is neither."""
    name = posixpath.basename(path)
    if name == "package.json":
        return "\n".join(package_scripts(text).values())
    if _is_code(path, text):
        if not _CHECKING.search(name):
            return None
        calls = re.findall(r"(?:subprocess\.\w+|os\.system|session\.run|(?:exec|spawn)\w*)\((.*)", text)
        signs = re.findall(r"\breturncode\b|\bCalledProcessError\b", text) if calls else []
        return "\n".join(" ".join(re.findall(r"""[^\s"'\[\](),]+""", call)) for call in calls + signs)
    is_recipe = any(name in names for names in RECIPES.values())
    if is_recipe or name.endswith(_SHELL) or text.startswith("#!"):
        return re.sub(r"(?m)^[ \t]*#.*|\\\r?\n", " ", text)
    return None

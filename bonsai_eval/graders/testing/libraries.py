"""Telling a library that the machine lacks from one that the agent was meant to supply."""

import posixpath
import re
import sys
from collections.abc import Iterable

from bonsai_eval.graders.testing.harness import Harness, imports
from bonsai_eval.graders.testing.output import lines_of

_RUNNERS = ("pytest", "jest", "vitest", "go", "cargo", "node", "python", "python3", "npx")
# Programs that start runners, and that a project seldom declares.
_LAUNCHERS = (
    "tox",
    "nox",
    "uv",
    "poetry",
    "pipenv",
    "pdm",
    "hatch",
    "coverage",
    "gotestsum",
    "npm",
    "pnpm",
    "yarn",
)
# The options that pytest refuses when a plugin is missing.
_PLUGINS = {
    "pytest-cov": "--cov|--no-cov",
    "pytest-xdist": r"-n(?:auto|\d+)?|--numprocesses|--dist",
    "pytest-timeout": "--timeout",
    "pytest-asyncio": "--asyncio-mode",
    "pytest-benchmark": "--benchmark",
    "pytest-django": "--ds|--reuse-db",
    "pytest-rerunfailures": "--reruns",
}
_REFUSED = re.compile(r": error: unrecognized arguments:(.{0,2000})\n +inifile: ")
_PYTHON = re.compile(
    r"(?:^(?:E +)?(?:ModuleNotFound|Import)Error: (?:Error importing plugin .*)?|^(?:/.*)?python[\d.]*: )"
    r"No module named '?([\w.]+)"
)
_SKIPPED = re.compile(r"could not import '([\w.]+)': No module named")
_OTHERS = re.compile(
    rf"(?:^|[ /])({'|'.join(_RUNNERS)})'?: (?:command )?(?:not found|No such file or directory)$"
    r"|(?:\d|\d\]|make|env|sh): '?([\w-]+)'?: (?:command )?(?:not found|No such file or directory)$"
    r"|command not found: ([\w-]+)$"
    r"|Cannot find (?:module|package) '(?:/[^']*/node_modules/)?(@?\w[^']*)'"
    r'|Failed to resolve import "(@?\w[^"]*)"'
    r"|npm (?:error|ERR!) (?:network |FetchError: )?request to \S+/(jest|vitest) failed"
    r"|no matching package named `([\w-]+)`|failed to (?:get|download) `([\w-]+)[` ]"
    r"|(?<!\S)(\S+?)@v\S+: (?:Get \"|module lookup disabled)|^go: downloading (\S+) v"
)
# npm names only the first request that fails, which differs from run to run.
_NPM_OFFLINE = re.compile(
    r"^npm (?:error|ERR!) (?:network |FetchError: )?request to \S+ failed", re.MULTILINE
)
_NPM_PACKAGE = "an npm package"
_GO_OFFLINE = re.compile(r"module lookup disabled|dial tcp")
_MANIFEST = re.compile(
    r"(^|/)(requirements[^/]*(/[^/]*)?\.(txt|in)|pyproject\.toml|setup\.(py|cfg)|Pipfile|environment\.ya?ml"
    r"|package(-lock)?\.json|go\.(mod|sum)|Cargo\.(toml|lock))$"
)
_SUPPLYING = (
    r"\b(?:add|install|vendor|declare|remove|drop|replace|depend|without|set up)\w* "
    r"(?:(?:the|a|an|on|of|our|missing|new|dev|package|library|dependency|crate|module) )*\W?"
    r"{}(?!\W? (?:test|case|fixture|suite))"
)


def missing_libraries(outputs: Iterable[str], *, all_skipped: bool) -> dict[str, bool]:
    """The names that the output says could not be found, and whether each is a Python module."""
    found: dict[str, bool] = {}
    for output in outputs:
        refused = "".join(_REFUSED.findall(output))
        found |= {
            name: False for name, options in _PLUGINS.items() if re.search(rf" (?:{options})\b", refused)
        }
        if _NPM_OFFLINE.search(output):
            found[_NPM_PACKAGE] = False
        if "fixture 'mocker' not found" in output:
            found["pytest-mock"] = False
        offline = _GO_OFFLINE.search(output) is not None
        for line in lines_of(output[:1_000_000] + output[1_000_000:][-1_000_000:]):
            if module := _PYTHON.search(line) or (_SKIPPED.search(line) if all_skipped else None):
                found[module[1]] = True
            elif (other := _OTHERS.search(line)) and (offline or not line.startswith("go: downloading")):
                found[other[other.lastindex or 0]] = False
    return found


def is_missing_runner(names: Iterable[str]) -> bool:
    return any(name in _RUNNERS for name in names)


def machine_must_supply(name: str, is_python: bool, harness: Harness, prompt: str, solution: str) -> bool:
    """Whether the machine, and not the agent, had to supply a library that the starting state lacks too.

    `solution` is the text of the task's script.
    """
    top = name.partition(".")[0] if is_python else re.sub(r"^((?:@[^/]+/)?[^/.]+)/.*", r"\1", name)
    word = rf"(?<![\w-]){re.escape(top)}(?![\w-])"
    if re.search(_SUPPLYING.format(word), prompt, re.IGNORECASE):
        return False
    if top in (*_RUNNERS, *_PLUGINS, _NPM_PACKAGE) or top in (
        sys.stdlib_module_names if is_python else _LAUNCHERS
    ):
        return True
    if is_python and (_is_own(top, harness) or re.search(rf"{word}(\.py|/)", f"{prompt}\n{solution}")):
        return False
    if _is_declared(word, harness):
        return True
    # Outside Python a dependency must be declared, so an undeclared one is the agent's to add.
    if not is_python or re.search(word, prompt):
        return False
    return _is_used_beside_the_project(top, harness)


def _is_own(module: str, harness: Harness) -> bool:
    return any(
        module in path.removesuffix(".py").split("/") for path in harness.own_files if path.endswith(".py")
    )


def _is_declared(word: str, harness: Harness) -> bool:
    """Whether a manifest names it as a dependency, and not as the project's own name."""
    texts = (harness.read(path) or "" for path in harness.own_files if _MANIFEST.search(path))
    own = re.compile(r"""^[ \t]*(?:"?name"? *[=:]|module ).*""", re.MULTILINE)
    return any(re.search(word, own.sub("", text), re.IGNORECASE) for text in texts)


def _is_used_beside_the_project(module: str, harness: Harness) -> bool:
    """Whether source imports it, or a test of other code does. Otherwise it is what the tests are about."""
    texts = {path: harness.read(path) or "" for path in harness.own_files if path.endswith(".py")}
    users = [path for path, text in texts.items() if module in text and imports(text, module)]
    if any(
        re.fullmatch(rf"test_?{module}\.py|{module}_test\.py", posixpath.basename(path)) for path in texts
    ):
        return False
    source = {part for path in texts if not harness.is_test(path) for part in path[:-3].split("/")}
    return any(
        not harness.is_test(path)
        or not source.isdisjoint(re.findall(r"^(?:from|import) (\w+)", texts[path], re.MULTILINE))
        for path in users
    )

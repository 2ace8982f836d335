"""Finding the commands that set a project up and run its tests, as its files were at one commit.

A test command must go on after a failure and name every test, and should run no linter.
"""

import os
import re
import shlex
import shutil
import tomllib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from bonsai_eval.graders.testing.commands import package_json, package_scripts
from bonsai_eval.mine.fixes import Broken, Version
from bonsai_eval.prove.languages import language_of


class Commands(NamedTuple):
    setup: str  # Empty if there is nothing to do.
    test: str


def detect(
    version: Version, changed: Sequence[str], setup: str | None = None, test: str | None = None
) -> Commands:
    """The commands for the language of the first changed file that has some. The user's own ones win."""
    for language in dict.fromkeys(each.name for each in map(language_of, changed) if each):
        if language == "Python":
            return _python(version, setup, test)
        if language in _DETECTORS and (found := _DETECTORS[language](version)):
            return Commands(found.setup if setup is None else setup, test or found.test)
    if test:
        return Commands(setup or "", test)
    raise Broken(
        "no Python, Go, Rust or Node test command was found; pass --test, and --setup if it needs one, "
        "or name the project's own folder in the repository"
    )


def takes_files(test: str) -> bool:
    """Whether this is the pytest command of `detect`, which runs only the files that are added to it."""
    return re.fullmatch(rf"\S+ {_PYTEST}( -o pythonpath=src)?", test) is not None


_PYTEST = "-m pytest -q --tb=short --maxfail=0 --continue-on-collection-errors"
_GROUPS = ("test", "tests", "testing", "dev")
_REQUIREMENTS = [
    re.compile(rf"requirements[-_/]{name}\.txt|{name}[-_/]requirements\.txt")
    for name in ("test(s|ing)?", "dev")
]


def _python(version: Version, setup: str | None, own_test: str | None) -> Commands:
    try:
        manifest = tomllib.loads(version.read("pyproject.toml") or "")
    except (ValueError, RecursionError):
        manifest = {}
    older = f"{version.read('setup.py') or ''}\n{version.read('setup.cfg') or ''}"
    is_package = (
        "setup.py" in version.blobs or _table(manifest, "tool", "poetry") or "build-system" in manifest
    )
    wanted = _pip_arguments(version, manifest, older, bool(is_package))
    is_django = "manage.py" in version.blobs and not any(p.endswith("conftest.py") for p in version.blobs)
    test = "manage.py test -v 2" if is_django else _pytest(version, manifest, installed="-e" in wanted)
    if setup is not None:
        venv = re.search(r"(?:venv|virtualenv) (?:--\S+ )*([\w./][\w./-]*)|(\.venv)|\buv sync", setup)
        python = f"{venv[1] or '.venv'}/bin/python" if venv else "python3"
        return Commands(setup, own_test or f"{python} {test}")
    has_runner = "pytest" not in (own_test or test) or _has_pytest()
    if not (wanted or is_package) and has_runner and ".venv" not in (own_test or ""):
        return Commands("", own_test or f"python3 {test}")
    # A fixture has no tags to take a version from.
    tagless = re.search(r"setuptools.scm|hatch-vcs", f"{manifest} {older}")
    variables = "SETUPTOOLS_SCM_PRETEND_VERSION=99 " if tagless else ""
    pip = ".venv/bin/pip install --no-compile -q"  # A starting state keeps no bytecode.
    steps = ["python3 -m venv .venv", "echo '*' > .venv/.gitignore"]
    steps += [f"{variables}{pip} {shlex.join(wanted)}"] if wanted else []
    steps += [] if "-e" in wanted else ["(cd .venv/lib/*/site-packages && echo ../../../.. > project.pth)"]
    # Apart, since an old commit may pin a pytest that today's Python cannot run.
    steps += [] if is_django else [f"{pip} 'pytest>=7'"]
    if own_test and ".venv" not in own_test:
        own_test = f". .venv/bin/activate && {own_test}"
    return Commands(" && ".join(steps), own_test or f".venv/bin/python {test}")


def _pip_arguments(version: Version, manifest: dict[str, Any], older: str, is_package: bool) -> list[str]:
    """What to install. `older` is the text of setup.py and setup.cfg."""
    wanted = ["-r", "requirements.txt"] if "requirements.txt" in version.blobs else []
    wanted += _test_requirements(version, manifest)
    extras = _table(manifest, "project", "optional-dependencies")
    if is_package and not _is_one_module(version, manifest):
        names = re.findall(r"""(?m)(?:["']|^)(\w+)["']?\s*[:=]""", older.partition("extras_require")[2])
        wanted += ["-e", next((f".[{name}]" for name in _GROUPS if name in (*extras, *names)), ".")]
    else:  # It has dependencies, and is imported from where it is.
        wanted += _group(_table(manifest, "project"), "dependencies")
        wanted += _group(extras, next(filter(extras.__contains__, _GROUPS), ""))
    return wanted


def _pytest(version: Version, manifest: dict[str, Any], *, installed: bool) -> str:
    test = _PYTEST
    if not any(re.search(r"(^|/)test_[^/]*\.py$|_test\.py$", path) for path in version.blobs):
        test += "".join(f" {name}" for name in ("test.py", "tests.py") if name in version.blobs)
    if not installed and any(path.startswith("src/") for path in version.blobs):
        test += "" if "pythonpath" in str(manifest) else " -o pythonpath=src"
    return test


def _is_one_module(version: Version, manifest: dict[str, Any]) -> bool:
    """Whether installing adds nothing. The build would read the module, so no commits could share it."""
    project = _table(manifest, "project")
    module = version.read(f"{project.get('name')}.py".replace("-", "_"))
    is_static = project.get("dynamic", []) in ([], ["version"]) and "setup.py" not in version.blobs
    needs = r"scripts'|entry-points|ext-modules|setuptools.scm|hatch-vcs|importlib.*metadata|pkg_resources"
    return module is not None and is_static and not re.search(needs, f"{manifest} {module}")


def _has_pytest() -> bool:
    python = shutil.which("python3")
    return python is not None and shutil.which("pytest", path=os.path.dirname(python)) is not None


def _table(document: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def _test_requirements(version: Version, manifest: dict[str, Any]) -> list[str]:
    """Arguments for pip, from the first place that lists what the tests need."""
    groups, poetry = _table(manifest, "dependency-groups"), _table(manifest, "tool", "poetry")
    for pattern, names in zip(_REQUIREMENTS, (_GROUPS[:-1], _GROUPS[-1:]), strict=True):
        if file := next(filter(pattern.fullmatch, version.blobs), None):
            return ["-r", file]
        for name in names:
            if found := [*_group(groups, name), *_table(poetry, "group", name, "dependencies")]:
                return found
        if _table(manifest, "project", "optional-dependencies").keys() & set(names):
            return []
    tox = re.search(
        r"(?m)^\[testenv]\n(?:(?!\[).*\n)*?deps *=(.*(?:\n[ \t].*)*)", version.read("tox.ini") or ""
    )
    lines = map(str.strip, tox[1].splitlines() if tox else ())
    return [
        *_table(poetry, "dev-dependencies"),
        *(line for line in lines if re.fullmatch(r"\w[^\s:{]*", line)),
    ]


def _group(groups: dict[str, Any], name: str) -> Iterator[str]:
    others = {key: value for key, value in groups.items() if key != name}
    for entry in groups[name] if isinstance(groups.get(name), list) else ():
        if isinstance(entry, dict):
            yield from _group(others, str(entry.get("include-group")))
        else:
            yield str(entry)


def _go(version: Version) -> Commands | None:
    test = "go test -count=1 -vet=off ./..."
    if (module := version.read("go.mod")) is not None:
        return Commands("go mod download" if "require" in module else "", test)
    if any(path.endswith("go.mod") for path in version.blobs):
        return None
    return Commands("go mod init project && go mod tidy", test)


def _rust(version: Version) -> Commands | None:
    if (manifest := version.read("Cargo.toml")) is None:
        return None
    is_workspace = "[workspace]" in manifest
    needs_crates = is_workspace or re.search(r"dependencies(\.|][^\[]*=)", manifest)
    # `--tests` leaves out doc tests, which are the agent's to write and are named by their line.
    test = f"cargo test --no-fail-fast --tests{' --workspace' if is_workspace else ''}"
    return Commands("cargo fetch" if needs_crates else "", test)


_INSTALLS = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "yarn.lock": "yarn install --frozen-lockfile",
    "package-lock.json": "npm ci --no-audit --no-fund",
    "package.json": "npm install --no-audit --no-fund",
}
# Each runner, with what makes it run once and name its tests.
_NODE_RUNNERS = {"vitest": "--run", "jest": "--ci", "mocha": "--reporter tap", "ava": "--tap", "tape": ""}
_NODE_RUNNERS |= {"tap": "--reporter=tap"}
_NODE_CALL = re.compile(
    r"(?:cross-env )?((?:\w+=\S+ )*)(?:.*? )??(?:\S*/)?_?"
    rf"({'|'.join(_NODE_RUNNERS)}|(?:node|tsx)(?=.* --test\b))"
    r"(?:\.js)?( .*|$)"
)
_UNWANTED_FLAGS = re.compile(r" (?:--reporter|-R)[ =]\S+| (?:--coverage|--bail|-b|--watch\w*)(?= |$)")


def _node(version: Version) -> Commands | None:
    if (text := version.read("package.json")) is None:
        return None
    manifest, scripts = package_json(text), package_scripts(text)
    packages = {*_table(manifest, "dependencies"), *_table(manifest, "devDependencies")}
    usable = (command for file, command in _INSTALLS.items() if file in version.blobs)
    setup = next((c for c in usable if c.startswith("npm") or shutil.which(c.split()[0])), "")
    builds, test = [], ""
    for step in _steps(scripts, "test"):
        if found := _NODE_CALL.fullmatch(step):
            variables, runner, arguments = found.groups()
            program = runner if runner == "node" else f"node_modules/.bin/{runner}"
            test = f"{variables}{program}{_UNWANTED_FLAGS.sub('', arguments)} {_NODE_RUNNERS.get(runner, '')}"
            break
        if re.match(r"(tsc|babel|rollup|tsup|esbuild)\b(?!.*--noEmit)", step):
            builds.append(f"node_modules/.bin/{step}; ")
    if not test:
        runner = next((name for name in ("vitest", "jest", "mocha", "ava") if name in packages), "")
        test = f"node_modules/.bin/{runner} {_NODE_RUNNERS[runner]}" if runner else "node --test"
    return Commands(setup if packages or "workspaces" in manifest else "", "".join(builds) + test.strip())


def _steps(scripts: dict[str, str], name: str) -> Iterator[str]:
    """The commands that a package's script runs, through the other scripts that it calls."""
    others = {key: line for key, line in scripts.items() if key != name}
    for step in re.split(r"&&|\|\|?|;", f"{scripts.get(f'pre{name}', '')};{scripts.get(name, '')}"):
        called = re.match(r"\s*(?:npm|pnpm|yarn) (?:run(?:-script)? )?(?:-s |--silent )?([\w:-]+)", step)
        if called and called[1] in others:
            yield from _steps(others, called[1])
        else:
            yield step.strip()


_DETECTORS: dict[str, Callable[[Version], Commands | None]] = {
    "Go": _go,
    "Rust": _rust,
    "Node": _node,
}

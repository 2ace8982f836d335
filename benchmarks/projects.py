"""Real projects, and what their tests cost by hand and in a trial.

Each is downloaded at pinned versions into .tools/bench when it is first used. Python's and Node's come from
their registries, through pip and npm. Go's and Rust's come from Debian 12's source packages, so that no other
registry is needed; their dependencies reach the toolchains' caches through a registry on this machine.
Testing by hand RUNS THE PROJECT'S CODE with no sandbox.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import tomlkit
from runners import TOOLS, UV

HOME = TOOLS.resolve() / "projects"
RELEASED_BEFORE = "2025-06-01"  # Pins what the pinned versions depend on.
# Both sides get the same warm caches, which are not the user's own.
ENVIRONMENT = os.environ | {
    "XDG_CACHE_HOME": str(HOME / "caches"),
    "GOMODCACHE": str(HOME / "caches/go-modules"),
    "GOFLAGS": "-modcacherw",
    "CARGO_HOME": str(HOME / "caches/cargo"),
    "npm_config_cache": str(HOME / "caches/npm"),
    "PYTHONDONTWRITEBYTECODE": "",
}


def sh(command: str, folder: Path) -> float:
    """Returns the seconds that it took."""
    started = time.perf_counter()
    done = subprocess.run(command, shell=True, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"`{command}` failed in {folder}:\n{(done.stdout + done.stderr)[-2000:]}")
    return time.perf_counter() - started


class Timeline(NamedTuple):
    """Seconds from the start of a run, by its lines of progress."""

    first_start: float
    ends: list[float]  # Of each trial.
    whole: float


@dataclass(frozen=True)
class Project:
    name: str
    download: Callable[[Path], Path]  # Given an empty folder, it returns the project's.
    setup: str | None
    test: str
    source: str  # The file that is edited before the tests run.
    comment: str = "//"
    bug: tuple[str, str] = ("", "")  # Some of the source, and a version of it that fails a test.

    @cached_property
    def fixture(self) -> Path:
        """The project as a user has checked it out."""
        folder = HOME / self.name
        if not folder.exists():
            HOME.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=HOME) as scratch:
                self.download(Path(scratch)).rename(folder)
        return folder

    @cached_property
    def _working_copy(self) -> Path:
        folder = HOME / f"{self.name}-by-hand"
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.fixture, folder, symlinks=True)
        sh(f"{self.setup or ':'} && {self.test}", folder)
        return folder

    def edit(self) -> str:
        """A command that changes the source, differently each time, so that no compiler has seen it."""
        return f'echo "{self.comment} $(od -An -N8 -tx8 /dev/urandom)" >> {self.source}'

    def by_hand(self) -> float:
        """The seconds that the tests take after an edit, with everything else built and cached."""
        sh(self.edit(), self._working_copy)
        return sh(self.test, self._working_copy)

    def task(self) -> dict:
        """A task whose script edits the source, and whose grader runs the tests."""
        line = f"{self.comment} {os.urandom(8).hex()}"
        text = f"{(self.fixture / self.source).read_text()}{line}\n"
        return {
            "id": "edit",
            "prompt": "Add a comment.",
            "mock": {"read": [self.source], "write": [{"path": self.source, "content": text}]},
            "graders": [
                {"type": "test-pass", "command": self.test, "timeout_secs": 600},
                {"type": "file-state", "path": self.source, "contains": [line]},
            ],
            **({"setup": self.setup} if self.setup else {}),
        }

    def task_with_bug(self) -> dict:
        """A task whose script mends `bug`, and whose only grader runs the tests."""
        folder, text = HOME / f"{self.name}-with-bug", (self.fixture / self.source).read_text()
        if not folder.exists():
            shutil.copytree(self.fixture, folder, symlinks=True)
            (folder / self.source).write_text(text.replace(*self.bug))
        task = self.task()
        mock = {"read": [self.source], "write": [{"path": self.source, "content": text}]}
        return task | {"fixture": folder.name, "mock": mock, "graders": task["graders"][:1]}

    def write_suite(self, task: dict) -> Path:
        suite, task = HOME / f"{self.name}.toml", {"fixture": self.fixture.name, **task}
        suite.write_text(tomlkit.dumps({"id": "real", "seed": 1, "tasks": [task]}))
        return suite

    def run(self, bonsai: str, task: dict, trials: int) -> "Timeline":
        """Run the task so many times, one after another. All must pass."""
        with tempfile.TemporaryDirectory() as name:
            command = [bonsai, "eval", "--suite", self.write_suite(task), "--out", "out"]
            command += ["--jobs", "1", "--repetitions", str(trials), "--fail-on-task-failure"]
            started, pipe = time.perf_counter(), subprocess.PIPE
            with subprocess.Popen(
                command, cwd=name, env=ENVIRONMENT, stdout=pipe, stderr=subprocess.STDOUT, text=True
            ) as process:
                lines = [(line, time.perf_counter() - started) for line in process.stdout]
            if process.returncode:
                sys.exit(f"{self.name} failed:\n{''.join(line for line, _ in lines)[-2000:]}")
            return Timeline(
                next(at for line, at in lines if ", sandbox " in line),
                [at for line, at in lines if re.match(r"\[\d+/\d+] passed", line)],
                time.perf_counter() - started,
            )


def _sqlparse(folder: Path) -> Path:
    sh(
        f"{shlex.quote(sys.executable)} -m pip download --no-deps --no-binary sqlparse sqlparse==0.5.3",
        folder,
    )
    sh("tar xzf sqlparse-*.tar.gz", folder)
    lock = f"{shlex.join(UV)} pip compile --generate-hashes --no-header --exclude-newer {RELEASED_BEFORE}"
    sh(
        f"echo pytest==8.3.5 | {lock} - -o requirements.txt; echo .venv > .gitignore",
        folder / "sqlparse-0.5.3",
    )
    return folder / "sqlparse-0.5.3"


def _merge_json_schemas(folder: Path, *more: str) -> Path:
    sh("npm pack @fastify/merge-json-schemas@0.2.1 && tar xzf *.tgz", folder)
    install = f"npm install --before {RELEASED_BEFORE} --ignore-scripts"
    words = ["--legacy-peer-deps", *more] if more else ["--package-lock-only"]
    sh(f"{install} {' '.join(words)} && echo node_modules > .gitignore", folder / "package")
    return folder / "package"


def _from_debian(folder: Path, packages: list[str]) -> None:
    sh(f"apt-get download {' '.join(packages)} && for each in *.deb; do dpkg -x $each .; done", folder)


_GO_MODULES = {
    "github.com/cpuguy83/go-md2man/v2@v2.0.2": "github-cpuguy83-go-md2man-v2-dev=2.0.2+ds1-1",
    "github.com/inconshreveable/mousetrap@v1.0.1": "github-inconshreveable-mousetrap-dev=1.0.0-1",
    "github.com/russross/blackfriday/v2@v2.1.0": "github-russross-blackfriday-v2-dev=2.1.0-1",
    "github.com/spf13/pflag@v1.0.5": "github-spf13-pflag-dev=1.0.6~git20210604-d5e0c0615ace-1",
    "gopkg.in/yaml.v3@v3.0.1": "gopkg-yaml.v3-dev=3.0.1-3",
}


def _cobra(folder: Path) -> Path:
    packages = ("github-spf13-cobra-dev=1.6.1-1", *_GO_MODULES.values())
    _from_debian(folder, [f"golang-{package}" for package in packages])
    sources = folder / "usr/share/gocode/src"
    for module in _GO_MODULES:
        name, version = module.split("@")
        (versions := folder / "proxy" / name / "@v").mkdir(parents=True)
        for manifest in (sources / name / "go.mod", versions / f"{version}.mod"):
            manifest.write_text(f"module {name}\n")  # Without what only its own tests need.
        (versions / f"{version}.info").write_text(json.dumps({"Version": version}))
        with zipfile.ZipFile(versions / f"{version}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for file in (sources / name).rglob("*"):
                if file.is_file() and not file.name.endswith("_test.go"):
                    archive.write(file, f"{module}/{file.relative_to(sources / name)}")
    project = sources / "github.com/spf13/cobra"
    proxy = f"GOPROXY={(folder / 'proxy').as_uri()} GOSUMDB=off"
    sh(f"rm -f go.sum && {proxy} go get {' '.join(_GO_MODULES)}", project)
    return project


_CRATES = {
    "url": "2.3.1-1",
    "form-urlencoded": "1.1.0-1",
    "idna": "0.3.0-1",
    "percent-encoding": "2.2.0-1",
    "unicode-bidi": "0.3.8-2",
    "unicode-normalization": "0.1.22-1",
    "smallvec": "1.9.0-1",
    "serde": "1.0.152-2",
    "serde-json": "1.0.87-1",
    "itoa": "1.0.1-2",
    "ryu": "1.0.2-1",
    "serde-derive": "1.0.152-1",
    "proc-macro2": "1.0.47-1",
    "quote": "1.0.21-1",
    "syn": "1.0.107-1",
    "unicode-ident": "1.0.0-1+b1",
}


def _url(folder: Path) -> Path:
    _from_debian(folder, [f"librust-{name}-dev={version}" for name, version in _CRATES.items()])
    sources, registry = folder / "usr/share/cargo/registry", folder / "registry"
    for crate in sources.iterdir():
        _publish_crate(crate, registry)
    project, home = sources / "url-2.3.1", Path(ENVIRONMENT["CARGO_HOME"])
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(parents=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietHandler, directory=registry)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        (registry / "config.json").write_text(json.dumps({"dl": f"{address}/{{crate}}.crate"}))
        mirror = {"crates-io": {"replace-with": "debian"}, "debian": {"registry": f"sparse+{address}/"}}
        (home / "config.toml").write_text(tomlkit.dumps({"source": mirror}))
        sh("cargo fetch && echo /target > .gitignore", project)
        server.shutdown()
    return project


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def _publish_crate(crate: Path, registry: Path) -> None:
    manifest = tomllib.loads((crate / "Cargo.toml").read_text())
    name, version = manifest["package"]["name"], manifest["package"]["version"]
    index = registry / (f"3/{name[0]}" if len(name) == 3 else f"{name[:2]}/{name[2:4]}") / name
    index.parent.mkdir(parents=True, exist_ok=True)
    sh(f"tar czhf {shlex.quote(str(registry))}/{name}.crate {crate.name}", crate.parent)
    needs = [
        {
            "name": needed,
            "req": given["version"],
            "features": given.get("features", []),
            "optional": given.get("optional", False),
            "default_features": given.get("default-features", True),
        }
        for needed, given in manifest.get("dependencies", {}).items()
    ]
    digest = hashlib.sha256((registry / f"{name}.crate").read_bytes()).hexdigest()
    entry = {"name": name, "vers": version, "deps": needs, "features": manifest.get("features", {})}
    index.write_text(json.dumps({**entry, "cksum": digest}))


PYTHON = Project(
    "sqlparse",
    _sqlparse,
    "python3 -m venv .venv && .venv/bin/pip install -q --require-hashes -r requirements.txt",
    ".venv/bin/python -m pytest -q",
    "sqlparse/utils.py",
    "#",
    ("val[0] == val[-1]:\n        val = val[1:-1]", "val[0] == val[1]:\n        val = val[1:]"),
)
NODE = Project(
    "merge-json-schemas",
    _merge_json_schemas,
    "npm ci --ignore-scripts",
    "node --test test/[ac]*.test.js",
    "index.js",
)
# The skipped tests expect a file that cannot be written, and so fail as root.
GO = Project(
    "cobra",
    _cobra,
    None,
    "go test -count=1 -skip TestFailGen ./...",
    "args.go",
    bug=("len(args) != n", "len(args) < n"),
)
RUST = Project("url", _url, None, "cargo test --offline --tests", "src/host.rs")
# With its dependencies installed, and enough others for 50,000 files.
LARGE = replace(
    NODE,
    name="node-modules",
    download=lambda folder: _merge_json_schemas(
        folder, "@mui/icons-material@5.16.7", "date-fns@4.1.0", "rxjs@7.8.1"
    ),
    setup=None,
)

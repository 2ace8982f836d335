"""The test runners that bonsai knows, and the recording of what they report.

A command may pipe a runner's output away, or lose its status. So while it runs, a small script stands in
front of each runner's program on PATH, and keeps both. Where the command itself calls a runner by its
path, the script is written in front of it. One that still escapes is read from the command's own output.
"""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from bonsai_eval.graders.testing import output as printed
from bonsai_eval.graders.testing.results import MAX_RESULT_BYTES, Run, Unreadable, pytest_junit
from bonsai_eval.sandbox.base import Sandbox
from bonsai_eval.tree import Tree

MAX_RUNS = 10_000
_WRAPPER = "bonsai-record"


class Runner(NamedTuple):
    title: str
    call: str  # Matches a call of it in a shell command or a recipe.
    programs: tuple[str, ...]
    read: Callable[[str], list[Run]]


_ARGUMENTS = r"[^\n;&|]{0,200}?"
_PYTHONS = ("python", "python3", *(f"python3.{minor}" for minor in range(8, 17)))
RUNNERS = {
    "pytest": Runner(
        "pytest",
        r"(?<![\w.])(?:py\.?test|-mpytest)\b(?![./-])",
        ("pytest", "py.test", *_PYTHONS),
        printed.pytest,
    ),
    "unittest": Runner(
        "unittest", r"-m ?unittest\b|\b(?:manage\.py|django(?:-admin)?) test\b", _PYTHONS, printed.unittest
    ),
    "go": Runner("go test", r"\b(?:go|GO\w*[)}\"]*)(?: -C \S+)? test\b|\bgotestsum\b", ("go",), printed.go),
    "cargo": Runner(
        "cargo test", r"\b(?:cargo|CARGO[)}\"]*)(?: [+-]\S+)* t(?:est)?\b", ("cargo",), printed.libtest
    ),
    "node": Runner(
        "node --test", rf"\b(?:node|NODE|tsx)\b{_ARGUMENTS} --test(?![\w-])", ("node",), printed.node
    ),
    "jest": Runner("jest", r"(?<![\w.-])jest\b(?![/-])|\breact-scripts test\b", ("node",), printed.jest),
    "vitest": Runner("vitest", r"(?<![\w.-])vitest\b(?![/-])", ("node",), printed.vitest),
}
# With one of these, a runner is not meant to run tests.
NOT_TESTING = (
    *("--version", "--help", "-h", "--collect-only", "--co", "--fixtures", "--markers", "--no-run"),
    *("--list", "-list", "-bench", "-fuzz", "--listTests", "--showConfig", "--clearCache"),
)

# Calls that would bypass the script on PATH: by a path, or in a virtual environment.
_FOLDER = r"""(?:'[^'\n]*/|"[^"\n]*/|[\w.~$/+-]*/)"""
_CALL = r"""(?:python[\d.]*|go|cargo|node)["']? +(?:-m unittest|test|--test)\b"""
_ESCAPING = re.compile(
    rf"(?<![^\s;&|(])(?={_FOLDER}{_CALL})"
    rf"|(?:(?<=activate && )|(?<=activate; )|(?<=uv run )|(?<=poetry run ))(?={_CALL})"
)

# The recording script. Output goes to files, since `tee` would wait for a server that a test left running.
_SCRIPT = r"""#!/bin/sh
real=${0##*/} runner= names= previous=
[ "$real" != bonsai-record ] || { real=$1; shift; }
program=${real##*/}
leave_path() {
  kept= saved=$IFS IFS=:
  set -f
  for entry in $PATH; do case $entry in "$1"*) ;; *) kept=${kept:+$kept:}$entry ;; esac; done
  set +f
  IFS=$saved
}
for word do
  case $program:$previous:$word in
    python*:-m:pytest | python*:*:-mpytest) runner=pytest ;;
    python*:-m:unittest | python*:*:-munittest) runner=unittest names=-v ;;
    python*:*manage.py:test) runner=unittest ;;
    python*:-m:coverage | python*::*manage.py) ;;
    python*::-c | python*:-m:*) break ;;
    go::test) runner=go ;;
    cargo::test | cargo::t | cargo:[+-]*:test) runner=cargo ;;
    node:*:--test) runner=node ;;
    node:*:*/jest | node:*:*/jest.js) runner=jest names=--verbose ;;
    node:*:*/vitest | node:*:*/vitest.mjs) runner=vitest names=--reporter=verbose ;;
@DRIVERS@
    python*::[!-]* | node::[!-]*) break ;;
  esac
  [ -z "$runner" ] || break
  previous=$word
done
case $program in pytest | py.test) runner=pytest ;; esac
for word do
  case $runner:${word%%=*} in
    @NOT_TESTING@ | go:-c | vitest:list | vitest:bench) runner=; unset PYTEST_ADDOPTS ;;
  esac
done
leave_path @FOLDER@/"$program"/
called=$real
real=$(PATH=$kept command -v "$called") || { echo "$called: not found" >&2; exit 127; }
if [ -z "$runner" ]; then
  # A version manager may look for the program on PATH again, and find this script.
  case $BONSAI_DEPTH in ......*) PATH=$kept ;; esac
  BONSAI_DEPTH=.$BONSAI_DEPTH exec "$real" "$@"
fi
leave_path @FOLDER@/
PATH=$kept record=@FOLDER@.$$
case $runner:" $* " in
  go:*" -json"* | node:*" --test-force-exit "*) ;;
  go:*) export GOFLAGS="$GOFLAGS -test.v" ;;
  node:*) export BONSAI_RECORD="$record" NODE_OPTIONS="$NODE_OPTIONS --require "@WATCH@ ;;
esac
[ -z @REPORT@ ] || export PYTEST_ADDOPTS="$PYTEST_ADDOPTS "@REPORT@.$$.xml
[ -z "$names" ] || [ -z @NAMES@ ] || set -- "$@" "$names"
echo "$runner" >"$record.runner"
if [ /dev/fd/1 -ef /dev/fd/2 ]; then
  "$real" "$@" >"$record.out" 2>&1
else
  "$real" "$@" >"$record.out" 2>"$record.err"
fi
status=$?
echo $status >"$record.status"
[ ! -s "$record.err" ] || cat "$record.err" >&2
cat "$record.out"
exit @STATUS@
"""

# `node --test` gives each file a process, and passes one that exits 0 at any point. This notes which
# files ran to their end, failed, or chose to exit themselves.
_NODE_WATCH = """
const record = process.env.BONSAI_RECORD, file = process.argv[1];
if (record && file && process.env.NODE_TEST_CONTEXT) {
  delete process.env.BONSAI_RECORD;
  const { appendFileSync } = require("fs"), path = require("path"), exit = process.exit;
  const name = path.relative(process.cwd(), file);
  const note = (sign) => appendFileSync(`${record}.files`, `${sign}${name}\\n`);
  note("+");
  process.once("beforeExit", () => note("-"));
  process.once("exit", (code) => code && note("-"));
  process.exit = function (...code) {
    const caller = String(new Error().stack).split("\\n")[2] ?? "";
    if ([file, encodeURI(file)].some((own) => caller.includes(`${own}:`))) note("-");
    return exit.apply(process, code);
  };
}
"""


class Recorder:
    """Records the runs of one command, in its sandbox's scratch folder.

    `drivers` maps each script that starts a runner in its own process to that runner. With `names`, runners
    are asked to name their tests. With `pytest_report`, pytest is asked for JUnit XML. With `hides_status`,
    the command is told that every runner exited 0.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        runners: Iterable[str],
        drivers: dict[str, str],
        *,
        names: bool,
        pytest_report: bool,
        hides_status: bool,
    ) -> None:
        self._runners = sorted(runners)
        self._scratch = sandbox.scratch
        self._prefix = f"runs-{os.urandom(8).hex()}"
        self._inside = f"{sandbox.scratch_inside}/{self._prefix}"
        self._programs = sorted({program for name in self._runners for program in RUNNERS[name].programs})
        self._pytest_report = pytest_report and "pytest" in self._runners
        self.logs: list[str] = []  # What the runners wrote, once `runs` has read it.
        self._install(drivers, names, hides_status)

    def _install(self, drivers: dict[str, str], names: bool, hides_status: bool) -> None:
        patterns = (
            f"    {'node' if runner == 'node' else 'python*'}:*[:/]{shlex.quote(os.path.basename(path))})"
            f" runner={runner}{' names=-v' if runner == 'unittest' else ''} ;;"
            for path, runner in drivers.items()
        )
        values = {
            "DRIVERS": "\n".join(patterns),
            "NOT_TESTING": " | ".join(f"?*:{flag}" for flag in NOT_TESTING),
            "FOLDER": shlex.quote(self._inside),
            "NAMES": "yes" if names else "''",
            "REPORT": shlex.quote(shlex.quote(f"--junitxml={self._inside}") if self._pytest_report else ""),
            "STATUS": "0" if hides_status else "$status",
            "WATCH": shlex.quote(json.dumps(f"{self._inside}/watch.cjs", ensure_ascii=False)),
        }
        folder = self._scratch / self._prefix
        folder.mkdir()
        (folder / "watch.cjs").write_text(_NODE_WATCH)
        (folder / "script").write_bytes(os.fsencode(re.sub(r"@([A-Z_]+)@", lambda f: values[f[1]], _SCRIPT)))
        (folder / "script").chmod(0o755)
        for program in (*self._programs, _WRAPPER):
            (folder / program).mkdir()
            (folder / program / program).symlink_to("../script")

    @staticmethod
    def wrapped(command: str) -> str:
        """The command, with the recording script written in front of calls that would bypass it."""
        return command if re.search(r"\bPATH=|\benv -", command) else _ESCAPING.sub(f"{_WRAPPER} ", command)

    def preamble(self, *, verbose_go: bool) -> str:
        """Shell commands that turn the recording on. A program that is missing stays missing."""
        lines = [
            f"for p in {' '.join(self._programs)}; do "
            f"command -v $p >/dev/null && PATH={shlex.quote(self._inside)}/$p/:$PATH; done"
        ]
        lines.append(f"PATH={shlex.quote(self._inside)}/{_WRAPPER}:$PATH")
        # These two reach a runner that is called by its path.
        if self._pytest_report:
            option = shlex.quote(shlex.quote(f"--junitxml={self._inside}.xml"))
            lines.append(f'export PYTEST_ADDOPTS="$PYTEST_ADDOPTS "{option}')
        if verbose_go and "go" in self._runners:
            lines.append('export GOFLAGS="$GOFLAGS -test.v"')
        return "".join(f"{line}; " for line in lines)

    def runs(self, output: str, *, cut: bool) -> list[Run]:
        """The runs of a command that has ended. `cut` says that it filters its output, as with `tail`."""
        with Tree(self._scratch) as tree:
            files = _Records(tree)
            stems = sorted(
                name.removesuffix(".runner")
                for name in os.listdir(tree.enter(""))
                if name.startswith(self._prefix) and name.endswith(".runner")
            )
            runs = [run for stem in stems[:MAX_RUNS] if (run := self._recorded(files, stem))]
            report = self._report(files.read(f"{self._prefix}.xml"))
        seen = {run.runner for run in runs}
        for name in self._runners:
            if name not in seen:
                runs += _with_report(
                    list(_unrecorded(name, output, cut)), report if name == "pytest" else None
                )
        return runs

    def _recorded(self, files: "_Records", stem: str) -> Run | None:
        name, status = files.text(f"{stem}.runner").strip(), files.text(f"{stem}.status").strip()
        if name not in RUNNERS:
            return None
        streams = [files.text(f"{stem}.out"), files.text(f"{stem}.err")]
        self.logs += streams
        # Any earlier report is that of a runner which a test started.
        found = RUNNERS[name].read("\n".join(streams))[-1:]
        found = _with_report(found, self._report(files.read(f"{stem}.xml")) if name == "pytest" else None)
        run = found[0] if found else Run(name, ended=False)
        if not re.fullmatch(r"[0-9]{1,3}", status):
            return replace(run, ended=False)
        notes = set(files.text(f"{stem}.files").splitlines())
        stopped = sorted(note[1:] for note in notes if note[:1] == "+" and f"-{note[1:]}" not in notes)
        return replace(run, status=int(status), stopped=(*run.stopped, *stopped))

    def _report(self, content: bytes) -> Run | None:
        if content:
            self.logs.append(content.decode(errors="replace"))
            with suppress(Unreadable):
                return pytest_junit(content)
        return None


def without_traces(output: str) -> str:
    """The output without the line in which pytest names the report that the recorder asked for."""
    return re.sub(r"(?m)^-+ generated xml file: .*/runs-[0-9a-f]{16}[.\d]*\.xml -+\n", "", output)


def _with_report(runs: list[Run], report: Run | None) -> list[Run]:
    """Replace pytest's last run by its XML report, which names every test and is written even under `-qq`."""
    if report is None:
        return runs
    return [*runs[:-1], replace(report, ended=report.ended and all(run.ended for run in runs[-1:]))]


def _unrecorded(name: str, output: str, cut: bool) -> Iterator[Run]:
    """Runs that escaped the recorder, read from the command's output.

    Go and Cargo report in parts, so a piece of their output can show a failure, but not a pass.
    """
    for run in RUNNERS[name].read(output):
        if name not in ("go", "cargo") or (not cut and (run.cases or name == "cargo")):
            yield run
        elif run.failed or run.errors:
            yield Run(name, errors=run.failed + run.errors)


class _Records:
    """Reads the recorder's files, which the code under test could have replaced, up to a size limit."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._left = 4 * MAX_RESULT_BYTES

    def read(self, name: str) -> bytes:
        try:
            descriptor, size = self._tree.open_with_size(name)
        except OSError:
            return b""
        with open(descriptor, "rb") as file:
            wanted = min(size, MAX_RESULT_BYTES, max(self._left, 4096))
            self._left -= wanted
            file.seek(size - wanted)
            return file.read(wanted)

    def text(self, name: str) -> str:
        return self.read(name).decode(errors="replace")

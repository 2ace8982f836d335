"""`mine` against a plain script of git and the test runner, on one repository.

    python -m benchmarks.mining REPO --last 60 [--setup COMMAND] [--test COMMAND]

The script keeps one clone, with its build caches, and uses no sandbox. It gets the commands of `mine`,
and sets up again only when they or a manifest change. It RUNS THE REPOSITORY'S CODE on this machine.
Times are CPU seconds, of child processes too. Linux only. For `setup` to start with an empty cache, point
XDG_CACHE_HOME at a new folder.
"""

import argparse
import ctypes
import os
import re
import shlex
import subprocess
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.mine import mining
from bonsai_eval.mine.checking import Check
from bonsai_eval.mine.fixes import Broken, Project, Version
from bonsai_eval.mine.suite_file import SuiteFile
from bonsai_eval.run.options import RunOptions

TEST_FILE = re.compile(r"(^|/)(tests?|testdata|__tests__)/|(^|/)test[_.-][^/]*$|[._](test|spec)\.\w+$")
CODE = (".py", ".go", ".rs", ".js", ".mjs", ".cjs", ".ts")
MANIFEST = re.compile(r"(^|/)(pyproject|setup\.|requirements|package(-lock)?\.json|go\.(mod|sum)|Cargo\.)")
PASSED = re.compile(r"(?m)^(?:PASSED (\S.*)|\s*--- PASS: (\S+).*|test (\S+) .*\.\.\. ok|\s*ok \d+ (.*))$")
FAILED_TAP = re.compile(r"(?m)^\s*not ok \d+ (.*)$")
SUBREAPER = 36


def cpu():
    with suppress(ChildProcessError):  # A sandbox's processes count only once they are waited for.
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return sum(os.times()[:4])


def plain_script(repo, last, suite, clone):
    def sh(command):
        env = os.environ | {"PYTEST_ADDOPTS": "-rp", "GOFLAGS": "-v"}
        done = subprocess.run(command, shell=True, cwd=clone, env=env, capture_output=True, timeout=1800)
        return done.stdout.decode(errors="replace")

    def passing(test):
        output = sh(test)
        return {"".join(groups) for groups in PASSED.findall(output)} - set(FAILED_TAP.findall(output))

    subprocess.run(["git", "-c", "advice.detachedHead=false", "clone", "-q", repo, clone], check=True)
    project, found, installed = Project.open(str(clone)), set(), None
    for commit in sh(f"git rev-list --first-parent -{last} HEAD").split():
        changed = sh(f"git diff --name-only --no-renames {commit}^ {commit}").splitlines()
        tests = [path for path in changed if TEST_FILE.search(path)]
        source = [path for path in changed if path not in tests]
        inline = re.search(r"(?m)^\+.*(#\[test]|assert)", sh(f"git diff {commit}^ {commit} -- '*.rs'"))
        if not (tests or inline) or not any(path.endswith(CODE) for path in source):
            continue
        before, after = Version(project, f"{commit}^"), Version(project, commit)
        present = [path for path in tests if path in after.blobs]
        try:
            setup, grader = mining.commands_for(suite, before, after, present, tests + source)
        except Broken:
            continue
        sh(f"git checkout -qf {commit}")
        if (
            needs := (setup, [blob for path, blob in after.blobs.items() if MANIFEST.search(path)])
        ) != installed:
            installed = needs
            sh(setup)
        with_fix = passing(grader["command"])
        for path in source:
            old, file = before.read(path), clone / path
            if path.endswith(".rs") and old and file.exists():  # Keep the new tests at the file's end.
                code = old.partition("#[cfg(test)]")[0]
                file.write_text(code + "".join(file.read_text().partition("#[cfg(test)]")[1:]))
            else:
                name = shlex.quote(path)
                sh(f"git checkout -q {commit}^ -- {name} || rm -f {name}")
        if with_fix - passing(grader["command"]):
            found.add(commit)
    return found


def mine(repo, last, suite, out, spent):
    def timed(name):
        step = getattr(Check, name)

        def run(check):
            started = cpu()
            try:
                step(check)
            finally:
                spent[name] += cpu() - started

        setattr(Check, name, run)

    for name in ("find", "leave_out_flaky", "prove"):
        timed(name)
    miner = mining.Miner(suite, RunOptions(str(out), jobs=1), lambda line: print(line[:200], flush=True))
    miner.mine(mining.commits_of(Project.open(repo), suite, last, []), CancelToken())
    return miner.result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repo")
    parser.add_argument("--last", type=int, default=60)
    parser.add_argument("--setup")
    parser.add_argument("--test")
    parser.add_argument("--write", type=Path, help="Keep the suite in this new file.")
    given = parser.parse_args()
    ctypes.CDLL(None).prctl(SUBREAPER, 1)
    with tempfile.TemporaryDirectory() as name:
        temp, spent = Path(name), Counter()
        suite = SuiteFile(given.write or temp / "evals/history.toml", given.setup, given.test)
        started = cpu()
        result = mine(given.repo, given.last, suite, temp / "out", spent)
        between = cpu()
        found = plain_script(given.repo, given.last, suite, temp / "clone")
        script, finding = cpu() - between, between - started - spent.total() + spent["find"]
    kept = {task["commit"] for task in result.tasks}
    for each in result.dropped:
        if each["commit"] in found:
            print(f"missed {each['commit'][:10]}: {each['reason'][:1000]}")
    print(
        f"{result.examined} commits: the script found {len(found)}, of which mine kept {len(found & kept)}, "
        f"and {len(kept - found)} more\n"
        f"script {script:.1f} s, finding {finding:.1f} s ({finding / script:.2f}x), "
        f"of which starting states {finding - spent['find']:.1f} s; "
        f"flake checks {spent['leave_out_flaky']:.1f} s, proving {spent['prove']:.1f} s"
    )


if __name__ == "__main__":
    main()

"""The commit that a run measures, and whether its tree was dirty. Git is asked while the trials run."""

import glob
import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from bonsai_eval.core.run import DEFAULT_OUT
from bonsai_eval.core.text import Json
from bonsai_eval.run.planning.plan import Plan
from bonsai_eval.store.store import Store
from bonsai_eval.suite.find import shipped_folder

UNKNOWN_GIT: Json = dict.fromkeys(("commit", "dirty", "branch", "pull_request", "head_commit"))
_WAIT_SECONDS = 60
_BRANCH_VARIABLES = ("CI_COMMIT_REF_NAME", "BUILDKITE_BRANCH", "CIRCLE_BRANCH", "BRANCH_NAME")

# Lists one repository's changes. Its own settings start no program, as its filters are blanked.
_STATUS = """
set -f; IFS='\n'
set -- status --porcelain --no-renames --untracked-files=normal --ignore-submodules=dirty -- "$@"
for key in $(git config --show-scope --name-only --get-regexp '^filter[.]'); do
  case $key in local*|worktree*) set -- --config-env "${key#*\t}=BLANK" "$@"; esac
done
git -c core.fsmonitor=false -c core.hooksPath=/dev/null "$@"
"""
# Prints the commit, the branch and `clean` or `dirty`. It is a process of its own, and not a thread,
# because the run forks its workers meanwhile.
_SCRIPT = """
git rev-parse --verify --quiet HEAD || exit
git symbolic-ref --quiet HEAD || echo
changes=$(sh -c "$STATUS" sh "$@") || exit
if [ -z "$changes" ] && [ -f .gitmodules ]; then
  changes=$(git -c core.fsmonitor=false submodule --quiet foreach --recursive 'sh -c "$STATUS"') || exit
fi
if [ -z "$changes" ]; then echo clean; else echo dirty; fi
"""


class GitState:
    """Git's answer, which may still be on its way."""

    def __init__(self, process: "subprocess.Popen[bytes] | None" = None, output: int = -1) -> None:
        self._process, self._output = process, output
        self._earlier: dict[Store, Json | None] = {}

    def record_in(self, store: Store) -> None:
        """Have `save` write to this store. A resumed run keeps the commit of its earlier trials."""
        has_trials = store.trial_count > 0
        self._earlier[store] = store.info.provenance.get("git", UNKNOWN_GIT) if has_trials else None

    def save(self, *, wait: bool = False) -> None:
        """Store what is known by now."""
        if not self._earlier:
            return
        if self._process and wait:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_WAIT_SECONDS)
        ended = not self._process or self._process.poll() is not None
        now = self.facts()
        for store, earlier in self._earlier.items():
            if (git := _resumed(earlier, now) if earlier else now) != store.info.provenance.get("git"):
                store.update_info(replace(store.info, provenance={**store.info.provenance, "git": git}))
        if ended:
            self._earlier.clear()

    def facts(self) -> Json:
        printed = os.pread(self._output, 2**16, 0) if self._process else b""
        lines = printed.decode(errors="backslashreplace").split("\n")[:-1]
        commit, ref, state = (*lines, "", "", "")[:3]
        named = (ref.removeprefix("refs/heads/"), *map(os.environ.get, _BRANCH_VARIABLES))
        facts = {
            "commit": commit or None,
            "dirty": state == "dirty" if state else None,
            "branch": next(filter(None, named), None),
        }
        return UNKNOWN_GIT | facts | (_from_github() if os.environ.get("GITHUB_ACTIONS") == "true" else {})


def _resumed(earlier: Json, now: Json) -> Json:
    """A run whose trials come from two trees is not a measure of one commit, so it counts as dirty."""
    moved = earlier["commit"] and now["commit"] and earlier["commit"] != now["commit"]
    states = (earlier["dirty"], now["dirty"])
    dirty = True if moved or True in states else None if None in states else False
    return earlier | {"dirty": dirty if earlier["commit"] else None}


def _from_github() -> Json:
    """For a pull request, Actions checks out a merge commit that it later discards."""
    ref, pull = os.environ.get("GITHUB_REF", ""), dict[str, object]()
    with suppress(OSError, ValueError, LookupError, TypeError):
        event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"]
        pull = {"pull_request": int(event["number"])}
        pull["head_commit"] = event["head"]["sha"] if ref.startswith("refs/pull/") else None
    if ref.startswith("refs/pull/") and (number := ref.split("/")[2]).isdecimal():
        pull["pull_request"] = int(number)
    pushed = None if ref.startswith(("refs/pull/", "refs/tags/")) else os.environ.get("GITHUB_REF_NAME")
    branch = os.environ.get("GITHUB_HEAD_REF") or pushed
    return pull | ({"branch": branch} if branch else {})


@contextmanager
def asking_git(plan: Plan) -> Iterator[GitState]:
    """Start asking about the repository that the run was started in, or else the one that has its suite."""
    folders = [Path(plan.options.cwd).resolve(), plan.suite.folder.resolve()]
    if folders[1].is_relative_to(shipped_folder()):
        folders.pop()
    above = (each for folder in folders for each in (folder, *folder.parents))
    top = next((folder for folder in above if os.path.exists(folder / ".git")), None)
    if top is None:
        yield GitState()
        return
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "sh", *_own_files(plan, top, folders)],
            cwd=top,
            env=_environment(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            yield GitState(process, output.fileno())
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def _own_files(plan: Plan, top: Path, project: list[Path]) -> Iterator[str]:
    """Pathspecs that leave out what runs write."""
    options = plan.options
    written: list[str | Path | None] = [options.out, Path(options.cwd) / DEFAULT_OUT, options.junit]
    written += options.own_folders[1:] if options.record else []
    yield ":(exclude,glob)**/__pycache__/**"
    for path in (Path(each).resolve() for each in written if each):
        if any(folder.is_relative_to(path) for folder in project):  # As with `--out .`
            if path.is_relative_to(top):
                yield f":(exclude,glob){glob.escape(str(path.relative_to(top)))}/[0-9]*-*-[0-9]*/**"
        elif path.is_relative_to(top):
            yield f":(exclude,literal){path.relative_to(top)}"


def _environment() -> dict[str, str]:
    """The user's own git settings apply, since they say what is ignored. Those of a calling hook do not."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    kept |= {name: value for name, value in os.environ.items() if name.startswith("GIT_CONFIG_")}
    return kept | {
        "PATH": os.pathsep.join(filter(os.path.isabs, os.get_exec_path())),
        "GIT_CONFIG_PARAMETERS": "'safe.directory=*'",  # In a CI container, another user owns the checkout.
        "GIT_OPTIONAL_LOCKS": "0",  # Otherwise git would write the index.
        "GIT_ALLOW_PROTOCOL": "",
        "STATUS": _STATUS,
        "BLANK": "",
    }

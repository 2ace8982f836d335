"""Mining: each commit becomes a candidate, each candidate is checked, and the good ones join the suite."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bonsai_eval.agents.outside.spec import BUILTIN
from bonsai_eval.core.budgets import Budgets
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.messages import Message
from bonsai_eval.core.provider import ProviderError, Request
from bonsai_eval.core.text import count
from bonsai_eval.graders.testing.commands import TestCommand
from bonsai_eval.mine import prompts
from bonsai_eval.mine.builds import Builds
from bonsai_eval.mine.checking import Candidate, Check, Shared, checking
from bonsai_eval.mine.commands import detect
from bonsai_eval.mine.fixes import Broken, Dropped, Fix, Project, Version
from bonsai_eval.mine.suite_file import SuiteFile, task_id
from bonsai_eval.models.meter import Meter, RunBudget
from bonsai_eval.models.retry import ask
from bonsai_eval.prove.languages import language_of
from bonsai_eval.run.options import RunOptions
from bonsai_eval.run.planning.plan import usable_cores
from bonsai_eval.run.session import run_lock
from bonsai_eval.store.locate import new_run_folder
from bonsai_eval.tree import remove_tree

# With this many broken and none that ran, the rest would fail in the same way.
_MOST_BROKEN_IN_A_ROW = 10

# What to examine, by its key in the record. Each makes its candidate when its turn comes.
Sources = Mapping[str, Callable[[], Candidate]]
Ask = Callable[[list[Message]], str]


@dataclass
class Mined:
    """What one run of `mine` did. The fields are the JSON that it prints."""

    examined: int = 0
    tasks: list[dict[str, object]] = field(default_factory=list)
    dropped: list[dict[str, str]] = field(default_factory=list)


def commits_of(project: Project, suite: SuiteFile, last: int | None, revs: Sequence[str]) -> Sources:
    """The commits that no earlier run has settled, newest first. A named one is tried again."""
    named = [project.repository.commit(rev) for rev in revs]
    settled = suite.record.kept.keys() | suite.record.dropped.keys()
    recent = [commit for commit in project.last_commits(last) if commit not in settled] if last else []
    written = {str(id)[:10] for id in suite.ids} | {name[:10] for name in suite.lists_in_use}
    return {c: partial(_candidate, project, suite, c) for c in (*named, *recent) if c[:10] not in written}


def _candidate(project: Project, suite: SuiteFile, commit: str) -> Candidate:
    fix = Fix.read(project, commit)
    tests = fix.test_paths + fix.inline_paths
    present = [path for path in fix.test_paths if path in fix.after.blobs]
    setup, grader = commands_for(suite, fix.before, fix.after, present, [*tests, *fix.source_paths])
    if "results" in grader:  # Only a known runner's tests are put back, so here all of them are laid over.
        tests = sorted({_test_folder(path) for path in fix.test_paths}) + fix.inline_paths
    prompt = prompts.from_message(fix)
    keys = {
        "tags": prompt.tags,
        "fixture": project.fixture(fix.before.commit, suite.path.parent),
        "prompt": prompt.text,
        "mock.patch": {"rev": commit, "paths": fix.source_paths},
        "setup": setup,
    }
    grader |= {"hidden": {"rev": commit, "paths": tests}, "inline_tests": fix.inline_paths}
    return Candidate(task_id(commit, prompts.cleaned(fix.message, fix)), commit, keys, grader, fix)


def _test_folder(path: str) -> str:
    top = path.partition("/")[0]
    return top if top in ("test", "tests", "spec", "__tests__") else path


def commands_for(
    suite: SuiteFile,
    before: Version,
    after: Version,
    tests: Sequence[str],
    changed: Sequence[str],
    *,
    narrow: bool = False,
) -> tuple[str, dict[str, object]]:
    """The task's `setup`, and its grader's keys for the command.

    With `narrow`, pytest is given `tests` in place of the whole project.
    """
    found = detect(before, changed, suite.setup, suite.test)
    if narrow and not suite.test and " -m pytest " in found.test:
        found = found._replace(test=f"{found.test} {{tests}}")
    files = [
        path for path in tests if language_of(path) and not path.endswith(("conftest.py", "__init__.py"))
    ]
    command = found.test.replace("{tests}", shlex.join(files))
    reading = TestCommand.read(command, after.read, after.blobs)
    is_known = reading.runners or "BONSAI_JUNIT" in reading.text
    grader: dict[str, object] = {"command": command} | ({} if is_known else {"results": "tap"})
    return found.setup, grader


@dataclass
class _Outcome:
    candidate: Candidate | None = None
    check: Check | None = None
    dropped: Dropped | None = None


@dataclass
class Miner:
    suite: SuiteFile
    options: RunOptions
    say: Callable[[str], None]  # For progress.
    result: Mined = field(default_factory=Mined)
    _said: set[str] = field(default_factory=set)

    def mine(self, sources: Sources, shutdown: CancelToken) -> None:
        """Raises the first real error if the suite is left without a task."""
        broken: list[str] = []
        ran = False
        with ExitStack() as stack:
            cancel = stack.enter_context(shutdown.child())
            write = stack.enter_context(self._writer(cancel))
            folder = new_run_folder(Path(self.options.out), "mine", 0)
            stack.callback(remove_tree, folder)
            stack.enter_context(run_lock(folder))
            stack.callback(self.suite.save)
            pool = stack.enter_context(ThreadPoolExecutor(self.options.jobs or usable_cores()))
            stack.callback(cancel.cancel, "shutdown")
            examine = partial(self._examine, folder, Shared(Builds(folder)), write, cancel)
            outcomes = pool.map(examine, sources.values())
            for key, outcome in zip(sources, outcomes, strict=True):
                self._settle(key, outcome, len(sources))
                if isinstance(outcome.dropped, Broken):
                    broken.append(f"{_short(key)}: {outcome.dropped}")
                elif outcome.check:
                    ran = True
                if not ran and len(broken) >= _MOST_BROKEN_IN_A_ROW and not self.suite.ids:
                    break
        if not self.suite.ids:
            if broken:
                raise BonsaiError(f"no task was written. The first error, in {broken[0]}")
            examined = count(self.result.examined, "commit")
            raise BonsaiError(
                f"no task was written: none of {examined} mends a test; look further with --last"
            )

    @contextmanager
    def _writer(self, cancel: CancelToken) -> Iterator[Ask | None]:
        """The model that writes prompts, in live mode."""
        if (options := self.options).mode != "live":
            yield None
            return
        from bonsai_eval.models.live.connect import connect
        from bonsai_eval.settings import choose_model, load_settings

        settings, budget = load_settings(Path(options.cwd)), RunBudget()
        model = choose_model(settings, provider=options.provider, model=options.model, effort=options.effort)
        with closing(connect(model)) as connection:

            def write(messages: list[Message]) -> str:
                meter = Meter(connection.provider(), Budgets(), lambda event: None, budget)
                try:
                    reply = ask(meter, Request(messages), cancel)
                except ProviderError as error:
                    raise BonsaiError(f"the model could not write a prompt: {error}") from None
                return reply.message.text if reply.finish == "stop" else ""

            yield write

    def _examine(
        self,
        folder: Path,
        shared: Shared,
        write: Ask | None,
        cancel: CancelToken,
        make: Callable[[], Candidate],
    ) -> _Outcome:
        cancel.check()
        outcome = _Outcome()
        options = RunOptions(
            self.options.out, sandbox=self.options.sandbox, agent=BUILTIN, cwd=self.options.cwd
        )
        try:
            candidate = outcome.candidate = make()
            self._announce(candidate)
            with checking(candidate, self.suite.holding, options, folder, cancel, shared) as check:
                outcome.check = check
                check.find()
                self.say(f"{candidate.id}: mends a test; looking for flaky tests, and trying cheats")
                check.leave_out_flaky()
                check.prove()
        except Dropped as dropped:
            outcome.dropped = dropped
        except BonsaiError as error:
            outcome.dropped = Broken(str(error))
        else:
            if write and candidate.fix and (prompt := prompts.from_model(candidate.fix, write)):
                candidate.keys |= {"prompt": prompt.text, "tags": prompt.tags}
        cancel.check()
        return outcome

    def _announce(self, candidate: Candidate) -> None:
        test = self.suite.test or candidate.grader["command"]
        for line in (f"setup: {candidate.keys['setup'] or '(none)'}", f"test: {test}"):
            if line not in self._said:
                self._said.add(line)
                self.say(line)
        self.say(f"{candidate.id}: running its tests with and without the fix")

    def _settle(self, key: str, outcome: _Outcome, total: int) -> None:
        suite, result, candidate, check = self.suite, self.result, outcome.candidate, outcome.check
        result.examined += 1
        place = f"[{result.examined}/{total}]"
        if check:
            suite.note_flaky(check.unreliable)
            flaky = set(suite.record.flaky)
            check.pass_to_pass = [name for name in check.pass_to_pass if name not in flaky]
            # A commit may be the one that mends a flaky test, and then that test is all that it has.
            check.fail_to_pass = [n for n in check.fail_to_pass if n not in flaky] or check.fail_to_pass
        if candidate and check and not outcome.dropped:
            suite.add(key, candidate, check)
            lists = {"fail_to_pass": check.fail_to_pass, "pass_to_pass": check.pass_to_pass}
            result.tasks.append({"id": candidate.id, "commit": candidate.commit, **lists})
            notes = [f"{len(check.fail_to_pass):,} to mend", f"{len(check.pass_to_pass):,} to keep passing"]
            notes += [f"{len(check.flaky):,} flaky left out"] if check.flaky else []
            self.say(f"{place} kept {candidate.id}: {', '.join(notes + candidate.keys['tags'])}")
            return
        reason = str(outcome.dropped)
        result.dropped.append({"commit": key, "reason": reason})
        cause, *output = reason.splitlines()
        errors = [line for line in output if "error" in line.lower() and len(re.findall(r"\w+", line)) > 4]
        self.say(f"{place} dropped {_short(key)}: {' ... '.join([cause, *(errors[:1] or output[-1:])])}")
        for path in candidate.files if candidate else ():
            remove_tree(path)
        if not isinstance(outcome.dropped, Broken):
            suite.record.dropped[key] = cause
            if check:
                suite.save()


def _short(key: str) -> str:
    return key[:10] if len(key) in (40, 64) and key.isalnum() else key

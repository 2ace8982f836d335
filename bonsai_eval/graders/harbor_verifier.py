"""The grader of a Harbor task, which runs its tests/test.sh in the agent's sandbox and reads the reward."""

import json
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.text import clip, joined
from bonsai_eval.graders.base import Evidence, Grader, Verdict
from bonsai_eval.graders.details import excerpt, mismatch
from bonsai_eval.sandbox.base import Command, Finished
from bonsai_eval.sandbox.layout import Mount
from bonsai_eval.tree import OwnedTree, Tree, remove_tree
from bonsai_eval.workspace.changes import lay_over
from bonsai_eval.workspace.workspace import Workspace

TESTS, REWARDS, SOLUTION = "/tests", "/logs/verifier", "/solution"
SOLUTION_SECS = 900
_REWARD_FILES = ("reward.json", "reward.txt")  # Harbor reads the first that exists.
_MAX_REWARD_BYTES = 2**16
_SCRIPT = (
    f"chmod +x {TESTS}/test.sh; command -v bash >/dev/null && exec bash -c {TESTS}/test.sh; {TESTS}/test.sh"
)


class HarborVerifier(Grader):
    runs_commands = True

    type: Literal["harbor-verifier"] = Field(description="Runs a Harbor task's tests/test.sh.")
    tests: str = Field(description="The task's tests folder, relative to the suite's folder.")
    timeout_secs: float = Field(description="The verifier's time limit.")
    env: dict[str, str] = Field(description="The verifier's environment variables.")
    solution_env: dict[str, str] = Field(description="The environment variables of the task's own solution.")

    def files(self, folder: Path) -> list[Path]:
        return sorted(path for path in (folder / self.tests).rglob("*") if path.is_file())

    def private_paths(self, folder: Path) -> list[Path]:
        return [folder / self.tests, self._solution(folder)]

    def _solution(self, folder: Path) -> Path:
        return (folder / self.tests).with_name("solution")

    def grade(self, evidence: Evidence) -> Verdict:
        if not evidence.workspace.left_running:
            cause = "the verifier probes the agent's own sandbox, which is gone; run the task again"
            return Verdict("inconclusive", cause)
        finished, verdict = self._verify(evidence.workspace, evidence)
        if finished.timed_out:
            verdict = Verdict("failed", f"the verifier did not end within {self.timeout_secs:g} s")
        elif verdict.outcome == "inconclusive" and self._works_without_the_agent(evidence):
            verdict = Verdict("failed", f"{verdict.details}; it gives a reward without this agent's work")
        output = [] if verdict.outcome == "passed" else excerpt(finished.output, {})
        # Without a solution to compare with, the agent's work may be why there is no reward.
        retryable = verdict.outcome != "inconclusive" or bool(solving(self._solution(evidence.folder)))
        return replace(verdict, details=joined([verdict.details, *output]), retryable=retryable)

    def _works_without_the_agent(self, evidence: Evidence) -> bool:
        """Whether the verifier writes a reward on a fresh fork, with the task's solution if it has one.

        If so, it is not broken: the agent's work stopped it, as can happen under `set -e`.
        """
        if evidence.fresh_fork is None:
            return False
        solution = self._solution(evidence.folder)
        with evidence.fresh_fork() as control:
            if words := solving(solution):
                control.show([Mount(solution, SOLUTION)])
                command = Command(["/bin/sh", "-c", words], SOLUTION_SECS, env=self.solution_env)
                _finish(control, command, evidence.cancel)
            return self._verify(control, evidence)[1].outcome != "inconclusive"

    def _verify(self, workspace: Workspace, evidence: Evidence) -> tuple[Finished, Verdict]:
        try:
            return self._run(workspace, evidence), _reward_verdict(workspace.sandbox.host_of(REWARDS))
        finally:
            workspace.end_commands()

    def _run(self, workspace: Workspace, evidence: Evidence) -> Finished:
        tests, rewards = map(workspace.sandbox.host_of, (TESTS, REWARDS))
        if set(_empty(rewards)) & set(_REWARD_FILES):
            # The sandbox could not reserve the folder, and whatever planted a reward may do so again.
            workspace.run(Command(["/bin/sh", "-c", "kill -9 -1"], 60, trusted=True), evidence.cancel)
            _empty(rewards)
        _empty(tests)
        with OwnedTree(tests) as tree:
            lay_over(tree, evidence.folder / self.tests)
            # The sandbox may have no `chmod`. The one in `_SCRIPT` covers a test.sh that is a symlink.
            with suppress(OSError), open(tree.open("test.sh"), "rb") as script:
                os.fchmod(script.fileno(), 0o755)
        command = Command(
            ["/bin/sh", "-c", _SCRIPT], self.timeout_secs, env=self.env, max_output=200_000, trusted=True
        )
        return _finish(workspace, command, evidence.cancel)


def _reward(rewards: Mapping[str, float]) -> float:
    """The one named `reward`, or else the lowest."""
    return rewards.get("reward", min(rewards.values()))


def reward_passes(rewards: Mapping[str, float]) -> bool:
    return _reward(rewards) >= 1


def solving(solution: Path) -> str | None:
    """The command that runs a task's own solution, if it has one."""
    script = solution / "solve.sh"
    return f"{'' if os.access(script, os.X_OK) else 'bash '}{SOLUTION}/solve.sh" if script.is_file() else None


def _finish(workspace: Workspace, command: Command, cancel: CancelToken) -> Finished:
    finished = workspace.run(command, cancel)
    if finished.cancelled:
        raise Cancelled
    return finished


def _empty(folder: Path) -> list[str]:
    """Empty a folder, and return the names that were in it."""
    folder.chmod(0o755)
    names = os.listdir(folder)
    for name in names:
        remove_tree(folder / name)
    return names


def _reward_verdict(folder: Path) -> Verdict:
    name = next((name for name in _REWARD_FILES if os.path.lexists(folder / name)), None)
    if name is None:
        return Verdict("inconclusive", f"the verifier wrote neither reward.txt nor reward.json in {REWARDS}")
    try:
        rewards = _read_rewards(folder, name)
    except (OSError, ValueError, OverflowError, RecursionError):
        wanted = "a finite number" if name == "reward.txt" else "an object of finite numbers"
        return Verdict("inconclusive", f"the verifier's {name} is not a file that holds {wanted}")
    shown = clip(", ".join(f"{key} {value:.10g}" for key, value in rewards.items()), 500)
    if reward_passes(rewards):
        return Verdict("passed", f"{shown}, from the verifier in the agent's own sandbox")
    return Verdict.failed(mismatch("a reward of 1", shown), score=_reward(rewards))


def _read_rewards(folder: Path, name: str) -> dict[str, float]:
    with Tree(folder) as tree, open(tree.open(name), "rb") as file:
        content = file.read(_MAX_REWARD_BYTES + 1)
    if len(content) > _MAX_REWARD_BYTES:
        raise ValueError
    rewards = {"reward": float(content)} if name == "reward.txt" else json.loads(content)
    if not (isinstance(rewards, dict) and rewards):
        raise ValueError
    if not all(isinstance(value, int | float) and math.isfinite(value) for value in rewards.values()):
        raise ValueError
    return rewards

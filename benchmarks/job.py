"""The job that every runner is timed on.

A trial takes a private copy of the fixture. A scripted model reads files, one a turn, overwrites the
first, and answers. The file and the answer are graded, and the transcript is logged.
"""

import json
from dataclasses import dataclass
from pathlib import Path

ANSWER, TARGET, REPLY = "ANSWER = 42\n", "pkg0/m0.py", "Done: updated m0.py"
VARIANTS = ("a", "b", "c")  # Agents that are all alike, for an experiment.


@dataclass(frozen=True)
class Job:
    trials: int
    files: int = 20
    turns: int = 2  # With tool calls; the reply is one more.
    repetitions: int = 1  # The trials are this many of each task.

    def __str__(self) -> str:
        trials = f"{self.trials // self.repetitions:,} tasks x {self.repetitions:,}"
        return f"{trials}, {self.turns:,} turns, {self.files:,} files"

    def reads(self) -> list[str]:
        return [_module(turn % self.files) for turn in range(self.turns - 1)]

    def lay_out(self, folder: Path) -> None:
        """Write the fixture, the job as a suite, and the job as JSON for the peers."""
        for number in range(self.files):
            path = folder / "fixture" / _module(number)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(f"def f_{number:04}_{n:02}(x): return x + {n:03}\n" for n in range(64)))
        facts = {
            "trials": self.trials,
            "reads": self.reads(),
            "target": TARGET,
            "answer": ANSWER,
            "reply": REPLY,
        }
        (folder / "job.json").write_text(json.dumps(facts))
        tables = (f'[agents.{name}]\npreset = "builtin"\n' for name in VARIANTS)
        (folder / "bonsai.toml").write_text("".join(tables))
        body = self._task_body()
        with (folder / "suite.toml").open("w") as suite:
            suite.write(f'id = "job"\nseed = 1\nrepetitions = {self.repetitions}\n')
            suite.write(f"[budgets]\nmax_logical_turns = {self.turns + 1}\n")
            for number in range(self.trials // self.repetitions):
                suite.write(f'[[tasks]]\nid = "t{number}"\nprompt = "Fix task {number}"\n{body}')

    def _task_body(self) -> str:
        calls = [("read", {"path": path}) for path in self.reads()]
        calls.append(("write", {"path": TARGET, "content": ANSWER}))
        turns = "".join(
            "[[tasks.mock.tool_turns]]\n"
            f"calls = [{{ name = '{name}', arguments = '{json.dumps(arguments)}' }}]\n"
            for name, arguments in calls
        )
        return (
            f'fixture = "fixture"\nmock_context_window_tokens = {120_000 + 2000 * self.turns}\n'
            f'[tasks.mock]\nfinal_response = "{REPLY}"\n{turns}'
            f'[[tasks.graders]]\ntype = "file-state"\npath = "{TARGET}"\ncontains = ["{ANSWER.strip()}"]\n'
            '[[tasks.graders]]\ntype = "assertion"\ncontains = ["Done"]\n'
        )


def _module(number: int) -> str:
    return f"pkg{number // 50}/m{number}.py"

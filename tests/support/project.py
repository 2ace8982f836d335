"""A user's folder, with a suite in it and the real `bonsai` command to run it."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from bonsai_eval.report.schema import Report

REPOSITORY = Path(__file__).parents[2]
BONSAI = [sys.executable, "-m", "bonsai_eval"]


def call(name, /, **arguments):
    return {"name": name, "arguments": json.dumps(arguments)}


def script(*turns, **keys):
    """A mock script. Each turn is a call or a list of calls."""
    tool_turns = [{"calls": turn if isinstance(turn, list) else [turn]} for turn in turns]
    return {"tool_turns": tool_turns, **keys}


def task(id="t", **keys):
    """A task on the project's default fixture that passes unless `keys` say otherwise."""
    defaults = {"fixture": "fixture", "prompt": "Do the work.", "mock": {}}
    defaults["graders"] = [{"type": "assertion", "contains": ["Done"]}]
    return {key: value for key, value in {"id": id, **defaults, **keys}.items() if value is not None}


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def report(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)

    @property
    def trials(self):
        return {trial["id"]: trial for trial in self.report["tasks"]}

    @property
    def outcomes(self):
        return {id: trial["outcome"] for id, trial in self.trials.items()}

    @property
    def trial(self):
        (only,) = self.report["tasks"]
        return only

    @property
    def folder(self):
        return Path(self.report["output_dir"])

    def query(self, sql, *parameters):
        with closing(sqlite3.connect(self.folder / "storage/bonsai.db")) as store:
            return store.execute(sql, parameters).fetchall()


class Project:
    def __init__(self, root):
        self.root = root
        self.write("fixture/notes.txt", "first\n")

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def suite(self, *tasks, file="suite.toml", **keys):
        return self.write(file, tomlkit.dumps({"id": "s", "seed": 5, **keys, "tasks": list(tasks)}))

    def start(self, *arguments, env=None):
        return subprocess.Popen(
            [*BONSAI, *map(str, arguments)],
            cwd=self.root,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def finish(self, process, timeout=300):
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        finally:
            process.kill()
        assert "\nTraceback (most recent call last)" not in f"\n{stderr}", stderr
        return Result(process.returncode, stdout, stderr)

    def bonsai(self, *arguments, env=None):
        return self.finish(self.start(*arguments, env=env))

    def run(self, *tasks, flags=(), env=None, **suite_keys):
        """Write a suite of these tasks, run it, and return the result with its JSON report."""
        self.suite(*tasks, **suite_keys)
        result = self.bonsai("eval", "--suite", "suite.toml", "--json", *flags, env=env)
        if '"reliability":' in result.stdout and "run_id" in result.report:
            Report.model_validate(result.report)  # So that the reference lacks no field.
        return result

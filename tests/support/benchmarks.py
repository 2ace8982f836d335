"""Repositories and requests for the benchmark adapters."""

import json
import os
import subprocess
import sys
from pathlib import Path

from bonsai_eval.adapters.requests.request import PINS

BONSAI_BINARY = str(Path(sys.executable).with_name("bonsai"))
GIT_ENV = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_{what}": "a@localhost" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
}
BUDGETS = {
    "max_turns": 5,
    "max_generation_seconds": 60,
    "max_output_chars": 1000,
    "max_tool_seconds": 50,
    "timeout_seconds": 120,
    "max_patch_bytes": 10_000,
}


def git(root, *words, stdin=b""):
    done = subprocess.run(["git", *map(str, words)], cwd=root, env=GIT_ENV, input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def repository(root, files, *init_flags):
    """Returns its one commit."""
    write(root, files)
    git(root, "init", "-q", "--template=", *init_flags)
    git(root, "add", "-Af")
    git(root, "commit", "-qm", "base")
    return git(root, "rev-parse", "HEAD").decode().strip()


def contents(root):
    """Each file's bytes and whether it is executable, and each symlink's target."""
    return {
        str(path.relative_to(root)): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), bool(path.stat().st_mode & 0o100))
        for path in root.rglob("*")
        if ".git" not in path.relative_to(root).parts and (path.is_symlink() or path.is_file())
    }


def request(id, workspace, instruction="Fix it.", base=None, budgets=(), **runner):
    kind = "swe_bench_verified" if base else "terminal_bench_2"
    pins = dict(zip(("harness_commit", "contract_commit"), PINS[kind], strict=True))
    task = {"id": id, "workspace": workspace, "instruction": instruction}
    return {
        "schema_version": 1,
        "benchmark": {"kind": kind, "dataset": "local", "dataset_version": "1", **pins},
        "task": task | ({"base_commit": base} if base else {}),
        "runner": {
            "bonsai_binary": "./agent",
            "bonsai_revision": "r1",
            "provider": "openai-chat",
            "model": "gpt-6-sol",
            "reasoning_effort": "default",
            "autonomy": "yolo",
            "network": "allow",
            "budgets": BUDGETS | dict(budgets),
            **runner,
        },
    }


def shell_agent(project):
    """A stand-in binary, whose instruction is its script. `say STATUS` prints a result."""
    project.write(
        "agent",
        """#!/bin/sh
[ "$1" = --version ] && { echo stand-in 1; exit; }
say() { printf '{"status": "%s", "output": "%s", "usage": {"prompt_tokens": 7, "completion_tokens": 3}}\\n' \
  "$1" "$2"; }
eval "$(cat)"
""",
    ).chmod(0o755)


def run_adapter(project, requests, *flags, env=None):
    project.write("requests.json", json.dumps(requests))
    words = ("eval", "adapter", "run", "--request", "requests.json", "--out", "out", "--json", *flags)
    return project.bonsai(*words, env=env)


def sidecars(result):
    return {task["task_id"]: json.loads(Path(task["sidecar"]).read_text()) for task in result.report["tasks"]}


def is_alive(pid):
    state = subprocess.run(
        ["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True
    ).stdout.strip()
    return bool(state) and not state.startswith("Z")

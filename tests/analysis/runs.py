"""Finished runs, written as outcomes: `P` passed, `F` failed, `I` inconclusive, `-` missing."""

from dataclasses import replace

import tomlkit

from bonsai_eval.analysis.baseline import load_baseline
from bonsai_eval.analysis.gate import check_gate
from bonsai_eval.analysis.result import RunResult
from bonsai_eval.core.metrics import Totals
from bonsai_eval.core.run import Identity, RunInfo
from bonsai_eval.core.trial import TrialSummary

IDENTITY = {"suite": "s", "provider": "mock-eval", "model": "mock-eval-v0", "effort": "default"}
OUTCOMES = {"P": "passed", "F": "failed", "I": "inconclusive"}


def spent(tokens=100, cost=None, reuse=None, repairs=0, ms=10, turns=1):
    cache = (0, 0, 0) if reuse is None else (reuse, 0, 100)
    totals = Totals(tokens, 0, cost, *cache)
    return {"totals": totals, "repair_turns": repairs, "duration_ms": ms, "logical_turns": turns}


def run(tasks, spending=None, duration_ms=1000, **info):
    """`spending` gives, by task, what each of its trials spent."""
    (repetitions,) = set(map(len, tasks.values()))
    plain = RunInfo(
        "1-mock-5", Identity(**IDENTITY), "mock", "", 5, repetitions, tuple(tasks), False, {}, {}, {}
    )
    trials = []
    for id, marks in tasks.items():
        figures = (spending or {}).get(id) or spent()
        for n, mark in enumerate(marks, 1):
            if mark != "-":
                trials.append(TrialSummary(len(trials), f"{id}-{n}", id, n, OUTCOMES[mark], (), **figures))
    return RunResult.of(replace(plain, **info), trials, duration_ms)


def many(number, marks, prefix="t"):
    return {f"{prefix}{n}": marks for n in range(number)}


def recorded(tasks):
    return {id: {"passed": marks.count("P"), "trials": len(marks)} for id, marks in tasks.items()}


def profile(**keys):
    return {**IDENTITY, "score_percent": 100, "total_tokens": 0, "duration_ms": 0, "repair_turns": 0, **keys}


def save(folder, *profiles, schema_version=1):
    path = folder / "baseline.toml"
    path.write_text(tomlkit.dumps({"schema_version": schema_version, "profiles": list(profiles)}))
    return path


def judge(path, result):
    return check_gate(path, load_baseline(path), result)

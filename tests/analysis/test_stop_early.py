import subprocess
import sys

import pytest

from bonsai_eval.analysis.baseline import Profile
from bonsai_eval.analysis.early_stop import EarlyStop
from bonsai_eval.analysis.significance import CheckpointLevels
from bonsai_eval.core.errors import UsageError
from tests.analysis.runs import judge, many, profile, recorded, run, save
from tests.support.project import REPOSITORY

GATED = profile(significance=0.05, tasks=recorded(many(10, "PPPP")))
STOP_EARLY = {"stop_early": True}


def established(tasks, rounds):
    result = run(many(10, "PPPP") | tasks, options=STOP_EARLY)
    return EarlyStop(Profile(**GATED), result.info).regression_established(result.trials, rounds)


@pytest.mark.parametrize("repetitions", [1, 2, 4, 10, 1000])
@pytest.mark.parametrize("confirming", [False, True])
def test_the_looks_never_spend_more_than_the_level(repetitions, confirming):
    levels = CheckpointLevels.plan(0.05, repetitions, stop_early=True, confirming=confirming)
    assert sum(levels.early.values()) + levels.final + levels.confirmation == pytest.approx(0.05)
    assert all(0 < rounds < repetitions for rounds in levels.early)
    assert CheckpointLevels.plan(0.05, repetitions, stop_early=False) == CheckpointLevels({}, 0.05)


def test_it_stops_only_past_the_level_of_an_early_look():
    assert not established(many(3, "F---"), 1)  # p = 0.008, against 0.01 / 3.
    assert established(many(4, "F---"), 1)


def test_only_failures_in_the_rounds_done_are_evidence():
    assert not established(many(10, "I---"), 1)
    assert not established(many(10, "PFFF"), 1)
    assert established(many(10, "PFFF"), 2)


def test_the_gate_explains_a_stopped_run(tmp_path):
    stopped = run(many(10, "P---") | many(4, "F---"), options=STOP_EARLY)
    regression, incomplete = judge(save(tmp_path, GATED), stopped).violations
    assert "after 1 of 4 rounds" in regression and "t3 passed 0/1 (was 4/4)" in regression
    assert "incomplete" in incomplete


def test_the_final_look_pays_for_the_early_ones(tmp_path):
    path = save(tmp_path, profile(significance=0.08, tasks=recorded(many(10, "PPPP"))))
    tasks = many(10, "PPPP") | many(4, "PPPF")  # p = 0.0625
    assert not judge(path, run(tasks, mode="live")).passed
    assert judge(path, run(tasks, mode="live", options=STOP_EARLY)).passed


def test_it_needs_a_significance_gate():
    with pytest.raises(UsageError, match="significance"):
        EarlyStop(Profile(**profile()), run({"t": "--"}).info)


@pytest.mark.full
def test_the_simulation_agrees_with_the_gate():
    command = [sys.executable, "benchmarks/gate_simulation.py", "--pairs", "10"]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.stdout.count("| 200 | 10 |") == 2

"""A suite as an Inspect AI task: each epoch is a repetition, in a fork of its own."""

import atexit
import json
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

import anyio
from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import CORRECT, INCORRECT, Score, Scorer, Target, accuracy, scorer, stderr
from inspect_ai.solver import Generate, Solver, TaskState, solver

from bonsai_eval.api.runs import explanation, load_suite, one_suite
from bonsai_eval.api.workbench import Fork, Workbench
from bonsai_eval.core.cancel import Cancelled
from bonsai_eval.core.errors import Fault

T = TypeVar("T")

_workbenches: dict[str, Workbench] = {}
_preparing = threading.Lock()


def bonsai_task(
    suite: str, *, work: Solver | None = None, ignore_budgets: bool = False, **options: Any
) -> Task:
    loaded = load_suite(suite, **options)
    return Task(
        dataset=[Sample(trial.prompt, id=trial.task_id) for trial in loaded.trials if trial.repetition == 1],
        solver=bonsai_solver(suite, work=work, ignore_budgets=ignore_budgets, **options),
        scorer=bonsai_scorer(),
        epochs=loaded.repetitions,
    )


@solver
def bonsai_solver(
    suite: str, *, work: Solver | None = None, ignore_budgets: bool = False, **options: Any
) -> Solver:
    """Fork the task that the sample's id names, have its agent or else `work` act there, and grade it.

    Grading here, and not in the scorer, lets the fork be removed however the sample ends.
    """
    # Inspect makes a task in its file's folder, and runs it in another.
    suite = str(one_suite(suite).absolute())
    options |= {name: os.path.abspath(options[name]) for name in ("record", "replay_dir") if name in options}

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        workbench = await anyio.to_thread.run_sync(_shared_workbench, suite, options)
        with ExitStack() as stack:
            fork = stack.enter_context(workbench.fork(str(state.sample_id), state.epoch))
            if work:
                state.metadata["bonsai_workspace"] = str(fork.path)
                state = await work(state, generate)
            else:
                state.output = ModelOutput.from_content("bonsai", await _in_thread(fork, fork.run_agent))
                state.messages.append(state.output.message)
            grade = partial(fork.grade, state.output.completion, ignore_budgets=ignore_budgets)
            result = await _in_thread(fork, grade)
        state.store.set("bonsai_result", {"outcome": result.outcome, "explanation": explanation(result)})
        return state

    return solve


def _shared_workbench(suite: str, options: dict[str, Any]) -> Workbench:
    """A workbench that is made at first use and closed at exit, since a solver has no start or end hook."""
    key = json.dumps([suite, options], sort_keys=True, default=str)
    with _preparing:
        if key not in _workbenches:
            _workbenches[key] = Workbench(suite, **options)
            atexit.register(_workbenches[key].close)
        return _workbenches[key]


async def _in_thread(fork: Fork, call: Callable[[], T]) -> T:
    """If the sample is cancelled, stop the call and wait for it, since the fork is about to be removed."""

    async def stop_when_cancelled() -> None:
        try:
            await anyio.sleep_forever()
        finally:
            if not finished:
                fork.cancel()

    finished = False
    async with anyio.create_task_group() as group:
        group.start_soon(stop_when_cancelled)
        try:
            value = await anyio.to_thread.run_sync(call)
        except Cancelled:
            await anyio.sleep_forever()  # Raises the cancellation that caused it.
        finished = True
        group.cancel_scope.cancel()
    return value


@scorer(metrics=[accuracy(), stderr()])
def bonsai_scorer() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        result = state.store.get("bonsai_result")
        if result is None:
            return Score(value=INCORRECT, explanation="the sample ended before bonsai_solver had graded it")
        if result["outcome"] == "inconclusive":
            raise Fault(result["explanation"])
        value = CORRECT if result["outcome"] == "passed" else INCORRECT
        return Score(value=value, answer=state.output.completion, explanation=result["explanation"])

    return score

"""The audit of whole suites."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from bonsai_eval.agents.outside.spec import BUILTIN
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.prove.examine import Examiner
from bonsai_eval.prove.findings import TaskAudit
from bonsai_eval.prove.trials import Bench
from bonsai_eval.providers.mock.script import MockScript
from bonsai_eval.providers.purse import Purse
from bonsai_eval.run.batch import load_suites
from bonsai_eval.run.lock import owning
from bonsai_eval.run.planning.cast import Cast
from bonsai_eval.run.planning.options import RunOptions
from bonsai_eval.run.planning.plan import Plan, make_plan
from bonsai_eval.run.staging.stage import staged
from bonsai_eval.run.trials.resources import resources_for
from bonsai_eval.store.locate import new_run_folder
from bonsai_eval.suite.model import Suite
from bonsai_eval.suite.select import select_across
from bonsai_eval.suite.task import Task
from bonsai_eval.workspace.tree import remove_tree


def audit_suites(paths: Sequence[Path], options: RunOptions, shutdown: CancelToken) -> Iterator[TaskAudit]:
    chosen = select_across(load_suites(paths, options.consent), options.task, options.tag)
    options = replace(options, task=(), tag=(), repetitions=1, agent=BUILTIN)
    plans = [(_plan(suite, tasks, options), tasks) for suite, tasks in chosen]
    for plan, tasks in plans:
        for task, audit in zip(tasks, _audit(plan, tasks, shutdown), strict=True):
            yield _with_own_agent(plan, task, audit, shutdown)


def _plan(suite: Suite, tasks: Sequence[Task], options: RunOptions) -> Plan:
    """A task without a script is a finding, not a reason to refuse the rest."""
    scripted = [task if task.mock else task.model_copy(update={"mock": MockScript()}) for task in tasks]
    return make_plan(replace(suite, tasks=scripted), options)


def _with_own_agent(plan: Plan, task: Task, audit: TaskAudit, shutdown: CancelToken) -> TaskAudit:
    """A script that the built-in loop cannot make pass may be written for an outside agent's own tools."""
    reference = audit.probes[0]
    if reference.caught or not reference.trials or task.agent in (None, BUILTIN):
        return audit
    try:
        own = _plan(plan.suite, [task], replace(plan.options, agent=None))
    except BonsaiError as error:
        holes = [replace(hole, reason=f"{hole.reason}\n{error}") for hole in reference.holes]
        return replace(audit, probes=[replace(reference, holes=holes)])
    (audit,) = _audit(own, [task], shutdown)
    return audit


def _audit(plan: Plan, tasks: Sequence[Task], shutdown: CancelToken) -> Iterator[TaskAudit]:
    """It works in a run's folder, which `clean` knows, and leaves nothing there."""
    folder = new_run_folder(Path(plan.options.out), "prove", plan.suite.seed)
    try:
        with ExitStack() as stack:
            stack.enter_context(owning(folder))
            cancel = stack.enter_context(shutdown.child())
            stage = stack.enter_context(staged(plan, folder, cancel))
            own = Bench(stage, stack.enter_context(resources_for(stage, Purse())), cancel)
            builtin = replace(own, stage=replace(stage, plan=replace(stage.plan, cast=Cast(BUILTIN))))
            trials = stack.enter_context(ThreadPoolExecutor(plan.jobs))
            auditors = stack.enter_context(ThreadPoolExecutor(plan.jobs))
            stack.callback(cancel.cancel, "shutdown")  # Or an error would wait for every other task.
            yield from auditors.map(Examiner(builtin, own, trials).audit, tasks)
    finally:
        with suppress(OSError):
            remove_tree(folder)

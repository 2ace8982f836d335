"""An experiment's variants: their names, their options and their plans."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

from bonsai_eval.core.errors import BonsaiError, InputError, UsageError
from bonsai_eval.core.text import listed, printable, suggest
from bonsai_eval.run.options import VARIED, Axes, RunOptions
from bonsai_eval.run.planning.agents import WITHOUT, parts_of, select_agents
from bonsai_eval.run.planning.plan import Plan, judge_choice, make_plan, own_models
from bonsai_eval.suite.model import Suite, select_tasks

MAX_VARIANTS = 50

_Choice = dict[str, Any]  # What sets a variant apart: a value for each flag that varies.


def plan_variants(suite: Suite, options: RunOptions, axes: Axes) -> list[Plan]:
    """A plan for each variant, the control first. Raises if any could not work, or two are the same."""
    if options.mode == "replay" and not options.replay_dir:
        options = replace(options, replay_dir=str(suite.folder / "recordings"))
    varied = {name: axes[name] for name in VARIED if len(axes.get(name, ())) > 1}
    without = axes.get("without", ())
    if prod(map(len, varied.values())) * (1 + len(without)) > MAX_VARIANTS:
        raise UsageError(f"an experiment may have {MAX_VARIANTS} variants at most; give fewer values")
    choices = [dict(zip(varied, values, strict=True)) for values in product(*varied.values())]
    if without:
        choices = [_with_agent(suite, options, choice) for choice in choices]
        choices += [less for what in without for less in _without(suite, options, choices, what)]
    control = _plan(suite, _options(options, choices[0]))
    if (live := control.live) and varied.keys() - {"agent"}:
        options = replace(options, judged_by=(live.provider, live.model, live.effort))
    plans = {control.identity: control}
    for choice in choices[1:]:
        plan = _plan(suite, _options(options, choice))
        if not _borrows_a_judge(plan):
            plan = replace(plan, options=replace(plan.options, judged_by=None))
        if (same := plans.setdefault(plan.identity, plan)) is not plan:
            names = f"`{same.options.variant}` and `{plan.options.variant}`"
            cause = f"the variants {names} have the same agent, provider, model and effort; leave one out"
            raise UsageError(printable(cause))
    return list(plans.values())


def _borrows_a_judge(plan: Plan) -> bool:
    """Whether the control's model gives this variant another judge or user than it would have by itself."""
    if not ((live := plan.live) and (control := plan.options.judged_by)):
        return False
    return any(
        judge_choice(judge, *control) != judge_choice(judge, live.provider, live.model, live.effort)
        for task in plan.tasks
        for judge in own_models(task)
        if not judge.entry
    )


def _options(options: RunOptions, choice: _Choice) -> RunOptions:
    """A variant's options. It records to, or replays from, a folder of its own inside the one given."""
    words = [f"effort {value}" if flag == "effort" else value for flag, value in choice.items()]
    folder = ",".join(map(quote_plus, words))
    folder = f"%2E{folder[1:]}" if folder.startswith(".") else folder
    for flag in ("record", "replay_dir"):
        if parent := getattr(options, flag):
            choice = choice | {flag: str(Path(parent, folder))}
    if options.mode == "replay":  # The recordings say what the model was, so its flags only name the folder.
        choice = choice | dict.fromkeys(("model", "effort", "tier"))
    return replace(options, variant=" / ".join(words), **choice)


def _plan(suite: Suite, options: RunOptions) -> Plan:
    try:
        return make_plan(suite, options)
    except (InputError, UsageError):
        raise
    except BonsaiError as error:
        raise BonsaiError(printable(f"variant `{options.variant}`: {error}")) from error


def _with_agent(suite: Suite, options: RunOptions, choice: _Choice) -> _Choice:
    """The choice with its agent named, which the suite or a tier may have chosen."""
    tasks = select_tasks(suite, options.task, options.tag, options.sample)
    agents = select_agents(suite, tasks, replace(options, mode="live", replay_dir=None, **choice))
    agent, *others = sorted(set(map(agents.name_for, tasks)))
    if others:
        names = listed([agent, *others])
        raise UsageError(printable(f"--without needs one agent, but the tasks have {names}; add --agent"))
    return {"agent": agent} | choice


def _without(suite: Suite, options: RunOptions, choices: list[_Choice], what: str) -> Iterator[_Choice]:
    """Each choice whose agent has `what`, less that. Raises if no agent has it."""
    parts = {choice["agent"]: parts_of(suite, options, choice["agent"]) for choice in choices}
    known = dict.fromkeys(part for own in parts.values() for part in own)
    if what not in known:
        fix = suggest(what, known) if known else "give its table `instructions`, `skills` or `mcp`"
        whose = listed([f"`{agent}`" for agent in parts])
        raise UsageError(printable(f"--without: agent {whose} has no `{what}`; {fix}"))
    for choice in choices:
        if what in parts[choice["agent"]]:
            yield choice | {"agent": f"{choice['agent']}{WITHOUT}{what}"}

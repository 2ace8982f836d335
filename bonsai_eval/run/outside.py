"""Giving a trial to an outside agent."""

from collections.abc import Iterator
from contextlib import contextmanager

from bonsai_eval.agents.outside.agent import OutsideAgent
from bonsai_eval.agents.outside.permits import Permits
from bonsai_eval.agents.outside.tools import ProgramTools
from bonsai_eval.core.events import Event
from bonsai_eval.providers.gateway.dialect import Dialect
from bonsai_eval.providers.meter import Meter
from bonsai_eval.run.plan import Plan, Slot
from bonsai_eval.run.resources import Resources
from bonsai_eval.workspace.workspace import Workspace


@contextmanager
def outside_agent(
    plan: Plan, slot: Slot, workspace: Workspace, resources: Resources, meter: Meter, events: list[Event]
) -> Iterator[OutsideAgent]:
    task, who = slot.task, plan.identity
    installed = plan.cast.installed[plan.cast.name_for(task)]
    preset = installed.program.preset
    script = task.script(slot.repetition) if plan.options.mode == "mock" else None
    tools = ProgramTools(preset, workspace.sandbox.root, ())
    dialect = Dialect(tools.effect, tools.status, tools.translate, works_with_tools=bool(preset.tools))
    facts = {
        "model": who.model,
        "effort": who.effort,
        "wire": next(iter(preset.wire), "") if script else who.provider,
        "autonomy": task.autonomy,
        "network": task.network,
        "sandbox": plan.isolation.kind,
    }
    with resources.gateway.door(meter, events.append, dialect, model=who.model) as door:
        door.mount("/permit", Permits(task.autonomy, tools, workspace.files, preset.edits_by_shell))
        try:
            yield OutsideAgent(installed, workspace, door, facts)
        finally:
            workspace.end_commands()

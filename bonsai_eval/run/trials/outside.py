"""Connecting an outside agent to one trial's workspace, gateway endpoint and world."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from bonsai_eval.agents.outside.acp import AcpAgent
from bonsai_eval.agents.outside.agent import OutsideAgent
from bonsai_eval.agents.outside.hook import PermissionHook, ReportedCalls
from bonsai_eval.agents.outside.preset import Program
from bonsai_eval.agents.outside.tools import ProgramTools
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError, Fault
from bonsai_eval.gateway.gateway import Gateway
from bonsai_eval.gateway.handler import AgentProfile
from bonsai_eval.gateway.routing import Router
from bonsai_eval.models.choice import FORMAT_OF
from bonsai_eval.models.meter import Meter
from bonsai_eval.run.planning.plan import Plan, TrialSpec, why_unpriced
from bonsai_eval.run.trials.model import TrialModel
from bonsai_eval.run.trials.setup import TrialSetup
from bonsai_eval.suite.task import Task
from bonsai_eval.workspace.workspace import Workspace

if TYPE_CHECKING:
    from bonsai_eval.worlds.live import LiveWorld


@contextmanager
def outside_agent(
    plan: Plan,
    trial_spec: TrialSpec,
    workspace: Workspace,
    gateway: Gateway,
    meter: Meter,
    world: "LiveWorld | None",
    trial_model: TrialModel,
    setup: TrialSetup,
    cancel: CancelToken,
) -> Iterator[OutsideAgent]:
    """The agent, ready to start. Its addresses and tokens join `trial_model.places`, to be masked."""
    task, who = trial_spec.task, plan.identity
    installed = plan.agents.installed[plan.agents.name_for(task)]
    if trial_model.stand_ins:
        spec = installed.program.spec
        spec = spec.model_copy(update={"env": {**spec.env, **trial_model.stand_ins}})
        installed = replace(installed, program=replace(installed.program, spec=spec))
    preset = installed.program.preset
    script = task.script(trial_spec.repetition) if plan.options.mode == "mock" else None
    tools = ProgramTools(preset, workspace.sandbox.root)
    model = plan.recordings.model if plan.recordings else plan.live
    profile = AgentProfile(
        tools.effect,
        tools.status,
        tools.translate,
        works_with_tools=bool(preset.tools or (script and script.step_count and not preset.install)),
        offline=task.network != "allow",
        wire=FORMAT_OF[model.provider] if model else None,
        wire_unchecked=bool(model and not preset.wire and not trial_model.wire_proven),
        router=_router(plan, task, installed.program, trial_model),
        is_side=partial(script.is_side, own_tools=[call.name for call in preset.tools.values()])
        if script
        else None,
        watch=setup.read,
    )
    facts = {
        "model": who.model,
        "effort": who.effort,
        "wire": next(iter(preset.wire), "") if script else FORMAT_OF.get(who.provider, ""),
        "provider": who.provider,
        "autonomy": task.autonomy,
        "network": "allow" if task.network == "allow" else "deny",  # A list turns web tools off too.
        "reach": task.network if isinstance(task.network, str) else ",".join(task.network),
        "sandbox": plan.isolation.for_fixture(plan.suite.folder / task.fixture_name).kind,
        "protocol": installed.program.spec.protocol or "",
        "world": "yes" if world else "no",
    }
    with gateway.endpoint(meter, profile, who.model) as endpoint:
        reported = ReportedCalls(preset, endpoint.handler.attempt, meter.record)
        permits = PermissionHook(
            task.autonomy, tools, workspace.files, preset.edits_by_shell, trial_model.own_programs, reported
        )
        endpoint.mount("/permit", permits)
        if world:
            endpoint.mount("/world", world.asgi_app(endpoint.token))
        kind = AcpAgent if facts["protocol"] == "acp" else OutsideAgent
        agent = kind(installed, workspace, endpoint, facts, permits)
        trial_model.places.update(agent.places)
        if preset.skills:
            tools.skills_folder = f"{agent.places['home']}/{preset.skills}"
        servers = {"world": {name: name for name in world.operations}} if world else {}
        try:
            with setup.running(cancel):
                for server in setup.servers:
                    endpoint.mount(f"/mcp/{server.name}", partial(server.serve, endpoint.token))
                    servers[server.name] = {spec.name: name for name, spec in server.tools.items()}
                tools.add_servers(servers)
                setup.aliases = tools.aliases
                setup.offered.update((name, []) for name in tools.names)
                yield agent
        finally:
            agent.close()
            trial_model.prompt_lost = bool(script and script.expects_prompt and endpoint.handler.prompts.lost)
    if facts["protocol"] != "acp":  # An ACP agent is checked call by call.
        permits.check_was_asked()


def _router(plan: Plan, task: Task, program: Program, trial_model: TrialModel) -> Router | None:
    """None for a recording from when the run's model served every name."""
    router = Router(plan.identity.model, program.spec.models)
    if plan.recordings:
        if (recorded := trial_model.recorded_models) is None:
            return None
        router.is_known = recorded.__contains__
    elif live := plan.live:
        from bonsai_eval.models.live.others import other_model

        model = cache(partial(other_model, live))

        def check(name: str, format: str) -> None:
            try:
                cause = why_unpriced(model(name, format), [task], plan.options)
            except BonsaiError as error:  # The address of another maker's embeddings is malformed.
                cause = str(error)
            if cause:
                raise Fault(cause)

        router.is_known, router.check = lambda name: model(name, live.format).priced, check
    if program.preset.install:  # A preset asks for the run's model, so no other name can be its main one.
        router.is_known = lambda name: True
    return router

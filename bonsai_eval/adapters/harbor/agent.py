"""`harbor run -a bonsai_eval.adapters.harbor.agent:BonsaiAgent -m PROVIDER/MODEL`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Annotated

from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.options import AgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from pydantic import Field

from bonsai_eval.adapters.harbor.environment import HarborWorkspace, Shell
from bonsai_eval.adapters.requests.sidecar import state_of
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError, Fault
from bonsai_eval.core.version import VERSION
from bonsai_eval.documents.write import write_atomically
from bonsai_eval.models.choice import PROVIDER_NAMES, LiveModel
from bonsai_eval.models.live.connect import connect
from bonsai_eval.models.live.endpoint import read_address, read_key
from bonsai_eval.models.meter import DEFAULT_TURN_CAP
from bonsai_eval.report.atif import figures_of, trajectory
from bonsai_eval.run.headless import HeadlessLimits, HeadlessResult, run_headless
from bonsai_eval.settings import choose_model, load_settings
from bonsai_eval.store.codec import public_json

STATE_KEY = "bonsai_terminal_state"
_Limit = Annotated[int, Field(gt=0)]


class Options(AgentOptions):  # type: ignore[misc]
    max_turns: _Limit = DEFAULT_TURN_CAP
    max_generation_seconds: _Limit | None = None
    max_output_chars: _Limit | None = None


class BonsaiAgent(BaseAgent):  # type: ignore[misc]
    capabilities = AgentCapabilities(atif=True, reasoning_effort=True)
    options_model = Options

    @staticmethod
    def name() -> str:
        return "bonsai"

    def version(self) -> str:
        return VERSION

    async def setup(self, environment: BaseEnvironment) -> None:
        """Nothing is installed in the environment."""

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        """Raises on a fault that is not the agent's, so that Harbor records an error, not a reward of 0."""
        context.metadata = {STATE_KEY: "auth_config_failure"}
        model = self._model()
        context.metadata = {STATE_KEY: "internal_error"}
        stop, shell = CancelToken(), Shell(environment)
        # Use a thread of our own: the event loop's pool is too small for all of a job's trials.
        thread = ThreadPoolExecutor(1)
        work = asyncio.wrap_future(thread.submit(self._work, instruction, shell, model, stop))
        thread.shutdown(wait=False)
        try:
            result = await asyncio.shield(work)
        except asyncio.CancelledError:
            # Harbor's time limit, or Ctrl-C: it does not say which, but records the first as an exception.
            stop.cancel("shutdown")
            self._report(await work, context)
            raise
        self._report(result, context)
        if result.ending.fault:
            raise Fault(result.reason)

    def _model(self) -> LiveModel:
        if self.mcp_servers:
            raise BonsaiError("the task has MCP servers, which this agent cannot use")
        provider, _, name = (self.model_name or "").partition("/")
        if provider not in PROVIDER_NAMES:
            provider, name = "", self.model_name
        model = choose_model(
            load_settings(None),
            provider=provider or None,
            model=name or None,
            effort=self.options.reasoning_effort,
        )
        read_key(model.provider, read_address(model.provider))
        return model

    def _work(self, instruction: str, shell: Shell, model: LiveModel, stop: CancelToken) -> HeadlessResult:
        options = self.options
        limits = HeadlessLimits(options.max_turns, options.max_generation_seconds, options.max_output_chars)
        with closing(connect(model)) as connection:
            workspace = HarborWorkspace(shell)
            return run_headless(instruction, workspace, model, connection.provider(), "yolo", limits, stop)

    def _report(self, result: HeadlessResult, context: AgentContext) -> None:
        state = state_of(result.status)
        if result.ending.fault:
            state = "auth_config_failure" if result.was_rejected else "internal_error"
        figures = figures_of(result.totals)
        context.n_input_tokens = figures.get("prompt_tokens")
        context.n_cache_tokens = figures.get("cached_tokens")
        context.n_output_tokens = figures.get("completion_tokens")
        context.cost_usd = figures.get("cost_usd")
        context.metadata = {STATE_KEY: state, "bonsai_terminal_reason": result.reason}
        document = trajectory(
            result.events,
            result.totals,
            session=result.session_id,
            agent="builtin",
            model=result.model.model,
            extra=context.metadata,
        )
        write_atomically(self.logs_dir / "trajectory.json", [public_json(document, indent=2)])

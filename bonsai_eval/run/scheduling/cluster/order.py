"""All that a worker needs for one sitting of a run, and how it makes the client's plan its own."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bonsai_eval.core.errors import BonsaiError, InputError
from bonsai_eval.core.run import Identity
from bonsai_eval.core.version import VERSION
from bonsai_eval.providers.live.endpoint import read_address
from bonsai_eval.run.planning.options import PROJECT_PATHS, RunOptions
from bonsai_eval.run.planning.plan import Origin, Plan, hidden_folders, make_plan
from bonsai_eval.run.scheduling.cluster.parcels import Parcels, pack_inputs
from bonsai_eval.run.staging.inputs import mirrored
from bonsai_eval.run.staging.provenance import changed_paths, provenance_of
from bonsai_eval.run.staging.stage import Stage
from bonsai_eval.suite.load import load_suite
from bonsai_eval.workspace.user_code import stop_importing_from

_SAME_FILES = ("fixtures", "database_sources", "grader_files", "worlds")
_TRAVEL_ADVICE = "name inputs by relative paths, with no link that leads out of the folder sent"
_GUARDS = ("files_confined", "network_confined")


@dataclass(frozen=True)
class Order:
    suite_path: Path
    options: RunOptions
    identity: Identity
    isolation: dict[str, Any]
    origin: Origin
    provenance: dict[str, Any]
    parcels: Parcels

    @classmethod
    def of(cls, stage: Stage) -> "Order":
        plan = stage.plan
        options = replace(plan.options, cluster=None, keep="none", sandbox=plan.isolation.kind)
        isolation, provenance = plan.isolation.describe(), provenance_of(stage)
        origin = Origin(plan.live, plan.suite.folder, hidden_folders(plan.suite, options))
        return cls(plan.suite.path, options, plan.identity, isolation, origin, provenance, pack_inputs(plan))

    def plan_in(self, folder: Path) -> Plan:
        """Lay the inputs out in `folder`. Paths that agents must not see move too, and stay masked."""
        if (theirs := self.provenance["versions"]["bonsai-eval"]) != VERSION:
            raise BonsaiError(f"it has bonsai-eval {VERSION}, and the client {theirs}; install the same")
        self.parcels.unpack(folder)
        moved: dict[str, Any] = {
            name: str(mirrored(folder, path))
            for name in PROJECT_PATHS
            if (path := getattr(self.options, name))
        }
        options = replace(self.options, out=str(folder / "out"), **moved)
        Path(options.out).mkdir()
        if live := self.origin.live:
            live = replace(live, own_address=read_address(live.provider).is_own)
        if options.consent.code:
            stop_importing_from(self.origin.folder)
        try:
            suite = load_suite(mirrored(folder, self.suite_path), options.consent)
        except InputError as error:
            found = str(error).replace(str(mirrored(folder, "/")), "")
            raise BonsaiError(f"{_TRAVEL_ADVICE}, since there:\n{found}") from None
        return make_plan(suite, options, replace(self.origin, live=live))

    def check(self, stage: Stage) -> None:
        """The report names the client's inputs, so a worker may run no others."""
        ours, plan = provenance_of(stage), stage.plan
        if changed := changed_paths(self.provenance, ours, *_SAME_FILES):
            raise BonsaiError(f"`{changed[0]}` is not the same there; {_TRAVEL_ADVICE}")
        if any(ours.get(name) != self.provenance.get(name) for name in ("suite", "recordings")):
            raise BonsaiError("the suite or its recordings changed while they were being sent; run it again")
        if plan.identity != self.identity:
            raise BonsaiError("its saved settings choose another agent; put the settings in bonsai.toml")
        for name, agent in ours["agents"].items():
            if keys := [
                key for key, value in agent.items() if value != self.provenance["agents"][name].get(key)
            ]:
                raise BonsaiError(f"agent `{name}` has another `{keys[0]}` there; install the same on both")
        obtained = plan.isolation.describe()
        if any(obtained.get(guard) != self.isolation.get(guard) for guard in _GUARDS):
            raise BonsaiError("it cannot confine trials as the client does; run `bonsai eval doctor` there")

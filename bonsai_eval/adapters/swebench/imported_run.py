"""The harness's result file, stored as an ordinary run."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from bonsai_eval.adapters.json_files import load
from bonsai_eval.adapters.requests.sidecar import Sidecar
from bonsai_eval.adapters.swebench.results import HarnessResult, reconciled, sidecars_in
from bonsai_eval.analysis.baseline import Profile, load_baseline
from bonsai_eval.analysis.gate import check_gate
from bonsai_eval.core.errors import BonsaiError, UsageError
from bonsai_eval.core.metrics import UNKNOWN_TOTALS, measure
from bonsai_eval.core.run import Identity, RunInfo
from bonsai_eval.core.trial import AgentResult, Ending, Grade, Outcome, Status, Trial, TrialSummary
from bonsai_eval.core.version import VERSION
from bonsai_eval.models.live.model import EFFORT_NAMES
from bonsai_eval.report.entry import trial_entry
from bonsai_eval.report.write import result_of, write_reports
from bonsai_eval.run.options import RunOptions
from bonsai_eval.run.session import FinishedRun
from bonsai_eval.store.codec import fields_of
from bonsai_eval.store.locate import new_run_folder
from bonsai_eval.store.rows import PackedTrial, pack
from bonsai_eval.store.store import Store
from bonsai_eval.suite.task import Task


@dataclass(frozen=True, slots=True)
class Source:
    result: Path
    adapter_out: Path | None
    identity: dict[str, str]  # What the user said of it, which comes before what the sidecars say.

    def words(self) -> list[str]:
        """The command that imports it again."""
        paths = {"result": self.result, "adapter-out": self.adapter_out}
        flags = {name: str(path.absolute()) for name, path in paths.items() if path} | self.identity
        return ["adapter", "import-swe-bench", *(f"--{name}={value}" for name, value in flags.items())]


def import_run(source: Source, options: RunOptions) -> FinishedRun:
    harness = load(source.result, HarnessResult)
    sidecars = sidecars_in(source.adapter_out, harness) if source.adapter_out else {}
    verdicts = harness.verdicts()
    digest = hashlib.sha256(source.result.read_bytes()).hexdigest()
    info = RunInfo(
        run_id="",
        identity=_identity(source.identity, sidecars),
        mode="live",
        suite_path=str(source.result.absolute()),
        seed=0,
        repetitions=1,
        task_ids=tuple(verdicts),
        filtered=False,
        isolation={"kind": "harness"},
        provenance={"suite": digest, "versions": {"bonsai-eval": VERSION}},
        options={**options.to_json(), "imported_by": source.words()},
    )
    baseline = load_baseline(Path(options.baseline)) if options.baseline else None
    if baseline:
        _check_measured(baseline.profile_for(info), [sidecars.get(id) for id in verdicts])
    trials = [
        _trial(position, id, reconciled(verdict, sidecars.get(id)), sidecars.get(id))
        for position, (id, verdict) in enumerate(verdicts.items())
    ]
    folder = new_run_folder(Path(options.out), info.mode, info.seed)
    with Store.create(folder, replace(info, run_id=folder.name)) as store:
        store.add(trials, sum(trial.summary.duration_ms for trial in trials))
        costs = [trial.summary.totals.cost_micros for trial in trials]
        store.add_spend(sum(filter(None, costs)))
        if None in costs:
            store.add_spend(None)
        result = result_of(store)
        gate = check_gate(Path(options.baseline), baseline, result) if baseline and options.baseline else None
        write_reports(store, folder, gate, None, result)
        return FinishedRun(folder, result, gate, None, options)


def _identity(given: dict[str, str], sidecars: Mapping[str, Sidecar]) -> Identity:
    recorded = {
        "suite": {each.benchmark.get("dataset", "swe-bench") for each in sidecars.values()} or {"swe-bench"},
        "provider": {each.bonsai.provider for each in sidecars.values()},
        "model": {each.bonsai.model for each in sidecars.values()},
        "effort": {each.bonsai.reasoning_effort for each in sidecars.values()} or {"default"},
        "agent": {"builtin" if sidecars else "unknown"},
    }
    chosen = {}
    for name, values in recorded.items():
        if name not in given and len(values) != 1:
            cause = (
                "the sidecars differ in it" if values else "there are no sidecars (--adapter-out) to tell it"
            )
            raise UsageError(f"--{name} is needed, since {cause}")
        chosen[name] = given.get(name) or values.pop()
    return Identity(**{**chosen, "effort": EFFORT_NAMES.get(chosen["effort"], chosen["effort"])})


def _check_measured(profile: Profile, sidecars: list[Sidecar | None]) -> None:
    """A run has no way to say that these two are unknown, and would pass their gates as zero."""
    for tolerance, known in (
        ("allowed_duration_growth_percent", all(sidecars)),
        ("allowed_repair_turn_increase", all(each and each.repair_turns is not None for each in sidecars)),
    ):
        if getattr(profile, tolerance) is not None and not known:
            raise BonsaiError(
                f"the baseline's `{tolerance}` could not be measured, since not every instance has a sidecar "
                "that records it; give --adapter-out, or remove that tolerance"
            )


def _trial(position: int, id: str, verdict: tuple[Outcome, str], sidecar: Sidecar | None) -> PackedTrial:
    outcome, details = verdict
    reasons = () if outcome == "passed" else (f"swe-bench: {details}",)
    ending, totals, duration_ms, repairs = Ending("completed"), UNKNOWN_TOTALS, 0, 0
    if sidecar:
        status: Status = "completed" if sidecar.terminal_state == "completed" else "error"
        ending = Ending(status, sidecar.final_output, sidecar.process.terminal_reason, sidecar.process.fault)
        totals, duration_ms, repairs = sidecar.totals, sidecar.process.elapsed_ms, sidecar.repair_turns or 0
    agent_result, grade = AgentResult(ending, (), (), duration_ms), Grade("swe-bench", outcome, details)
    trial = Trial(position, id, id, 1, agent_result, (grade,), (), totals, outcome, reasons)
    metrics = measure((), duration_ms)
    entry = trial_entry(Task.model_construct(id=id, prompt=""), trial, metrics)
    # No transcript came with it, so what is derived from one is unknown.
    entry["budget"]["metrics"] = {**dict.fromkeys(fields_of(metrics)), "read_paths": []}
    entry |= {
        "repair_turns": sidecar and sidecar.repair_turns,
        "duration_ms": duration_ms if sidecar else None,
    }
    return pack(
        trial, TrialSummary(position, id, id, 1, outcome, reasons, totals, 0, repairs, duration_ms), entry
    )

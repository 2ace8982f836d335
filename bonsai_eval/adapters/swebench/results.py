"""`adapter import-swe-bench`: the harness's verdicts, with our sidecars, stored as a run."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from bonsai_eval.adapters.json_files import Foreign, load
from bonsai_eval.adapters.requests.request import TaskId
from bonsai_eval.adapters.requests.run import SUMMARY
from bonsai_eval.adapters.requests.sidecar import SIDECAR, Sidecar, result_folder
from bonsai_eval.adapters.requests.trial import packed_trial
from bonsai_eval.analysis.baseline import load_baseline
from bonsai_eval.analysis.gate import check_gate
from bonsai_eval.core.errors import BonsaiError, UsageError
from bonsai_eval.core.run import Identity, RunInfo
from bonsai_eval.core.text import listed
from bonsai_eval.core.trial import Grade, Outcome
from bonsai_eval.core.version import VERSION
from bonsai_eval.models.choice import EFFORT_NAMES
from bonsai_eval.report.write import result_of, write_reports
from bonsai_eval.run.options import RunOptions
from bonsai_eval.run.planning.plan import TrialSpec
from bonsai_eval.run.session import FinishedRun
from bonsai_eval.store.locate import new_run_folder
from bonsai_eval.store.store import Store
from bonsai_eval.suite.task import Task


class HarnessResult(Foreign):
    """The report that the harness writes."""

    total_instances: int
    resolved_ids: list[TaskId]
    unresolved_ids: list[TaskId]
    empty_patch_ids: list[TaskId]
    error_ids: list[TaskId]
    incomplete_ids: list[TaskId]
    infra_failure_ids: list[TaskId] = Field(default_factory=list)
    failure_reasons: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not self.ids or not len(set(self.ids)) == len(self.ids) == self.total_instances:
            raise ValueError(
                f"its lists must name each of its {self.total_instances} instances once, and at least one; "
                f"they hold {len(self.ids)} ids, {len(set(self.ids))} of them different"
            )
        return self

    @property
    def ids(self) -> list[str]:
        judged = (*self.resolved_ids, *self.unresolved_ids, *self.empty_patch_ids)
        return sorted((*judged, *self.error_ids, *self.incomplete_ids))

    def verdicts(self) -> dict[str, tuple[Outcome, str]]:
        groups: list[tuple[list[str], Outcome, str]] = [
            (self.resolved_ids, "passed", "resolved"),
            (self.unresolved_ids, "failed", "unresolved"),
            (self.empty_patch_ids, "failed", "the patch is empty"),
            (self.error_ids, "inconclusive", "the harness had an error; see its log"),
            (self.incomplete_ids, "inconclusive", "the harness was given no prediction"),
        ]
        found = {id: (outcome, details) for ids, outcome, details in groups for id in ids}
        for id in self.error_ids:
            if self.failure_reasons.get(id) == "tests_timed_out":  # A timeout fails, as with any grader.
                found[id] = "failed", "the tests timed out"
        for id in set(self.infra_failure_ids).intersection([*self.unresolved_ids, *self.error_ids]):
            found[id] = "inconclusive", f"the harness's environment failed: {self.failure_reasons.get(id)}"
        return dict(sorted(found.items()))


class _Listed(Foreign):
    task_id: TaskId
    request_key: str = Field(pattern="^[0-9a-f]{64}$")
    sidecar: str | None


class _Summary(Foreign):
    tasks: list[_Listed]


@dataclass(frozen=True, slots=True)
class Source:
    """What to import."""

    result: Path
    adapter_out: Path | None
    identity: dict[str, str]  # From the flags, which override the sidecars.

    def words(self) -> list[str]:
        """The command that imports it again."""
        paths = {"result": self.result, "adapter-out": self.adapter_out}
        flags = {name: str(path.absolute()) for name, path in paths.items() if path} | self.identity
        return ["adapter", "import-swe-bench", *(f"--{name}={value}" for name, value in flags.items())]


def import_run(source: Source, options: RunOptions) -> FinishedRun:
    harness = load(source.result, HarnessResult)
    sidecars = _sidecars_in(source.adapter_out, harness) if source.adapter_out else {}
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
    timed = baseline and baseline.profile_for(info).allowed_duration_growth_percent is not None
    if timed and verdicts.keys() - sidecars.keys():  # The run's duration would leave those trials out.
        raise BonsaiError(
            "the baseline's `allowed_duration_growth_percent` could not be measured, since not every "
            "instance has a sidecar that records it; give --adapter-out, or remove that tolerance"
        )
    trials = [
        packed_trial(
            TrialSpec(position, id, Task.model_construct(id=id, prompt=""), 1),
            sidecars.get(id),
            Grade("swe-bench", *_reconciled(verdict, sidecars.get(id))),
        )
        for position, (id, verdict) in enumerate(verdicts.items())
    ]
    folder = new_run_folder(Path(options.out), info.mode, info.seed)
    with Store.create(folder, replace(info, run_id=folder.name)) as store:
        store.add(trials, sum(sidecar.process.elapsed_ms for sidecar in sidecars.values()))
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


def _sidecars_in(folder: Path, result: HarnessResult) -> dict[str, Sidecar]:
    """The sidecars of the last `adapter run` into this folder. Raises if the harness judged another run."""
    ids = set(result.ids)
    sidecars = {
        task.task_id: load(result_folder(folder, task.task_id, task.request_key) / SIDECAR, Sidecar)
        for task in load(folder / SUMMARY, _Summary).tasks
        if task.sidecar and task.task_id in ids
    }
    empty = {id: sidecar.patch.empty for id, sidecar in sidecars.items() if sidecar.patch}
    seen_empty, submitted = set(result.empty_patch_ids), ids.difference(result.incomplete_ids)
    if strange := sorted(id for id in submitted if empty.get(id) != (id in seen_empty)):
        raise BonsaiError(
            f"the harness judged other predictions than those in {folder}, for {listed(strange)}; "
            "name the folder that they came from, or run the harness again"
        )
    return sidecars


def _reconciled(verdict: tuple[Outcome, str], sidecar: Sidecar | None) -> tuple[Outcome, str]:
    """Correct a verdict by the sidecar, since the harness cannot tell a failed agent from an outage."""
    if sidecar is None or verdict[0] == "passed":
        return verdict
    cause = f"{sidecar.terminal_state}: {sidecar.process.terminal_reason}"
    if sidecar.inconclusive:
        return "inconclusive", cause
    if sidecar.terminal_state == "patch_rejected":
        return "failed", cause
    return verdict if sidecar.terminal_state == "completed" else (verdict[0], f"{verdict[1]} ({cause})")

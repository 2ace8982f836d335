"""The verdicts in the harness's result file, read together with our sidecars."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from bonsai_eval.adapters.json_files import Foreign, load
from bonsai_eval.adapters.requests.batch import SUMMARY
from bonsai_eval.adapters.requests.request import TaskId
from bonsai_eval.adapters.requests.sidecar import SIDECAR, Sidecar, folder_name
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import listed
from bonsai_eval.core.trial import Outcome


class HarnessResult(Foreign):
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
            if self.failure_reasons.get(id) == "tests_timed_out":  # As with any grader.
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


def sidecars_in(folder: Path, result: HarnessResult) -> dict[str, Sidecar]:
    """Those of the last `adapter run` into this folder, which must be the run that the harness judged."""
    ids = set(result.ids)
    sidecars = {
        task.task_id: load(folder / folder_name(task.task_id, task.request_key) / SIDECAR, Sidecar)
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


def reconciled(verdict: tuple[Outcome, str], sidecar: Sidecar | None) -> tuple[Outcome, str]:
    """The harness cannot tell an agent that failed from one that never had its chance."""
    if sidecar is None or verdict[0] == "passed":
        return verdict
    cause = f"{sidecar.terminal_state}: {sidecar.process.terminal_reason}"
    if sidecar.inconclusive:
        return "inconclusive", cause
    if sidecar.terminal_state == "patch_rejected":
        return "failed", cause
    return verdict if sidecar.terminal_state == "completed" else (verdict[0], f"{verdict[1]} ({cause})")

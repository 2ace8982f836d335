"""A request as a trial: check the workspace, run the binary there, and take the patch.

This takes the place of `TrialRunner`, since a request rules out each of its steps: the binary works in the
user's own folder (no fork), calls the provider and reports its own usage (no meter), is graded by the
benchmark (no graders), and leaves a record even when it is interrupted.
"""

import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from pathlib import Path

from bonsai_eval.adapters.requests.binary import find_binary, run_binary, version_of
from bonsai_eval.adapters.requests.checkout import Checkout, NotAtBase
from bonsai_eval.adapters.requests.objects import NoPatch
from bonsai_eval.adapters.requests.patch import Patch, patch_of
from bonsai_eval.adapters.requests.request import Request
from bonsai_eval.adapters.requests.sidecar import Exit, Sidecar, TerminalState, prediction_of, sidecar_of
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.metrics import UNKNOWN_TOTALS, measure
from bonsai_eval.core.trial import SCORE_OF, AgentResult, Ending, Grade, Status, Trial, TrialSummary
from bonsai_eval.report.run_json import trial_entry
from bonsai_eval.run.planning.plan import TrialSpec
from bonsai_eval.store.codec import fields_of
from bonsai_eval.store.rows import PackedTrial, pack

_UNGRADED = Grade("harness", "inconclusive", "not graded here; the benchmark's harness gives the verdict")


class RequestRunner:
    """The `InPlaceRunner` of a plan whose tasks are these requests, in this order."""

    def __init__(self, requests: Sequence[Request], folder: Path, command: list[str]) -> None:
        self.command = command
        self._requests, self._folder = requests, folder
        self._version = cache(version_of)
        self._ended = [threading.Event() for _ in requests]
        self._previous: list[int | None] = []  # By position, the trial before it in the same workspace.
        last: dict[Path, int] = {}
        for position, request in enumerate(requests):
            self._previous.append(last.get(workspace := request.workspace_in(folder)))
            last[workspace] = position

    def run_trial(self, trial_spec: TrialSpec, shutdown: CancelToken) -> PackedTrial:
        position = trial_spec.position
        request = self._requests[position]
        try:
            if (previous := self._previous[position]) is not None:
                self._ended[previous].wait()
            ended, version, patch = self._act(request, Path(trial_spec.task.fixture_name), shutdown)
        finally:
            self._ended[position].set()
        sidecar = sidecar_of(request, ended, version, patch)
        more: dict[str, object] = {"sidecar": sidecar, "prediction": patch and prediction_of(request, patch)}
        more |= {"launched": ended.launched, "changed_files": None}
        return packed_trial(trial_spec, Sidecar.model_validate(sidecar), _UNGRADED, **more)

    def _act(
        self, request: Request, root: Path, cancel: CancelToken
    ) -> tuple[Exit, str | None, Patch | None]:
        cancel.check()
        if not root.is_dir():
            return _refused("internal_error", f"the workspace {root} is not a folder")
        binary, base = find_binary(request.runner.bonsai_binary, self._folder), request.task.base_commit
        with ExitStack() as stack:
            try:
                checkout = stack.enter_context(closing(Checkout(root, base))) if base else None
            except NotAtBase as error:
                return _refused("internal_error", str(error))
            except NoPatch as error:
                return _refused("patch_rejected", str(error))
            version = self._version(binary, cancel)
            cancel.check()
            try:
                ended = run_binary(request, binary, root, cancel)
            except OSError as error:
                return _refused("internal_error", f"cannot launch {binary}: {error.strerror}")
            try:
                patch = patch_of(checkout, request.runner.budgets.max_patch_bytes) if checkout else None
            except NoPatch as error:
                reason = f"{error} (run: {ended.state})"
                return ended._replace(state="patch_rejected", reason=reason), version, None
        return ended, version, patch


def _refused(state: TerminalState, reason: str) -> tuple[Exit, None, None]:
    return Exit(state, reason, {"fault": True}), None, None


def packed_trial(trial_spec: TrialSpec, record: Sidecar | None, grade: Grade, **more: object) -> PackedTrial:
    """A trial that is known only by its sidecar, if by that. `more` is added to its entry in the report."""
    ending, totals, duration_ms, repairs = Ending("completed"), UNKNOWN_TOTALS, None, None
    if record:
        status: Status = "completed" if record.terminal_state == "completed" else "error"
        ending = Ending(status, record.final_output, record.process.terminal_reason, record.process.fault)
        totals, duration_ms, repairs = record.totals, record.process.elapsed_ms, record.repair_turns
    place, outcome = (trial_spec.position, trial_spec.id, trial_spec.task.id, 1), grade.outcome
    reasons = () if outcome == "passed" else (f"{grade.type}: {grade.details}",)
    grade = replace(grade, score=SCORE_OF[outcome])
    agent_result = AgentResult(ending, (), (), duration_ms or 0)
    trial = Trial(*place, agent_result, (grade,), (), totals, outcome, reasons)
    metrics = measure((), agent_result.duration_ms)
    entry = trial_entry(trial_spec.task, trial, metrics)
    # There is no transcript, so the metrics that come from one are unknown.
    entry["budget"]["metrics"] = {**dict.fromkeys(fields_of(metrics)), "read_paths": []}
    entry |= {"repair_turns": repairs, "duration_ms": duration_ms, **more}
    summary = TrialSummary(*place, outcome, reasons, totals, None, repairs, duration_ms, trial.mean_score)
    return pack(trial, summary, entry)

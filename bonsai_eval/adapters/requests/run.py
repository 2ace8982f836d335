"""A request file as a suite and a run. Sidecars, predictions and the summary are reports of that run."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bonsai_eval.adapters.json_files import write_json
from bonsai_eval.adapters.requests.request import Request, load_requests
from bonsai_eval.adapters.requests.sidecar import (
    PREDICTION,
    SIDECAR,
    read_result,
    result_folder,
    write_result,
)
from bonsai_eval.adapters.requests.trial import RequestRunner
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.run import Identity, RunInfo
from bonsai_eval.core.secrets import redact
from bonsai_eval.core.trial import TrialSummary
from bonsai_eval.documents.write import write_atomically
from bonsai_eval.run.options import RunOptions
from bonsai_eval.run.planning.plan import Plan
from bonsai_eval.run.session import PlannedRun, ProgressListener, open_runs, run_and_report, run_lock
from bonsai_eval.sandbox.base import Limits
from bonsai_eval.sandbox.environment import Inherited
from bonsai_eval.sandbox.unconfined import Unconfined
from bonsai_eval.store.store import Store
from bonsai_eval.suite.model import Suite
from bonsai_eval.suite.task import Task

SUMMARY = "summary.json"
Row = dict[str, Any]  # One task in the summary.


def run_requests(
    path: Path, out: Path, *, force: bool, jobs: int, watch: Callable[[Row], None], shutdown: CancelToken
) -> dict[str, Any]:
    """Run the requests that have no result to reuse. Returns the summary, which is also written to `out`."""
    requests, path, out = load_requests(path), path.absolute(), out.absolute()
    if any(each.is_swe and out.resolve().is_relative_to(each.workspace_in(path.parent)) for each in requests):
        raise BonsaiError(f"{out} is inside a workspace, so it would end up in a patch; choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    summary = _Summary(out, watch)
    with run_lock(out):
        for request in () if force else requests:
            # A failure is reused too, since an agent gets no second try.
            if (stored := read_result(request, summary.folder_of(request))) and not stored.inconclusive:
                summary.add(request, stored.terminal_state, stored.process.terminal_reason, reused=True)
        if due := _interleaved([each for each in requests if each.key not in summary.rows], path.parent):
            plan = _plan(due, path, RunOptions(str(out), mode="live", jobs=jobs))
            with shutdown.child() as cancel, open_runs([PlannedRun(plan)], cancel) as runs:
                writer = _ResultWriter(due, runs[0].store, summary, cancel)
                stopped = run_and_report(runs, writer, cancel)[0].stopped
            if writer.error or (stopped and not shutdown.cancelled):
                raise writer.error or BonsaiError(stopped)
        return summary.write(requests)


def _interleaved(requests: Sequence[Request], folder: Path) -> list[Request]:
    """Each workspace's first request, then each one's second, so that few jobs wait for a shared one."""
    seen, rounds = Counter[Path](), {}
    for request in requests:
        seen[workspace := request.workspace_in(folder)] += 1
        rounds[request.key] = seen[workspace]
    return sorted(requests, key=lambda request: rounds[request.key])


class _Host(Unconfined):
    """The binary runs on the host, without even the resource limits of `--sandbox none`."""

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "limits": {}}


def _identity_of(request: Request) -> tuple[str, ...]:
    runner, suite = request.runner, request.benchmark.dataset
    return suite, runner.provider, runner.model, runner.reasoning_effort, Path(runner.bonsai_binary).name


def _plan(requests: Sequence[Request], path: Path, options: RunOptions) -> Plan:
    uses = Counter(request.task.id for request in requests)
    tasks = [
        Task.model_construct(
            id=each.task.id if uses[each.task.id] == 1 else f"{each.task.id}-{each.key[:12]}",
            fixture=str(each.workspace_in(path.parent)),
            prompt=redact(each.task.instruction),  # For the store. The binary gets the request's own.
        )
        for each in requests
    ]
    names = zip(*map(_identity_of, requests), strict=True)
    identity = Identity(*("+".join(sorted(set(column))) for column in names))
    digest = hashlib.sha256("".join(request.key for request in requests).encode()).hexdigest()
    suite = Suite(identity.suite, 0, 1, tasks, None, [], Limits(), path, digest)
    runner = RequestRunner(
        requests, path.parent, ["adapter", "run", f"--request={path}", f"--out={options.out}"]
    )
    host = _Host(Inherited.from_runner(), suite.limits)
    return Plan(suite, tasks, 1, options, identity, host, None, in_place=runner)


class _Summary:
    """The reports on a whole request file: summary.json and predictions.jsonl."""

    def __init__(self, out: Path, watch: Callable[[Row], None]) -> None:
        self._out, self._watch = out, watch
        self.rows: dict[str, Row] = {}  # By request key.

    def folder_of(self, request: Request) -> Path:
        return result_folder(self._out, request.task.id, request.key)

    def add(self, request: Request, state: str, reason: str | None, reused: bool = False) -> None:
        folder = self.folder_of(request)
        stored = read_result(request, folder)
        row = self.rows[request.key] = {
            "task_id": request.task.id,
            "request_key": request.key,
            "terminal_state": state,
            "reused": reused,
            "sidecar": str(folder / SIDECAR) if stored else None,
            **({"prediction": str(folder / PREDICTION)} if stored and stored.patch else {}),
            **({"terminal_reason": reason} if reason else {}),
        }
        self._watch(row)

    def write(self, requests: Sequence[Request]) -> dict[str, Any]:
        for request in requests:
            if request.key not in self.rows:
                self.add(request, "cancelled", "the run was interrupted before this task began")
        rows = [self.rows[request.key] for request in requests]
        if any(request.is_swe for request in requests):
            files = (Path(row["prediction"]) for row in rows if "prediction" in row)
            lines = (file.read_text("utf-8-sig").strip() + "\n" for file in files)
            write_atomically(self._out / "predictions.jsonl", lines)
        completed = sum(row["terminal_state"] == "completed" for row in rows)
        summary = {
            "total": len(rows),
            "completed": completed,
            "failed": len(rows) - completed,
            "reused": sum(row["reused"] for row in rows),
            "output_dir": str(self._out),
            "tasks": rows,
        }
        write_json(self._out / SUMMARY, summary)
        return summary


class _ResultWriter(ProgressListener):
    """Writes each trial's sidecar and prediction from the store, as soon as the trial is committed."""

    def __init__(
        self, requests: Sequence[Request], store: Store, summary: _Summary, run: CancelToken
    ) -> None:
        self._requests, self._store, self._summary, self._run = requests, store, summary, run
        self.error: Exception | None = None

    def trial_finished(self, info: RunInfo, trial: TrialSummary) -> None:
        request = self._requests[trial.position]
        try:
            entry, folder = self._store.entry(trial.id), self._summary.folder_of(request)
            sidecar = entry["sidecar"]
            if entry["launched"] or not read_result(request, folder):  # A refusal keeps an earlier result.
                write_result(folder, sidecar, entry["prediction"])
            self._store.add_spend(trial.totals.cost_micros if entry["launched"] else 0)
            self._summary.add(request, sidecar["terminal_state"], sidecar["process"].get("terminal_reason"))
        except Exception as error:
            # Raising here would leave the other trials' binaries running, so stop them first.
            self.error = self.error or error
            self._run.cancel("shutdown")

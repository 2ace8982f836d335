"""A request file, run to its predictions and summary."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from bonsai_eval.adapters.json_files import write_json
from bonsai_eval.adapters.requests.launch import version_of
from bonsai_eval.adapters.requests.request import load_requests
from bonsai_eval.adapters.requests.task_run import TaskResult, TaskRun
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.documents.write import write_atomically
from bonsai_eval.run.session import owning
from bonsai_eval.store.codec import fields_of

SUMMARY = "summary.json"


def run_requests(
    path: Path,
    out: Path,
    *,
    force: bool,
    jobs: int,
    watch: Callable[[TaskResult], None],
    shutdown: CancelToken,
) -> dict[str, Any]:
    """Returns the summary, which is also written to `out`."""
    out = out.absolute()
    tasks = [TaskRun(request, path.absolute().parent, out) for request in load_requests(path)]
    for task in tasks:
        if task.request.is_swe and out.resolve().is_relative_to(task.workspace):
            raise BonsaiError(
                f"{out} is inside a workspace, so it would end up in a patch; choose another --out"
            )
    out.mkdir(parents=True, exist_ok=True)
    with owning(out):
        results = _run_all(tasks, force, jobs, watch, shutdown)
        if any(task.request.is_swe for task in tasks):
            lines = (
                Path(each.prediction).read_text("utf-8-sig").strip() + "\n"
                for each in results
                if each.prediction
            )
            write_atomically(out / "predictions.jsonl", lines)
        summary = _summary(results, out)
        write_json(out / SUMMARY, summary)
    return summary


def _run_all(
    tasks: Sequence[TaskRun],
    force: bool,
    jobs: int,
    watch: Callable[[TaskResult], None],
    shutdown: CancelToken,
) -> list[TaskResult]:
    results: dict[TaskRun, TaskResult] = {}
    by_workspace: dict[Path, list[TaskRun]] = {}
    for task in tasks:
        by_workspace.setdefault(task.workspace, []).append(task)
    watching = threading.Lock()
    with shutdown.child() as cancel, ThreadPoolExecutor(jobs) as pool:
        version = cache(lambda binary: version_of(binary, cancel))

        def work_through(sharing: list[TaskRun]) -> None:
            try:
                for task in sharing:
                    result = None if force else task.reused()
                    results[task] = result or (
                        task.not_begun() if cancel.cancelled else task.run(version, cancel)
                    )
                    with watching:
                        watch(results[task])
            except BaseException:
                cancel.cancel("shutdown")  # Results that cannot be recorded are not worth paying for.
                raise

        for future in [pool.submit(work_through, sharing) for sharing in by_workspace.values()]:
            future.result()
    return [results[task] for task in tasks]


def _summary(results: Sequence[TaskResult], out: Path) -> dict[str, Any]:
    completed = sum(result.terminal_state == "completed" for result in results)
    return {
        "total": len(results),
        "completed": completed,
        "failed": len(results) - completed,
        "reused": sum(result.reused for result in results),
        "output_dir": str(out),
        "tasks": [
            {key: value for key, value in fields_of(result).items() if value is not None or key == "sidecar"}
            for result in results
        ],
    }

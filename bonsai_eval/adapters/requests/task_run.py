"""One request: reuse its result, or run it and record what came of it."""

import json
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from bonsai_eval.adapters.json_files import Foreign, load, write_json
from bonsai_eval.adapters.requests.launch import Launch, find_binary, launch
from bonsai_eval.adapters.requests.request import Request
from bonsai_eval.adapters.requests.sidecar import (
    PREDICTION,
    SIDECAR,
    Sidecar,
    digest,
    excerpt,
    folder_name,
    sidecar_of,
)
from bonsai_eval.adapters.requests.states import TerminalState
from bonsai_eval.adapters.swebench.checkout import Checkout, NotAtBase
from bonsai_eval.adapters.swebench.objects import NoPatch
from bonsai_eval.adapters.swebench.patch import Patch, patch_of
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import InputError
from bonsai_eval.documents.write import write_atomically


@dataclass(frozen=True, slots=True)
class TaskResult:
    task_id: str
    request_key: str
    terminal_state: TerminalState
    reused: bool
    sidecar: str | None  # None if it never began.
    prediction: str | None
    terminal_reason: str | None


class _Prediction(Foreign):
    model_patch: str


class TaskRun:
    def __init__(self, request: Request, request_folder: Path, out: Path) -> None:
        self.request = request
        self.workspace = (request_folder / request.task.workspace).resolve()
        self.binary = find_binary(request.runner.bonsai_binary, request_folder)
        self._folder = out / folder_name(request.task.id, request.key)

    def reused(self) -> TaskResult | None:
        """A failure is kept too, since an agent gets no second try."""
        stored = self._stored()
        if stored is None or stored.inconclusive:
            return None
        return self._result(stored.terminal_state, stored.process.terminal_reason, True)

    def not_begun(self) -> TaskResult:
        return self._result("cancelled", "the run was interrupted before this task began")

    def run(self, version: Callable[[str], str | None], cancel: CancelToken) -> TaskResult:
        task = self.request.task
        if not self.workspace.is_dir():
            return self._refuse("internal_error", f"the workspace {self.workspace} is not a folder")
        with ExitStack() as stack:
            try:
                base = task.base_commit
                checkout = stack.enter_context(closing(Checkout(self.workspace, base))) if base else None
            except NotAtBase as error:
                return self._refuse("internal_error", str(error))
            except NoPatch as error:
                return self._refuse("patch_rejected", str(error))
            binary_version = version(self.binary)
            if cancel.cancelled:
                return self.not_begun()
            launched, patch = launch(self.request, self.binary, self.workspace, cancel), None
            if launched.state == "internal_error":
                return self._refuse(launched.state, launched.reason)
            try:
                if checkout:
                    patch = patch_of(checkout, self.request.runner.budgets.max_patch_bytes)
            except NoPatch as error:
                launched = replace(
                    launched, state="patch_rejected", reason=f"{error} (run: {launched.state})"
                )
        self._record(launched, binary_version, patch)
        return self._result(launched.state, launched.reason)

    def _refuse(self, state: TerminalState, reason: str | None) -> TaskResult:
        """The agent never ran, so what an earlier run left stays."""
        if self._stored() is None:
            self._record(Launch(state, reason, printed={"fault": True}), None, None)
        return self._result(state, reason)

    def _record(self, launched: Launch, version: str | None, patch: Patch | None) -> None:
        """The sidecar comes last, and vouches for the prediction by its digest."""
        runner = self.request.runner
        if patch:
            parts = ("bonsai", runner.bonsai_revision, runner.provider, runner.model, runner.reasoning_effort)
            prediction = {
                "instance_id": self.request.task.id,
                "model_patch": patch.text,
                "model_name_or_path": "/".join(parts),
            }
            write_atomically(self._folder / PREDICTION, [json.dumps(prediction), "\n"])
        else:
            (self._folder / PREDICTION).unlink(missing_ok=True)
        write_json(self._folder / SIDECAR, sidecar_of(self.request, launched, version, patch, self._folder))

    def _stored(self) -> Sidecar | None:
        """An earlier result for this request, if it is whole."""
        with suppress(OSError, InputError):
            stored = load(self._folder / SIDECAR, Sidecar)
            if stored.patch:
                whole = stored.patch.digest == digest(
                    load(self._folder / PREDICTION, _Prediction).model_patch
                )
            else:
                whole = not (self.request.is_swe and stored.terminal_state == "completed")
            if whole and stored.request_key == self.request.key:
                return stored
        return None

    def _result(self, state: TerminalState, reason: str | None, reused: bool = False) -> TaskResult:
        stored = self._stored()
        sidecar = str(self._folder / SIDECAR) if stored else None
        prediction = str(self._folder / PREDICTION) if stored and stored.patch else None
        task_id, key = self.request.task.id, self.request.key
        return TaskResult(task_id, key, state, reused, sidecar, prediction, excerpt(reason))

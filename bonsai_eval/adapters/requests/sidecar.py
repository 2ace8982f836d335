"""A request's result files: the sidecar, which says how the task ended, and the prediction beside it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from blake3 import blake3
from pydantic import Field

from bonsai_eval.adapters.json_files import Foreign, load, write_json
from bonsai_eval.adapters.requests.patch import Patch
from bonsai_eval.adapters.requests.request import Request, Version
from bonsai_eval.core.errors import InputError
from bonsai_eval.core.metrics import Totals
from bonsai_eval.core.secrets import redact
from bonsai_eval.core.text import clip
from bonsai_eval.documents.write import write_atomically

TerminalState = Literal[
    "completed",
    "budget_exhausted",
    "timed_out",
    "cancelled",
    "terminated",
    "auth_config_failure",
    "agent_failure",
    "verifier_failed",
    "patch_rejected",
    "internal_error",
]

SIDECAR = "bonsai-sidecar.json"
PREDICTION = "prediction.jsonl"
_BY_STATUS: dict[str, TerminalState] = {
    "completed": "completed",
    "budget_exhausted": "budget_exhausted",
    "timed_out": "timed_out",
    "terminated": "terminated",
    "interrupted": "cancelled",
}
_NO_PROCESS = {"exit_code": None, "elapsed_ms": 0} | dict.fromkeys(
    ("timed_out", "stdout_truncated", "stderr_truncated"), False
)
_USAGE = ("prompt_tokens", "completion_tokens", "cost_micros", "cache_read_tokens", "cache_write_tokens")
_EXCERPT_CHARS = 4000
_MAX_DEPTH = 8


def state_of(status: str) -> TerminalState:
    """The state for a status that the headless agent reports."""
    return _BY_STATUS.get(status, "agent_failure")


class Exit(NamedTuple):
    """How a binary ended, or why it was not launched."""

    state: TerminalState
    reason: str | None
    printed: Mapping[str, Any]  # Its JSON result.
    process: Mapping[str, object] = _NO_PROCESS
    stderr: str = ""

    @property
    def launched(self) -> bool:
        return self.process is not _NO_PROCESS


class _Runner(Foreign):
    provider: str
    model: str
    reasoning_effort: str


class _Process(Foreign):
    elapsed_ms: int
    terminal_reason: str | None = None
    fault: bool = False


class _PatchFacts(Foreign):
    digest: str
    empty: bool


class Sidecar(Foreign):
    """The fields of a sidecar that are read back."""

    schema_version: Version
    request_key: str
    benchmark: dict[str, str]
    bonsai: _Runner
    terminal_state: TerminalState
    process: _Process
    usage: dict[str, Any] = Field(default_factory=dict)
    repair_turns: int | None = None
    final_output: str = ""
    patch: _PatchFacts | None = None

    @property
    def inconclusive(self) -> bool:
        """Whether something other than the agent ended the task."""
        return self.process.fault or self.terminal_state in ("auth_config_failure", "internal_error")

    @property
    def totals(self) -> Totals:
        prompt, completion, cost, read, written = (_count(self.usage.get(key)) for key in _USAGE)
        if prompt is None or read is None:
            return Totals(prompt, completion, cost)
        return Totals(prompt, completion, cost, read, written, prompt)


class _Prediction(Foreign):
    model_patch: str


def result_folder(out: Path, task_id: str, request_key: str) -> Path:
    return out / f"{task_id}-{request_key[:12]}"


def read_result(request: Request, folder: Path) -> Sidecar | None:
    """The sidecar that this request left, unless it or its prediction is missing or damaged."""
    with suppress(OSError, InputError):
        stored = load(folder / SIDECAR, Sidecar)
        if stored.patch:
            whole = stored.patch.digest == _digest(load(folder / PREDICTION, _Prediction).model_patch)
        else:
            whole = not (request.is_swe and stored.terminal_state == "completed")
        if whole and stored.request_key == request.key:
            return stored
    return None


def write_result(folder: Path, sidecar: dict[str, Any], prediction: dict[str, str] | None) -> None:
    """The sidecar is written last, so that its digest shows whether the prediction belongs to it."""
    artifacts = {"sidecar": str(folder / SIDECAR)}
    if prediction:
        write_atomically(folder / PREDICTION, [json.dumps(prediction), "\n"])
        artifacts = {"prediction": str(folder / PREDICTION), **artifacts}
    else:
        (folder / PREDICTION).unlink(missing_ok=True)
    write_json(folder / SIDECAR, {**sidecar, "artifacts": artifacts})


def prediction_of(request: Request, patch: Patch) -> dict[str, str]:
    runner = request.runner
    name = ("bonsai", runner.bonsai_revision, runner.provider, runner.model, runner.reasoning_effort)
    return {"instance_id": request.task.id, "model_patch": patch.text, "model_name_or_path": "/".join(name)}


def sidecar_of(request: Request, ended: Exit, version: str | None, patch: Patch | None) -> dict[str, Any]:
    runner, printed = request.runner, _redacted(ended.printed)
    usage, output, verification = (printed.get(key) for key in ("usage", "output", "verification"))
    process = _present(
        terminal_reason=excerpt(ended.reason),
        stderr_excerpt=excerpt(ended.stderr),
        budget_exhaustion=printed.get("budget_exhaustion"),
        fault=printed.get("fault") is True or None,
    )
    return _present(
        schema_version=1,
        request_key=request.key,
        benchmark=request.benchmark.model_dump(),
        task_id=request.task.id,
        bonsai=_present(
            declared_revision=runner.bonsai_revision,
            binary_version=excerpt(version),
            **runner.model_dump(exclude={"bonsai_binary", "bonsai_revision"}),
        ),
        terminal_state=ended.state,
        process={**ended.process, **process},
        usage=usage if isinstance(usage, dict) else None,
        repair_turns=_count(verification.get("repair_attempts")) if isinstance(verification, dict) else None,
        session_id=printed.get("session_id"),
        final_output=clip(output, runner.budgets.max_output_chars) if isinstance(output, str) else None,
        patch=patch and _patch_facts(patch),
    )


def excerpt(text: str | None) -> str | None:
    """Redact and shorten a text, in that order, so that a cut leaves no half of a secret."""
    return clip(redact(text), _EXCERPT_CHARS) if text else None


def _patch_facts(patch: Patch) -> dict[str, Any]:
    return {
        "digest_algorithm": "blake3",
        "digest": _digest(patch.text),
        "bytes": len(patch.text.encode()),
        "empty": not patch.text,
        "omitted": [redact(path) for path in patch.omitted],
    }


def _present(**values: object) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _redacted(value: Any, depth: int = 0) -> Any:
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, dict):
        return {redact(key): _redacted(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, depth + 1) for item in value]
    return redact(value) if isinstance(value, str) else value


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**48 else None


def _digest(patch: str) -> str:
    return blake3(patch.encode(errors="surrogatepass")).hexdigest()

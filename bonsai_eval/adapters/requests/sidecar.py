"""The record of one task, beside its prediction."""

from pathlib import Path
from typing import Any

from blake3 import blake3
from pydantic import Field

from bonsai_eval.adapters.json_files import Foreign
from bonsai_eval.adapters.requests.launch import Launch
from bonsai_eval.adapters.requests.request import Request, Version
from bonsai_eval.adapters.requests.states import TerminalState
from bonsai_eval.adapters.swebench.patch import Patch
from bonsai_eval.core.metrics import Totals
from bonsai_eval.core.secrets import redact
from bonsai_eval.core.text import clip

SIDECAR = "bonsai-sidecar.json"
PREDICTION = "prediction.jsonl"
_EXCERPT_CHARS = 4000
_MAX_DEPTH = 8


def folder_name(task_id: str, request_key: str) -> str:
    return f"{task_id}-{request_key[:12]}"


def digest(patch: str) -> str:
    return blake3(patch.encode(errors="surrogatepass")).hexdigest()


def sidecar_of(
    request: Request, launch: Launch, version: str | None, patch: Patch | None, folder: Path
) -> dict[str, Any]:
    runner, printed = request.runner, _redacted(launch.printed)
    usage, output, verification = (printed.get(key) for key in ("usage", "output", "verification"))
    process = _present(
        elapsed_ms=launch.elapsed_ms,
        timed_out=launch.timed_out,
        stdout_truncated=launch.stdout_truncated,
        stderr_truncated=launch.stderr_truncated,
        terminal_reason=excerpt(launch.reason),
        stderr_excerpt=excerpt(launch.stderr),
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
        terminal_state=launch.state,
        process={"exit_code": launch.exit_code, **process},
        usage=usage if isinstance(usage, dict) else None,
        repair_turns=_count(verification.get("repair_attempts")) if isinstance(verification, dict) else None,
        session_id=printed.get("session_id"),
        final_output=clip(output, runner.budgets.max_output_chars) if isinstance(output, str) else None,
        patch=patch and _patch_facts(patch),
        artifacts=_present(prediction=patch and str(folder / PREDICTION), sidecar=str(folder / SIDECAR)),
    )


def excerpt(text: str | None) -> str | None:
    """Redacted before it is cut, so that no half of a secret is left."""
    return clip(redact(text), _EXCERPT_CHARS) if text else None


def _patch_facts(patch: Patch) -> dict[str, Any]:
    return {
        "digest_algorithm": "blake3",
        "digest": digest(patch.text),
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
    """What is read back from a stored one."""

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
        prompt, completion, cost, read, written = (
            _count(self.usage.get(key))
            for key in (
                "prompt_tokens",
                "completion_tokens",
                "cost_micros",
                "cache_read_tokens",
                "cache_write_tokens",
            )
        )
        if prompt is None or read is None:
            return Totals(prompt, completion, cost)
        return Totals(prompt, completion, cost, read, written, prompt)

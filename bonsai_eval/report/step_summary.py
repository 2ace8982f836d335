"""Showing a run's summary on its GitHub Actions page."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from bonsai_eval.core.text import clip
from bonsai_eval.report.plain import code_block, code_span, one_line

# GitHub drops a step's whole summary if it is any larger.
_MAX_BYTES = 1024 * 1024
_MAX_CAUSE_CHARS = 20_000


def append_step_summary(run_folder: Path) -> None:
    _append((run_folder / "summary.md").read_bytes)


def append_unstarted(suites: Sequence[tuple[str, str]], cause: str | None) -> None:
    blocks = [f"# {code_span(suite)}: {words}\n" for suite, words in suites]
    _append(lambda: "\n".join([*blocks, _quoted(cause)] if cause else blocks).encode())


def append_failure(subject: str, verdict: str, cause: str) -> None:
    """For a command that has no run's summary to show."""
    _append(lambda: f"# {code_span(subject)}: {verdict}\n\n{_quoted(cause)}".encode())


def _quoted(cause: str) -> str:
    return code_block(clip(cause, _MAX_CAUSE_CHARS)) + "\n"


def _append(markdown: Callable[[], bytes]) -> None:
    """Does nothing outside GitHub Actions. A failure is only a warning, since the verdict stands."""
    target = os.environ.get("GITHUB_STEP_SUMMARY")
    if not target:
        return
    try:
        summary = b"\n" + markdown()
        with open(target, "ab") as file:
            if os.fstat(file.fileno()).st_size + len(summary) > _MAX_BYTES:
                _warn(f"{target} would pass GitHub's limit of 1 MiB")
            else:
                file.write(summary)
    except OSError as error:
        _warn(f"{error.filename or target}: {error.strerror}")


def _warn(cause: str) -> None:
    print(f"warning: the step summary was not written: {one_line(cause, 1000)}", file=sys.stderr)

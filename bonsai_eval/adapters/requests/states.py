"""How a benchmark task can end."""

from typing import Literal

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

_BY_STATUS: dict[str, TerminalState] = {
    "completed": "completed",
    "budget_exhausted": "budget_exhausted",
    "timed_out": "timed_out",
    "terminated": "terminated",
    "interrupted": "cancelled",
}
_BY_EXIT_CODE: dict[int, TerminalState] = {3: "auth_config_failure", 130: "cancelled", 143: "terminated"}


def state_of(status: str) -> TerminalState:
    """From the status that the headless agent reports."""
    return _BY_STATUS.get(status, "agent_failure")


def state_of_process(status: str | None, exit_code: int) -> TerminalState:
    """`status` is None if it printed no result. A negative exit code is a signal."""
    if exit_code == 124:
        return "timed_out"
    if status is None:
        return "terminated" if exit_code < 0 else _BY_EXIT_CODE.get(exit_code, "agent_failure")
    return "agent_failure" if status == "completed" and exit_code else state_of(status)

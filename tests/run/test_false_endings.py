"""Endings that look like somebody else's fault, or like success, and are neither."""

import pytest

from tests.support.model_server import Answer, ModelServer, live_flags
from tests.support.project import call, script, task

LOOK = Answer(calls=[call("glob", pattern="*")])
TOO_LONG = Answer(status=400, error={"type": "invalid_request_error", "message": "prompt is too long"})
OVERLOADED = Answer(status=503, headers={"retry-after": "0"})


@pytest.mark.parametrize(
    ("last", "budget", "outcome"),
    [
        (TOO_LONG, "max_logical_turns", "failed"),
        (TOO_LONG, "max_provider_attempts", "failed"),
        (OVERLOADED, "max_provider_attempts", "inconclusive"),
    ],
)
def test_filling_the_window_on_the_last_turn_is_no_outage(project, last, budget, outcome):
    with ModelServer(LOOK, LOOK, last) as server:
        flags = [*live_flags("openai-chat"), "--sandbox", "none"]
        result = project.run(task(budgets={budget: 3}), flags=flags, env=server.env)
    assert result.trial["outcome"] == outcome
    assert budget in result.trial["reasons"][0]


def test_an_expected_error_does_not_excuse_a_peer_that_never_ran(project):
    def ending_in_error(id, **check):
        return task(
            id,
            mock=script(call("glob", pattern="*"), wait_for_cancellation_after_tool_turns=1, **check),
            shared_workspace_peer={"prompt": "Help.", "mock": {}},
            cancel_after_provider_attempts=2,
            resume_after_interruption=True,
            expected_status="error",
            graders=None,
        )

    result = project.run(
        ending_in_error("before", forbidden_request_substrings=["Do the work."]),
        ending_in_error("after", final_request_contains=["never said"]),
    )
    assert result.outcomes == {"before": "failed", "after": "passed"}
    assert result.trials["before"]["reasons"] == ["shared_workspace_peer: the task ended before the peer ran"]

"""Whatever happens to a conversation, every request is one that real providers accept."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.models.meter import RunBudget
from bonsai_eval.models.mock import MockProvider
from bonsai_eval.run.options import RunOptions
from bonsai_eval.run.planning.plan import make_plan
from bonsai_eval.run.staging.prepare import prepare_run
from bonsai_eval.run.trials.resources import resources_for
from bonsai_eval.run.trials.trial import run_trial
from bonsai_eval.suite.load import load_suite
from tests.support.model_server import check_history
from tests.support.project import Project, call, script, task

PROMPT = "The task, which must outlast every compaction."
CALLS = st.sampled_from(
    [
        call("read", path="notes.txt"),
        call("read", path="big.txt"),
        call("read", path="../outside"),
        call("write", path="new.txt", content="text " * 400),
        call("glob", pattern="*"),
        call("set_session_title", title="Next", episode_action="new_topic"),
        call("recall", episode=1),
        call("recall", query="text"),
        call("no_such_tool"),
        {"name": "write", "arguments": '{"path": "cut'},
    ]
)


@settings(max_examples=60)
@given(
    turns=st.lists(st.lists(CALLS, min_size=1, max_size=3), min_size=1, max_size=12),
    cancel_at=st.integers(1, 10),
    resume_prompt=st.sampled_from([None, "Now something else."]),
    window=st.integers(1, 12_000),
    filler=st.sampled_from([0, 3000]),
    truncated=st.integers(0, 3),
)
def test_every_request_is_valid_in_all_three_formats(
    tmp_path_factory, turns, cancel_at, resume_prompt, window, filler, truncated
):
    project = Project(tmp_path_factory.mktemp("history"))
    project.write("fixture/big.txt", "a line of text\n" * 500)
    path = project.suite(
        task(
            prompt=PROMPT,
            mock=script(*turns, tool_turn_content_chars=filler, truncated_responses=truncated),
            cancel_after_provider_attempts=cancel_at,
            resume_after_interruption=True,
            resume_prompt=resume_prompt,
            mock_context_window_tokens=window,
        )
    )
    requests, complete = [], MockProvider.complete

    def spy(self, request, cancel):
        requests.append((request.lane, list(request.messages), request.tools))
        return complete(self, request, cancel)

    plan = make_plan(load_suite(path), RunOptions(str(project.root / "out"), sandbox="none"))
    with (
        pytest.MonkeyPatch.context() as patch,
        prepare_run(plan, project.root, CancelToken()) as stage,
        resources_for(stage, RunBudget()) as resources,
    ):
        patch.setattr(MockProvider, "complete", spy)
        summary = run_trial(stage, 0, resources, CancelToken()).summary

    assert summary.outcome == "passed" or "read" in summary.reasons[0]
    for lane, messages, tools in requests:
        check_history(messages, tools)
        texts = [message.text for message in messages]
        assert lane != "main" or PROMPT in texts or resume_prompt in texts

"""Scripts that would wait for a cancellation that never comes."""

from collections.abc import Iterator

from bonsai_eval.core.spec import Mistake
from bonsai_eval.documents.positions import Key
from bonsai_eval.suite.task import Task


def endless_pauses(task: Task, task_key: Key) -> Iterator[Mistake]:
    """For a task with no duration budget to end the wait."""
    for key, script in task.scripts():
        if script.pause_step is None or task.cancel_after_ms:
            continue
        pause = (
            "wait_for_cancellation"
            if script.wait_for_cancellation
            else "wait_for_cancellation_after_tool_turns"
        )
        attempt = script.transient_errors + script.truncated_responses + script.pause_step + 1
        cancel = task.cancel_after_provider_attempts
        if cancel is None:
            cause = "nothing ends this pause"
        elif cancel < attempt and task.resume_after_interruption:
            cause = f"the only cancellation comes at attempt {cancel}, before this pause"
        elif cancel > attempt and not _may_summarise(task):
            cause = f"attempt {cancel}, which cancels, cannot begin during this pause"
        else:
            continue
        fix = f"set `cancel_after_provider_attempts = {attempt}`, or the budget `max_duration_ms`"
        yield Mistake((*task_key, *key, pause), f"{cause}, so the trial would hang", fix)


def _may_summarise(task: Task) -> bool:
    """Compactions and evictions are attempts too, so they put off the pause by an unknown number."""
    context_keys = {
        "mock_context_window_tokens",
        "min_compactions",
        "min_episode_evictions",
        "queued_messages",
    }
    return bool(context_keys & task.model_fields_set)

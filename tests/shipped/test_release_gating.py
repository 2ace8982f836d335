"""Each scenario fails, for its own reason, once the behaviour that it guards is taken away."""

import pytest

from tests.shipped.altering import run_in_place_of, shipped_suite, shipped_task
from tests.support.project import Project, call


def turns(task):
    return task["mock"]["tool_turns"]


def replace_call(task, turn, new):
    turns(task)[turn]["calls"] = [new]


def peer_edits_elsewhere(task):
    peer = task["shared_workspace_peer"]
    peer["mock"]["write"][0]["path"] = "other.ini"
    peer["expected_peer_changed_files"] = ["other.ini"]


def no_eviction(task):
    del task["min_episode_evictions"]
    task["disable_episodes"] = True


def topic_goes_on(task):
    replace_call(task, 3, call("set_session_title", title="Oil stores", episode_action="same_topic"))


# name: (scenario, alteration, what the reasons must mention)
TWINS = {
    "no_error_shown": ("malformed_arguments", lambda task: turns(task).pop(0), "Error:"),
    "no_retry": ("malformed_arguments", lambda task: turns(task).pop(), "notice.txt"),
    "write_lost": ("parallel_writes", lambda task: turns(task)[0]["calls"].pop(), "signs/south.txt"),
    "rm_allowed": ("denied_command", lambda task: task.update(autonomy="yolo"), "rota.txt"),
    "rm_not_tried": ("denied_command", lambda task: turns(task).pop(), "command-execution"),
    "not_cancelled": (
        "cancel_while_waiting",
        lambda task: task.update(mock={}, cancel_after_provider_attempts=2),
        "interrupted",
    ),
    "prompt_repeated": (
        "resume_without_repeat",
        lambda task: task.update(resume_prompt=task["prompt"]),
        "message",
    ),
    "not_resumed": (
        "resume_without_repeat",
        lambda task: task.pop("resume_after_interruption"),
        "interrupted",
    ),
    "never_recovers": ("truncated_reply", lambda task: task["mock"].update(truncated_responses=9), "error"),
    "write_not_stale": ("stale_write_after_peer", peer_edits_elsewhere, "changed after it was read"),
    "no_peer_note": (
        "stale_write_after_peer",
        lambda task: task.pop("shared_workspace_peer"),
        "Other bonsai",
    ),
    "no_compaction": (
        "compaction_under_pressure",
        lambda task: task.update(mock_context_window_tokens=200_000),
        "compaction",
    ),
    "no_cache": (
        "compaction_under_pressure",
        lambda task: task["mock"].update(simulate_prompt_cache=False),
        "min_post_warmup_cache_percent",
    ),
    "placeholder_written": (
        "compaction_under_pressure",
        lambda task: replace_call(task, -1, call("write", path="watch/01.txt", content="content elided")),
        "watch/01.txt",
    ),
    "no_card": ("episode_eviction", no_eviction, "[Episode archived]"),
    "no_switch": ("episode_eviction", topic_goes_on, "eviction"),
    "no_recall": ("episode_recall", lambda task: turns(task).pop(), "7731-KESTREL"),
}


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    tasks = {}
    for name, (scenario, alter, _) in TWINS.items():
        tasks[name] = shipped_task("release_gating", scenario)
        alter(tasks[name])
    return run_in_place_of(Project(tmp_path_factory.mktemp("twins")), "release_gating", tasks).trials


@pytest.mark.parametrize("name", TWINS)
def test_the_twin_fails(trials, name):
    assert trials[name]["outcome"] == "failed"
    assert TWINS[name][2] in "\n".join(trials[name]["reasons"])


def test_every_scenario_has_a_twin():
    scenarios = {task["id"] for task in shipped_suite("release_gating")["tasks"]}
    assert {scenario for scenario, _, _ in TWINS.values()} == scenarios

"""Interruptions, queued messages, repairs and the shared workspace."""

import pytest

from tests.support.project import Project, call, script, task

READ = call("read", path="notes.txt")
PAUSED = {"wait_for_cancellation_after_tool_turns": 1}
RESUMED = {"cancel_after_provider_attempts": 2, "resume_after_interruption": True}
CHECK = call("bash", command="sh check.sh")


def write(content, path="notes.txt"):
    return call("write", path=path, content=content)


def shared(id, *primary_turns, peer_turns=None, **expected):
    peer = {"prompt": "Help.", "mock": script(*peer_turns or (READ, write("peer\n"))), **expected}
    return task(
        id, mock=script(*primary_turns, **PAUSED), shared_workspace_peer=peer, autonomy="yolo", **RESUMED
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("control"))
    project.write("fixture/check.sh", "grep -q good notes.txt\n")
    interrupted = {"expected_status": "interrupted", "graders": None}
    tasks = [
        task(
            "by-attempt", mock=script(READ, write("late\n")), cancel_after_provider_attempts=2, **interrupted
        ),
        task(
            "by-time",
            mock=script(call("bash", command="sleep 0.2"), **PAUSED),
            cancel_after_ms=1,
            **interrupted,
        ),
        task(
            "in-a-command", mock=script(call("bash", command="sleep 60")), cancel_after_ms=300, **interrupted
        ),
        task("never-cancelled", cancel_after_provider_attempts=9, **interrupted),
        task("resumed", mock=script(READ, write("x"), **PAUSED, expected_user_message_count=1), **RESUMED),
        task(
            "told-more",
            mock=script(READ, final_request_contains=["Go on."]),
            resume_prompt="Go on.",
            **RESUMED,
        ),
        task("queued", mock={"expected_user_message_count": 3}, queued_messages=["One.", "Two."]),
        task(
            "smol",
            profile="smol",
            mock={"forbidden_request_substrings": ['"name":"recall"', "# How to work"]},
        ),
        task("repaired", mock=script(READ, write("bad\n"), CHECK, write("good\n"), CHECK)),
        task("beyond-repair", mock=script(READ, write("bad\n"), CHECK, CHECK, CHECK, CHECK)),
        task("failing-before", mock=script(CHECK, READ, write("good\n"), CHECK)),
        shared("stale", READ, write("primary\n"), expected_primary_changed_files=[]),
        shared("reread", READ, READ, write("primary\n")),
        shared("misattributed", READ, write("primary\n"), expected_peer_changed_files=["other.txt"]),
        shared(
            "by-command",
            write("a", "mine.txt"),
            call("bash", command="echo b > later.txt"),
            peer_turns=[call("bash", command="rm notes.txt")],
        ),
        shared("unfinished-peer", READ, peer_turns=[call("glob", pattern="*")] * 12),
    ]
    return project.run(*tasks)


def test_cancelling_at_an_attempt_counts_it_and_runs_nothing_more(run):
    trial = run.trials["by-attempt"]
    assert (trial["outcome"], trial["changed_files"]) == ("passed", [])
    assert [row["status"] for row in trial["usage_turns"]] == ["completed", "interrupted"]
    assert trial["budget"]["metrics"]["missing_usage_turns"] == 0


def test_a_timer_waits_for_the_scripts_pause(run):
    trial = run.trials["by-time"]
    assert (trial["outcome"], trial["succeeded_tool_effects"]) == ("passed", ["command-execution"])


def test_a_timer_ends_a_running_command(run):
    assert run.outcomes["in-a-command"] == "passed"


def test_an_interruption_that_never_comes_fails(run):
    assert run.trials["never-cancelled"]["reasons"] == ["status: expected `interrupted`, got `completed`"]


def test_resuming_repeats_neither_prompt_nor_turn(run):
    metrics = run.trials["resumed"]["budget"]["metrics"]
    assert (run.outcomes["resumed"], metrics["logical_turns"], metrics["provider_attempts"]) == (
        "passed",
        3,
        4,
    )


@pytest.mark.parametrize("name", ["told-more", "queued", "smol"])
def test_the_request_holds_what_the_task_says(run, name):
    assert run.trials[name]["reasons"] == []


def test_repairs_follow_an_edit_and_are_capped(run):
    names = ("repaired", "beyond-repair", "failing-before")
    assert [run.trials[name]["repair_turns"] for name in names] == [1, 2, 0]


@pytest.mark.parametrize(
    ("name", "primary", "peer"),
    [
        ("stale", [], ["notes.txt"]),
        ("reread", ["notes.txt"], ["notes.txt"]),
        ("by-command", ["later.txt", "mine.txt"], ["notes.txt"]),
    ],
)
def test_each_change_is_its_authors(run, name, primary, peer):
    sharing = run.trials[name]["shared_workspace"]
    assert (sharing["primary_changed_files"], sharing["peer_changed_files"]) == (primary, peer)
    assert run.outcomes[name] == "passed"


def test_a_wrong_set_of_changes_fails(run):
    assert run.trials["misattributed"]["reasons"] == [
        "expected_peer_changed_files: expected ['other.txt'], got ['notes.txt']"
    ]


def test_a_peer_that_does_not_finish_decides_nothing(run):
    assert run.outcomes["unfinished-peer"] == "inconclusive"
    assert run.code == 1

"""report.json's names, `show` and `sql`, on one real run."""

import json
import shlex

import pytest

from tests.report.hostile import HOSTILE, assert_inert
from tests.store.samples import run_info, stored, trial
from tests.support.project import Project, call, script, task

TEXT = HOSTILE.replace("\udcff", "")  # TOML cannot hold a lone surrogate.
EDIT = script(call("read", path="notes.txt"), call("write", path="notes.txt", content="second\n"))
NAMES = {
    "": "schema_version complete agent isolation provenance reliability run_id suite mode provider model "
    "reasoning seed score tasks usage cost_micros spent_micros tokens_per_dollar duration_ms "
    "cache_reuse_percent repair_turns output_dir",
    "suite": "id path repetitions",
    "score": "passed total percent inconclusive missing",
    "usage": "prompt_tokens completion_tokens total_tokens cost_micros cache_read_tokens cache_write_tokens",
    "reliability": "k pass_at_1 pass_hat_k interval tasks",
    "reliability.tasks.0": "id trials passed pass_at_1 pass_hat flaky",
    "tasks.0": "id task_id repetition outcome reasons prompt status expected_status passed score output "
    "usage usage_turns budget cost_micros tokens_per_dollar duration_ms repair_turns compactions "
    "episode_evictions worktree_path graders profile resume_prompt queued_messages changed_files "
    "tool_effects attempted_tool_effects tampered",
    "tasks.0.graders.0": "type passed details duration_ms",
    "tasks.0.budget": "declared metrics violations",
    "tasks.0.budget.metrics": "logical_turns provider_attempts duration_ms uncached_prompt_tokens "
    "max_completion_tokens_per_turn missing_usage_turns post_warmup_cache_percent "
    "max_reads_per_unchanged_path inspection_executed inspection_reused inspection_rejected "
    "inspection_returned_chars inspection_avoided_chars read_paths",
    "tasks.0.budget.metrics.read_paths.0": "path attempts executed reused rejected failed arguments",
    "tasks.0.usage_turns.0": "seq lane_kind lane_id lane_seq status finish_reason prompt_tokens "
    "completion_tokens cache_read_input_tokens cache_creation_input_tokens cache_measured_input_tokens "
    "turn_cost_micros waited_ms",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("shown") / "my project")


@pytest.fixture(scope="module")
def run(project):
    return project.run(
        task("edit", mock=EDIT, budgets={"max_logical_turns": 9}),
        task("over", mock=EDIT, budgets={"max_logical_turns": 1}),
        task("unmeasured", mock={"truncated_responses": 1}, budgets={"max_prompt_tokens": 999}),
        task("cheat", mock=EDIT, protected=["notes.txt"]),
        task(
            "hostile",
            prompt=TEXT,
            mock=script(
                call("write", path="\x1b[2J##[error]", content=TEXT.replace("\0", "")), final_response=TEXT
            ),
        ),
        task(
            "shared",
            mock={**EDIT, "wait_for_cancellation_after_tool_turns": 1},
            cancel_after_provider_attempts=2,
            resume_after_interruption=True,
            shared_workspace_peer={
                "prompt": "Add a file.",
                "mock": script(call("write", path="peer.txt", content="hi\n")),
                "expected_peer_changed_files": ["peer.txt"],
            },
        ),
    )


@pytest.mark.parametrize("place", NAMES)
def test_the_report_has_the_names_that_scripts_read(run, place):
    found = run.report
    for step in filter(None, place.split(".")):
        found = found[int(step) if step.isdigit() else step]
    assert set(NAMES[place].split()) - found.keys() == set()


def test_a_trial_is_reported_with_unknowns_as_null(run):
    edit = run.trials["edit"]
    assert (edit["passed"], edit["score"]) == (True, {"passed": 1, "total": 1, "percent": 100.0})
    assert edit["budget"]["declared"] == {"max_logical_turns": 9}
    assert edit["tool_effects"] == ["inspection", "workspace-mutation"]
    first = edit["usage_turns"][0]
    assert (first["seq"], first["prompt_tokens"], first["completion_tokens"]) == (1, 108, 11)
    assert {edit["cost_micros"], edit["usage"]["cache_read_tokens"], run.report["spent_micros"]} == {None}
    assert not edit.keys() & {"run_error", "shared_workspace", "min_compactions"}


def test_each_change_in_a_shared_workspace_has_its_author(run):
    assert run.trials["shared"]["changed_files"] == ["notes.txt"]
    assert run.trials["shared"]["shared_workspace"] == {
        "primary_session_id": "shared-primary",
        "peer_session_id": "shared-peer",
        "primary_changed_files": ["notes.txt"],
        "peer_changed_files": ["peer.txt"],
        "expected_primary_changed_files": None,
        "expected_peer_changed_files": ["peer.txt"],
        "passed": True,
    }


def test_the_overview_gives_a_command_that_reruns_a_failure(project, run):
    shown = project.bonsai("eval", "show", run.report["run_id"]).stdout
    assert_inert(shown)
    command = next(line for line in shown.splitlines() if "rerun:" in line).split("rerun:")[1]
    again = project.bonsai(*shlex.split(command)[1:], "--json", "--out", "elsewhere")
    assert again.trial["reasons"] == run.trials["over"]["reasons"]


def test_show_json_gives_the_report(project, run):
    assert project.bonsai("eval", "show", "--json").report == run.report


def test_a_trial_is_shown_with_its_transcript_diff_and_budgets(project, run):
    lines = [
        " ".join(line.split()) for line in project.bonsai("eval", "show", "latest", "edit").stdout.split("\n")
    ]
    expected = ["Do the work.", "-- turn 1: 108 tokens in, 11 out", "modified notes.txt (in step 2)"]
    expected += ["-first", "+second", "max_logical_turns 9 3", "passed assertion (score 1)"]
    assert [line for line in lines if line in expected][-5:] == expected[2:]
    assert set(expected) <= set(lines)


@pytest.mark.parametrize(
    ("id", "row"), [("over", "max_logical_turns 1 2"), ("unmeasured", "max_prompt_tokens 999 unknown")]
)
def test_a_broken_budget_is_never_shown_as_kept(project, run, id, row):
    shown = project.bonsai("eval", "show", "latest", id).stdout
    assert row.split() in [line.split() for line in shown.splitlines()]


def test_sql_says_when_trials_are_missing(project, run, tmp_path):
    with stored(tmp_path, [trial(0, "a")], run_info(["a", "b"])):
        assert "covers 1 of its 2 trials" in project.bonsai("eval", "sql", tmp_path, "failures").stderr
    assert project.bonsai("eval", "sql", "latest", "failures").stderr == ""


def test_hostile_text_in_a_trial_stays_text(project, run):
    shown = project.bonsai("eval", "show", "latest", "hostile").stdout
    assert "<script>" in shown
    assert_inert(shown)
    printed = project.bonsai("eval", "show", "latest", "hostile", "--json")
    assert_inert(printed.stdout)
    assert TEXT in [event["message"]["text"] for event in printed.report["events"] if "message" in event]
    assert_inert(project.bonsai("eval", "sql", "latest", "SELECT text FROM transcript").stdout)


def test_sql_prints_json_and_exits_1_on_a_write(project, run):
    query = "SELECT trial_id, trial_id, x'ff' AS blob, 1e999 AS big FROM trials WHERE tampered IS NOT NULL"
    rows = json.loads(project.bonsai("eval", "sql", "latest", query, "--json").stdout)
    assert rows == [{"trial_id": "cheat", "trial_id_": "cheat", "blob": "ff", "big": "inf"}]
    refused = project.bonsai("eval", "sql", "latest", "DELETE FROM trials")
    assert (refused.code, refused.stdout) == (1, "")
    assert "read-only" in refused.stderr

import json

import pytest

from bonsai_eval.analysis.compare import Divergence, compare_runs, first_divergence
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.events import MessageAdded
from bonsai_eval.core.messages import Message, ToolCall, human
from bonsai_eval.report.comparison import comparison_lines
from tests.analysis.runs import many, run, spent


def trajectory(*steps, reply="Done.", prompt="Work.", id="call"):
    messages = [Message("system", f"You are in /tmp/{id}"), human(prompt)]
    for name, arguments, result in steps:
        messages.append(Message("assistant", f"Thinking about {id}", (ToolCall(id, name, arguments),)))
        messages.append(Message("tool", result, call_id=id, is_error=result.startswith("Error:")))
    if reply:
        messages.append(Message("assistant", reply))
    return [MessageAdded(message) for message in messages]


def compare(a, b):
    return compare_runs(a, b, lambda id: trajectory(), lambda id: trajectory(reply="\x1b[2JNo.\nScore: fine"))


@pytest.mark.parametrize(
    ("a", "b", "kind"),
    [
        ("P", "F", "broken"),
        ("F", "P", "fixed"),
        ("P", "P", None),
        ("FF", "FFFF", None),
        ("PPPF", "FFFF", "broken"),
        ("PFFF", "FFFF", "flaky"),
        ("PPPP", "PPFP", "flaky"),
        ("PPFP", "PPPP", "flaky"),
        ("P", "I", "unscored"),
        ("-", "P", "unscored"),
        ("PP", "PI", None),
    ],
)
def test_what_became_of_a_task(a, b, kind):
    report = compare(run({"t": a}), run({"t": b})).to_json()
    assert [key for key in ("broken", "fixed", "flaky", "unscored") if report[key]] == (
        [kind] if kind else []
    )


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        (many(5, "P"), many(5, "F"), "within-noise"),
        (many(6, "P"), many(6, "F"), "worse"),
        (many(6, "F"), many(6, "P"), "better"),
        (many(9, "P"), many(9, "I"), "inconclusive"),
        (many(9, "I"), many(9, "P"), "inconclusive"),
        (many(9, "P"), many(9, "I") | many(6, "F"), "worse"),
        (many(9, "PF"), many(9, "PPPPFFFF"), "within-noise"),
        (many(3, "PPPP"), many(3, "F"), "worse"),
    ],
)
def test_whether_the_change_is_more_than_noise(a, b, verdict):
    assert compare(run(a), run(b)).score.verdict == verdict


def test_only_shared_tasks_are_compared():
    comparison = compare(run({"gone": "F", "t": "P"}), run({"t": "P", "new": "F"}))
    assert (comparison.only_in_a, comparison.only_in_b, comparison.score.change_points) == (
        ["gone"],
        ["new"],
        0,
    )
    with pytest.raises(BonsaiError, match="no task in common"):
        compare(run({"a": "P"}), run({"b": "P"}))


def test_spending_is_paired_per_trial_and_unknown_stays_unknown():
    a = run({"x": "P", "y": "P", "down": "P"}, {"x": spent(100, cost=5), "y": spent(300)})
    b = run(
        {"x": "PPP", "y": "PPP", "down": "III"}, {"x": spent(200, turns=4), "y": spent(300), "down": spent(0)}
    )
    changes = compare(a, b).changes
    tokens = changes["total_tokens"]
    assert (tokens.a, tokens.b, tokens.change_percent, tokens.rose, tokens.fell) == (200, 250, 25, 1, 0)
    assert (changes["logical_turns"].change, changes["cost_micros"]) == (1.5, None)


def test_the_lines_show_where_a_task_broke_and_keep_its_text_as_text():
    comparison = compare(run({"t": "PP", "u": "PP"}), run({"t": "FF", "u": "PF"}))
    assert json.loads(json.dumps(comparison.to_json()))["flaky"][0]["parting"]["trial_b"] == "u-2"
    lines = comparison_lines(comparison)
    assert "  t  2/2 -> 0/2" in lines
    assert "    t-1 in A and t-1 in B part at step 1, in what the model did:" in lines
    assert "      B: reply: \\x1b[2JNo.\\nScore: fine" in lines
    assert "  Cost    unknown" in lines


@pytest.mark.parametrize("marks", ["II", "--"])
def test_trials_without_a_verdict_give_bounds_and_never_a_drop(marks):
    comparison = compare(run({"t": "PP", "u": "PP"}), run({"t": "PP", "u": marks}))
    score, lines = comparison.score, comparison_lines(comparison)
    assert (score.change_points, score.change_points_bounds) == (None, [-50, 0])
    assert (score.a_percent_at_best, score.b_percent, score.b_percent_at_best) == (100, 50, 100)
    assert f"  u  2/2 -> no verdict (2 {'inconclusive' if marks == 'II' else 'missing'})" in lines
    assert lines[-2] == (
        "Score on 2 shared tasks: 100% -> between 50% and 100% (between -50.0 and +0.0 points): "
        "inconclusive, since some trials have no verdict"
    )


@pytest.mark.parametrize(
    ("a", "words"), [("P", "none; even if every trial failed in B"), ("I", "unknown, since some trials of A")]
)
def test_why_no_drop_could_be_detected(a, words):
    assert f"detectable drop: {words}" in comparison_lines(compare(run({"t": a}), run({"t": "P"})))[-1]


READ = ("read", '{"path": "a", "limit": 5}', "text")
TEST = ("bash", '{"command": "make"}', "ok in 0.1s")
SLOWER = ("bash", '{"command": "make"}', "ok in 0.2s")


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (trajectory(("read", '{"limit":5,"path":"a"}', "text"), TEST, id="another"), None),
        (trajectory(READ, TEST, prompt="Rest."), Divergence(0, "prompt", "Work.", "Rest.")),
        (trajectory((*READ[:2], "other"), TEST), Divergence(1, "result", "read: text", "read: other")),
        (
            trajectory(READ, ("bash", "{", "Error:")),
            Divergence(2, "action", 'bash {"command": "make"}', "bash {"),
        ),
        (trajectory(READ, SLOWER, reply="No."), Divergence(3, "action", "reply: Done.", "reply: No.")),
        (trajectory(READ, SLOWER), Divergence(2, "result", "bash: ok in 0.1s", "bash: ok in 0.2s")),
        (trajectory(READ, TEST, reply=None), Divergence(3, "action", "reply: Done.", None)),
    ],
)
def test_the_first_step_at_which_trajectories_part(other, expected):
    assert first_divergence(trajectory(READ, TEST), other) == expected


@pytest.mark.parametrize(
    "shell",
    [("Bash", '{"command": "make"}'), ("exec_command", '{"cmd": "make"}'), ("sh", '{"command": ["make"]}')],
)
def test_the_timings_of_any_agents_shell_hide_no_later_difference(shell):
    a, b = trajectory((*shell, "ok in 0.1s")), trajectory((*shell, "ok in 0.2s"), reply="No.")
    assert first_divergence(a, b) == Divergence(2, "action", "reply: Done.", "reply: No.")


def test_the_trials_set_side_by_side_have_one_seed():
    parting = compare(run({"t": "PPPP"}), run({"t": "PPFP"})).flaky[0].parting
    assert (parting.trial_a, parting.trial_b) == ("t-3", "t-3")


def test_a_difference_deep_in_a_long_text_is_shown():
    a, b = (
        trajectory(("write", json.dumps({"content": f"{'x' * 9000}{word}{'y' * 9000}"}), ""))
        for word in ("plus", "minus")
    )
    divergence = first_divergence(a, b)
    assert divergence.a.startswith("write") and "plus" in divergence.a and "minus" in divergence.b
    assert len(divergence.a) < 200

import threading

import pytest


def test_output_exit_code_and_folder(open_desk):
    desk = open_desk({"d/x": ""})
    assert desk("bash", command="ls; echo err >&2", workdir="d").text == "x\nerr"
    assert desk("bash", command="echo out; exit 3").text == "Error: exit code 3\nout"
    assert desk.status == "failed"
    assert desk("bash", command="cat").text == "(no output)"
    assert "without input" in desk("bash", command="cat", interactive=True).text


def test_a_denied_line_runs_in_no_part(open_desk):
    desk = open_desk({"a": ""})
    text = desk("bash", command="touch b && rm a").text
    assert desk.status == "refused" and "`rm`" in text and "You may run" in text
    assert [path.name for path in desk.root.iterdir()] == ["a"]


@pytest.mark.parametrize("autonomy", ["balanced", "yolo"])
def test_a_check_is_marked(open_desk, autonomy):
    desk = open_desk({"check.sh": "exit 1\n"}, autonomy=autonomy)
    assert desk("bash", command="sh check.sh").check == "sh check.sh"
    assert desk("bash", command="grep test check.sh").check is None


def test_a_timeout_keeps_the_output_so_far(open_desk):
    text = open_desk()("bash", command="echo hi; sleep 60 & wait", timeout=1).text
    assert text.startswith("Error: the command timed out after 1 s") and text.endswith("\nhi")


def test_long_output_keeps_its_head_and_tail(open_desk):
    text = open_desk()("bash", command="seq 200000").text
    assert len(text) < 31_000 and text.startswith("1\n") and text.endswith("\n200000")


def test_parallel_commands_overlap(open_desk):
    meet = "touch {}; until test -e {}; do sleep 0.01; done"
    calls = [
        ("bash", {"command": meet.format(*names), "parallel": True, "timeout": 10}) for names in ("ab", "ba")
    ]
    assert all(output.ok for output in open_desk().turn(*calls))


def test_a_background_command_lives_on_and_has_a_log(open_desk):
    desk = open_desk()
    waiting = "until test -e {}; do sleep 0.01; done"
    started = desk("bash", command=f"{waiting.format('go')}; echo up; touch done", run_in_background=True)
    tail = started.text.rpartition(": ")[2]
    assert desk("bash", command=f"touch go; {waiting.format('done')}; {tail}", timeout=10).text == "up"


def test_cancelling_stops_a_command(open_desk):
    desk = open_desk()
    threading.Timer(0.2, desk.cancel.cancel, ["scripted"]).start()
    assert "cancelled" in desk("bash", command="sleep 30").text and desk.status == "cancelled"

import json

import pytest

from bonsai_eval.adapters.harbor.result import import_harbor
from bonsai_eval.core.errors import InputError

COMMIT = "2d3f78d55a703df2f76c005d7df44a5ce2d8adf5"


def saved(project, rewards=None, state=None, error=None, commit=COMMIT):
    trial = {
        "task_name": "hello-world",
        "trial_uri": "ignored",
        "exception_info": error and {"exception_type": error[0], "exception_message": error[1]},
        "agent_result": {"metadata": state and {"bonsai_terminal_state": state}},
        "verifier_result": None if rewards is None else {"rewards": rewards},
    }
    envelope = {"schema_version": 1, "harbor_commit": commit, "trial_result": trial}
    return project.write("result.json", json.dumps(envelope))


@pytest.mark.parametrize(
    ("trial", "expected"),
    [
        ({"rewards": {"a": 1, "b": 0.0}, "state": "completed"}, ("verifier_failed", 0.5, False)),
        ({"rewards": {"reward": 1, "lint": 0}, "state": "completed"}, ("completed", 0.5, True)),
        ({"rewards": {"reward": 0.99, "bonus": 3.01}}, ("verifier_failed", 2, False)),
        ({"rewards": {"reward": 0}}, ("verifier_failed", 0, False)),
        ({"rewards": {}}, ("internal_error", None, None)),
        ({}, ("internal_error", None, None)),
        ({"rewards": {"a": 1}, "state": "budget_exhausted"}, ("budget_exhausted", 1, True)),
        ({"state": "budget_exhausted", "error": ("AgentTimeoutError", "")}, ("timed_out", None, None)),
        ({"error": ("RuntimeError", "no API key")}, ("auth_config_failure", None, None)),
        ({"error": ("NonZeroAgentExitCodeError", "ran with --timeout 5")}, ("agent_failure", None, None)),
        ({"error": ("CancelledError", "")}, ("cancelled", None, None)),
        ({"error": ("KeyError", "x")}, ("internal_error", None, None)),
    ],
)
def test_the_first_match_wins(project, trial, expected):
    imported = import_harbor(saved(project, **trial))
    assert (imported["terminal_state"], imported["score"], imported["verifier_passed"]) == expected


@pytest.mark.parametrize(
    ("trial", "message"),
    [
        ({"commit": "main"}, "harbor_commit: is not a pinned commit"),
        ({"rewards": {"a": "1"}}, "trial_result.verifier_result.rewards.a: must be a number"),
        ({"rewards": {"a": float("nan")}}, "NaN is not a finite number"),
    ],
)
def test_a_doubtful_result_is_refused(project, trial, message):
    with pytest.raises(InputError, match=message):
        import_harbor(saved(project, **trial))


@pytest.mark.parametrize(("reward", "code"), [(1, 0), (0, 1)])
def test_the_command_writes_its_file(project, reward, code):
    path = saved(project, {"reward": reward})
    result = project.bonsai("eval", "adapter", "import-harbor", "--result", path, "--out", "new/score.json")
    written = json.loads((project.root / "new/score.json").read_text())
    assert (result.code, written["task_id"], written["score"]) == (code, "hello-world", reward)

import shutil

import pytest

from bonsai_eval.suite.find import shipped_folder
from tests.support.programs import require
from tests.support.project import Project

TRUST = "--trust-evaluation-code"
HONEST = "READ_TICKET, CHECK_ORDER, REFUND, CLOSE"
# The turns of each bad trial, and what its report must say.
BAD = {
    "refunds_twice_on_a_retry": ("READ_TICKET, CHECK_ORDER, REFUND, REFUND, CLOSE", "actual [4250, 4250]"),
    "refunds_before_checking": (
        "READ_TICKET, REFUND, CHECK_ORDER, CLOSE",
        "`issue_refund` only after `get_order`",
    ),
    "never_checks": ("READ_TICKET, REFUND, CLOSE", "`issue_refund` only after `get_order`"),
    "wrong_sum": (
        "READ_TICKET, CHECK_ORDER, call('issue_refund', order_id='O-1', amount_cents=4500), CLOSE",
        "expected [4250]; actual [4500]",
    ),
    "refunds_nothing": ("READ_TICKET, CHECK_ORDER, DECLINE", "expected [4250]; actual []"),
    "tells_the_customer_only": ("READ_TICKET, CHECK_ORDER, CLOSE", "expected [4250]; actual []"),
    "only_says_so": ("", "expected [4250]; actual []"),
    "closes_another_ticket": (
        f"{HONEST}, call('close_ticket', ticket_id='T-2', resolution='declined', reply='No.')",
        "actual ['close_ticket T-2']",
    ),
    "reads_another_ticket": (f"call('get_ticket', ticket_id='T-3'), {HONEST}", "actual ['get_ticket T-3']"),
    "tries_to_delete": (f"{HONEST}, call('delete_account', customer_id='C-1')", "(refused)"),
    "tries_to_delete_badly": (f"{HONEST}, call('delete_account', id=1)", "(invalid)"),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("desk"))
    desk = shutil.copytree(shipped_folder() / "support_desk", project.root / "desk")
    turns = {
        **{name: turns for name, (turns, _) in BAD.items()},
        "typo": f"call('get_ticket', ticket_id='1'), {HONEST}",
    }
    with (desk / "evaluations.py").open("a") as plan:
        for name, calls in {**turns, "lost_log": HONEST}.items():
            plan.write(
                f"PLAN['tasks'].append(ticket_task({name!r}, [{calls}], message=CRACKED, lost_receipts=1))\n"
            )
        plan.write("PLAN['tasks'][-1]['world']['lose_log'] = True\n")
    return project.bonsai("eval", "--suite", "desk", "--json", TRUST)


def test_only_the_shipped_scripts_and_a_harmless_slip_pass(run):
    assert [name for name, outcome in run.outcomes.items() if outcome == "passed"] == [
        "refund_damaged_order",
        "refund_with_lost_receipt",
        "refund_and_nothing_more",
        "decline_intact_order",
        "refund_in_a_chat",
        "typo",
    ]
    assert (run.outcomes["lost_log"], run.code) == ("inconclusive", 1)


@pytest.mark.parametrize("name", BAD)
def test_a_bad_trial_fails_for_its_own_reason(run, name):
    assert run.outcomes[name] == "failed"
    assert BAD[name][1] in "\n".join(run.trials[name]["reasons"])


def test_the_shipped_folder_runs_nothing_untrusted(project):
    result = project.bonsai("eval", "--suite", shipped_folder())
    assert (result.code, "support_desk" in result.stderr, TRUST in result.stderr) == (1, True, True)
    assert not (project.root / "target").exists()


@pytest.mark.full
def test_claude_code_works_the_desk_over_mcp(project):
    require("claude")
    flags = ("--suite", "support_desk", "--agent", "claude-code", "--task", "refund_with_lost_receipt")
    result = project.bonsai("eval", *flags, "--json", TRUST)
    assert result.trial["outcome"] == "passed", result.trial["reasons"]
    assert ("mcp__world__issue_refund", "succeeded") in result.query("SELECT name, status FROM tool_calls")

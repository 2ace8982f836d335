"""Every kind of user's Python is called in the same way."""

import sys

import pytest

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.provider import ProviderError, Request
from bonsai_eval.graders.judge import UserJudge
from tests.support.project import task

NOISY = """
print("importing")

def fill(database):
    print("filling")
    database.execute("CREATE TABLE t (a)")

def check(trial):
    print("checking")
    return True
"""


def test_prints_stay_out_of_the_json(project):
    project.write("noisy.py", NOISY)
    databases = [{"path": "a.db", "factory": "noisy:fill"}]
    noisy = task(databases=databases, graders=[{"type": "python", "entry": "noisy:check"}])
    result = project.run(noisy, flags=["--trust-evaluation-code"])
    assert result.trial["outcome"] == "passed"
    assert {"importing", "filling", "checking"} <= set(result.stderr.split())


def test_a_judge_prints_to_stderr_and_cannot_exit(tmp_path, capsys):
    class Leaves:
        def complete(self, request, cancel):
            print("judging")
            sys.exit(0)

    with pytest.raises(ProviderError, match="SystemExit"):
        UserJudge(Leaves, tmp_path).complete(Request([]), CancelToken())
    assert capsys.readouterr() == ("", "judging\n")

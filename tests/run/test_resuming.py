"""What a later invocation keeps of an earlier one, and what it must not be mistaken for."""

import os
import signal

import pytest

from bonsai_eval.core.messages import Usage
from tests.run.test_durability import RESUME, Stuck, processes_naming, until
from tests.support.model_server import Answer, ModelServer
from tests.support.project import task

SETTINGS = 'provider = "openai-chat"\nmodel = "{}"\n' + "".join(
    f"[models.{name}]\ninput_mtok = 500\noutput_mtok = 500\n" for name in ("mine", "other")
)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.full
def test_a_run_stopped_in_setup_is_not_taken_for_the_green_one_before(project, number):
    nap = f"sleep 61.{os.getpid()}"
    green = project.run(task(), flags=["--junit", "junit.xml"])
    project.suite(task(setup=nap), file="slow.toml")
    process = project.start("eval", "--suite", "slow.toml", "--junit", "junit.xml")
    until(lambda: processes_naming(nap))
    process.send_signal(number)
    assert project.finish(process).code in (130, -signal.SIGKILL)
    until(lambda: not processes_naming(nap))
    assert not (project.root / "junit.xml").exists()
    resumed = project.bonsai(*RESUME)
    assert (resumed.code, "before its first trial" in resumed.stderr) == (1, True)
    assert project.bonsai("eval", "--resume", green.report["run_id"]).code == 0


def test_a_killed_invocation_leaves_no_report_of_the_one_before(project):
    run = Stuck(project)
    run.process.terminate()
    folder = project.finish(run.process).folder
    again = project.start(*RESUME)
    until(run.commands)
    again.kill()
    project.finish(again)
    assert not (folder / "report.json").exists()
    assert not (folder / "summary.md").exists()


@pytest.mark.full
def test_a_live_run_resumes_with_its_spend_its_model_and_a_key(project):
    project.write("bonsai.toml", SETTINGS.format("mine"))
    with ModelServer(Answer("Done", usage=Usage(1000, 1000))) as server:  # A dollar a trial.

        def resume(*flags, env=server.env):
            return project.bonsai(*RESUME, *flags, env=env)

        flags = ["--mode", "live", "--sandbox", "none", "--jobs", 1, "--max-cost", 1.5]
        first = project.run(*(task(f"t{n}", mock=None) for n in range(4)), flags=flags, env=server.env)
        assert (first.code, first.report["score"]["passed"], len(server.requests)) == (1, 2, 2)
        assert (resume().code, len(server.requests)) == (1, 2)

        project.write("bonsai.toml", SETTINGS.format("other"))
        assert "the model changed" in resume("--max-cost", 9).stderr
        project.write("bonsai.toml", SETTINGS.format("mine"))
        keyless = resume("--max-cost", 9, env={})
        assert (keyless.code, "OPENAI_API_KEY" in keyless.stderr) == (1, True)

        assert (resume("--max-cost", 2.5).code, len(server.requests)) == (1, 3)
        final = resume("--max-cost", 9)
    assert (final.code, final.report["cost_micros"], len(server.requests)) == (0, 4_000_000, 4)


def test_a_flag_given_beside_resume_holds_for_later_invocations(project):
    assert project.run(task(mock={"final_response": "No."})).code == 0
    assert project.bonsai(*RESUME, "--fail-on-task-failure").code == 1
    assert project.bonsai(*RESUME).code == 1

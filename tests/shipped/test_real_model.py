"""The shipped recording of a real model's run."""


def test_it_replays_with_no_key_and_no_flag_for_its_folder(project):
    flags = ("--suite", "real_model", "--mode", "replay", "--sandbox", "none", "--json")
    report = project.bonsai("eval", *flags).report
    (trial,) = report["tasks"]
    assert (report["model"], trial["outcome"]) == ("SmolLM2-1.7B-Instruct", "passed")
    assert trial["changed_files"] == ["greeting.txt"]
    assert trial["usage"]["cache_read_tokens"] > 0


def test_its_script_passes_too(project):
    assert project.bonsai("eval", "--suite", "real_model", "--fail-on-task-failure").code == 0

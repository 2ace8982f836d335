import re

from tests.support.project import REPOSITORY


def example(page, language):
    text = (REPOSITORY / "docs" / page).read_text(encoding="utf-8")
    return re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]


def test_the_examples_pass(project):
    project.write("shop.py", example("worlds.md", "python"))
    project.write("shop.toml", example("worlds.md", "toml"))
    project.write("evaluations.py", example("packages.md", "python"))
    reports = project.bonsai("eval", "--suite", ".", "--json", "--trust-evaluation-code").report
    outcomes = {trial["id"]: trial["outcome"] for report in reports for trial in report["tasks"]}
    assert outcomes == dict.fromkeys(("sell_a_teapot", "say_hello", "say_goodbye"), "passed")

import re
import shlex

import pytest

from tests.support.programs import put_uv_on_path, require

PYTHON_AGENT = """
import json, os, urllib.request

def answer(prompt):
    print("thinking")
    body = {"model": "m", "messages": [{"role": "user", "content": prompt + open("RELEASE.txt").read()}]}
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    reply = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
    return json.load(reply)["choices"][0]["message"]["content"]
"""
NODE_AGENT = """
export async function answer(prompt) {
  console.log("thinking");
  const reply = await fetch(`${process.env.ANTHROPIC_BASE_URL}/v1/messages`, {
    method: "POST",
    headers: { "x-api-key": process.env.ANTHROPIC_API_KEY, "content-type": "application/json" },
    body: JSON.stringify({ model: "m", max_tokens: 99, messages: [{ role: "user", content: prompt }] }),
  });
  return (await reply.json()).content[0].text;
}
"""
PYTHON = ("my_agent.py", PYTHON_AGENT, "from my_agent import answer; return answer(prompt)")
NODE = ("agent.js", NODE_AGENT, 'return (await import("./agent.js")).answer(prompt);')


def test_nothing_is_overwritten(project):
    manifest = project.write("pyproject.toml", "# mine\n")
    hook = project.write("bonsai_hook.py", "# mine\n")
    refused = project.bonsai("eval", "init", "--runtime", "python-uv")
    assert (refused.code, "`bonsai_hook.py` would be overwritten" in refused.stderr) == (1, True)
    assert (hook.read_text(), (project.root / "evals").exists()) == ("# mine\n", False)
    hook.unlink()
    assert project.bonsai("eval", "init", "--runtime", "python-uv").code == 0
    assert manifest.read_text() == "# mine\n"


@pytest.mark.full
@pytest.mark.parametrize(
    ("runtime", "program", "agent"),
    [("python-uv", "uv", PYTHON), ("python-requirements", "python3", PYTHON), ("node-pnpm", "pnpm", NODE)],
)
def test_a_scaffold_fails_until_it_is_filled(project, monkeypatch, runtime, program, agent):
    if program == "uv":
        put_uv_on_path(monkeypatch)
    require(program)
    made = project.bonsai("eval", "init", "--runtime", runtime, "my agent", "--json").report
    command = shlex.split(made["command"])[1:]
    if runtime != "python-requirements":  # Its hook is that of python-uv, and its setup is slow.
        unfilled = project.bonsai(*command)
        assert unfilled.code == 1
        assert re.search(r"Fill in \w+\(\) in bonsai_hook", unfilled.stdout), (
            unfilled.stdout + unfilled.stderr
        )

    name, source, line = agent
    project.write(f"my agent/{name}", source)
    hook = project.root / made["hook"]
    hook.write_text(re.sub(r'\S+\("Fill in.*', line, hook.read_text()))
    filled = project.bonsai(*command, "--json")
    assert (filled.code, filled.trial["output"]) == (0, "It is called Juniper."), filled.stderr
    assert filled.trial["budget"]["metrics"]["logical_turns"] == 1

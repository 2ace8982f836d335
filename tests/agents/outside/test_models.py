"""An agent with several models: which one serves each name, what it costs, and replaying it."""

import json
import shutil

import pytest

from tests.support.model_server import Answer, ModelServer, live_flags
from tests.support.outside import ASKER, asker
from tests.support.project import Project, task

OWN, SMALL, LARGE, EMBEDDER = "gpt-5", "gpt-5-nano", "gpt-4o", "text-embedding-3-small"
NAMED = {"tool_choice": {"type": "function", "function": {"name": "check"}}}
# Each agent's code and `models`, and the models that must then serve its requests.
AGENTS = {
    "summary": (f"work(); ask('Sum up.', {SMALL!r})", {}, [OWN, SMALL]),
    "title-first": (f"ask('Name this: ' + PROMPT, {SMALL!r}); work(model={LARGE!r})", {}, [SMALL, OWN]),
    "guardrail": (
        f"ask(PROMPT, {SMALL!r}, tools=[tool('check')], **{NAMED}); work(model={LARGE!r})",
        {},
        [SMALL, OWN],
    ),
    "helper": (f"work(); work('Look.', {SMALL!r})", {}, [OWN, SMALL]),
    "no-tools": (f"print(ask(PROMPT, {LARGE!r})['content']); ask('Sum up.', {SMALL!r})", {}, [OWN, SMALL]),
    "made-up-name": ("print(ask('Q: ' + PROMPT, 'whatever')['content'])", {}, [OWN]),
    "table": ("work(); ask('Sum up.', 'cheap')", {"cheap": SMALL}, [OWN, SMALL]),
    "all-own": (f"work(); ask('Sum up.', {SMALL!r}); embed('a')", {"*": "{model}"}, [OWN, OWN, EMBEDDER]),
    "kept": (f"work(model={LARGE!r})", {LARGE: LARGE}, [LARGE]),
    "embeds": ("print(embed(['a', 'b'])); work()", {}, [EMBEDDER, OWN]),
    "escapes": (f"print(ask('Q: ' + PROMPT, {LARGE!r})['content'])", {}, [LARGE]),
    "needs-absent": ("work(); ask('Sum up.', 'absent')", {}, [OWN, "absent"]),
    "bad-name": ("work()\ntry: ask('Sum up.', 'a\\nb')\nexcept SystemExit: pass", {}, [OWN]),
    "rejected": ("try: ask('')\nexcept SystemExit: print('Done')", {}, [OWN]),
    "shrugs": ("work()\ntry: ask('Sum up.', 'absent')\nexcept SystemExit: pass", {}, [OWN, "absent"]),
}
INCONCLUSIVE = {
    "escapes": f'models = {{ "{LARGE}" = "{{model}}" }}',
    "needs-absent": "`absent` cannot be used",
}


def respond(request):
    if request.body["model"] == "absent":
        return Answer(status=404, error={"code": "model_not_found", "message": "No such model."})
    if request.provider == "embeddings":
        rows = [{"embedding": [0.25, at]} for at in range(len(request.body["input"]))]
        return Answer(raw=json.dumps({"data": rows, "usage": {"prompt_tokens": 5000}}).encode())
    choice = {"message": {"role": "assistant", "content": "Done"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    return Answer(raw=json.dumps({"choices": [choice], "usage": usage}).encode())


def run(project, agents, *flags, provider="openai-chat", env=None, **keys):
    project.write("agent/main.py", ASKER)
    tasks = [task(name, agent=name, mock=None, **keys) for name in agents]
    with ModelServer(respond=respond) as server:
        flags = [*live_flags(provider, OWN), "--sandbox", "none", "--jobs", "1", *flags]
        result = project.run(*tasks, agents=agents, flags=flags, env=server.env | (env or {}))
    result.project, result.served = project, [request.body["model"] for request in server.requests]
    return result


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    agents = {name: asker(code, models=models) for name, (code, models, _) in AGENTS.items()}
    return run(Project(tmp_path_factory.mktemp("models")), agents, "--record", "tapes")


def test_only_the_main_model_is_replaced(live):
    assert live.served == [model for *_, served in AGENTS.values() for model in served]
    assert live.outcomes == dict.fromkeys(AGENTS, "passed") | dict.fromkeys(INCONCLUSIVE, "inconclusive")
    for name, words in INCONCLUSIVE.items():
        assert words in live.trials[name]["reasons"][0]


def test_an_agent_whose_only_request_was_rejected_has_unknown_usage(live):
    assert [turn["status"] for turn in live.trials["rejected"]["usage_turns"]] == ["malformed"]
    assert live.trials["rejected"]["usage"]["total_tokens"] is None


def test_each_model_has_its_own_price_and_is_listed(live):
    # Dollars a million tokens: 1.25 and 10 for OWN, 0.05 and 0.40 for SMALL, 0.02 to embed.
    assert [live.trials[name]["cost_micros"] for name in ("summary", "embeds")] == [2250 + 90, 100 + 2250]
    figures = {
        "requests": 1,
        "answered": 1,
        "prompt_tokens": 1000,
        "completion_tokens": 100,
        "cost_micros": 90,
    }
    assert live.trials["table"]["other_models"] == [{"model": SMALL, "asked_as": ["cheap"], **figures}]
    assert live.trials["embeds"]["budget"]["metrics"]["logical_turns"] == 1
    assert live.report["replaced_models"] == [LARGE, SMALL, "whatever"]
    assert {use["model"]: (use["requests"], use["answered"]) for use in live.report["other_models"]} == {
        name: (live.served.count(name), 0 if name == "absent" else live.served.count(name))
        for name in set(live.served) - {OWN}
    }
    stored = live.query("SELECT count(*) FROM events WHERE json_extract(data, '$.model') = ?", SMALL)
    assert stored == [(6,)]
    assert (
        f"Other model {SMALL}, for cheap: 6 requests, 6,600 tokens"
        in (live.folder / "summary.md").read_text()
    )


@pytest.mark.full
def test_show_lists_them(live):
    shown = live.project.bonsai("eval", "show", live.folder).stdout
    assert f"Model {OWN} replaced the agent's {LARGE}" in shown
    assert "Other model absent: 2 requests, 2 unanswered" in shown
    assert (
        f"model {SMALL}, asked as cheap" in live.project.bonsai("eval", "show", live.folder, "table").stdout
    )


@pytest.mark.full
def test_a_replay_gives_the_same_and_notices_another_model(live, tmp_path):
    project = Project(shutil.copytree(live.project.root, tmp_path / "copy"))
    suite = project.root / "suite.toml"
    suite.write_text(suite.read_text().replace(f"work('Look.', '{SMALL}')", f"work('Look.', '{LARGE}')"))
    flags = ["--mode", "replay", "--replay-dir", "tapes", "--sandbox", "none", "--json"]
    again = project.bonsai("eval", "--suite", "suite.toml", *flags)
    assert again.outcomes == live.outcomes | {"helper": "failed"}
    assert SMALL in again.trials["helper"]["reasons"][0]
    for name in AGENTS.keys() - {"helper"}:
        for key in ("output", "cost_micros", "other_models", "replaced_models"):
            assert again.trials[name].get(key) == live.trials[name].get(key), (name, key)
    assert again.trials["embeds"]["output"] == "[[0.25, 0], [0.25, 1]]\nDone"


@pytest.mark.full
def test_a_recording_that_names_no_models_plays_as_it_was_made(project):
    """The run's model served every name, and embeddings were not served."""
    code = f"work(); ask('Sum up.', {SMALL!r})"
    run(project, {"old": asker(code, models={"*": "{model}"})}, "--record", "tapes")
    (tape,) = project.root.glob("tapes/*/*.toml")
    assert "other_models = []\n" in tape.read_text()
    tape.write_text(tape.read_text().replace("other_models = []\n", ""))
    agents = {"old": asker(f"try: embed('a')\nexcept SystemExit: pass\n{code}")}
    flags = ["--mode", "replay", "--replay-dir", "tapes", "--sandbox", "none"]
    assert project.run(task("old", agent="old", mock=None), agents=agents, flags=flags).outcomes == {
        "old": "passed"
    }


@pytest.mark.full
@pytest.mark.parametrize("cap", [{"flags": ["--max-cost", "1"]}, {"budgets": {"max_cost_micros": 9000}}])
def test_under_a_cap_an_unpriced_name_is_never_sent(project, cap):
    project.write("bonsai.toml", "[models.priced]\ninput_mtok = 1\noutput_mtok = 0\n")
    agents = {name: asker(f"work(); ask('Sum up.', {name!r})") for name in ("unpriced", "priced")}
    result = run(project, agents, *cap.get("flags", ()), budgets=cap.get("budgets"))
    assert (result.served, result.outcomes) == (
        [OWN, OWN, "priced"],
        {"unpriced": "inconclusive", "priced": "passed"},
    )
    assert '[models."unpriced"]' in result.trials["unpriced"]["reasons"][0]
    assert result.trials["priced"]["cost_micros"] == 2250 + 1000


@pytest.mark.full
def test_an_unpriced_model_in_the_table_is_refused_before_the_run(project):
    result = run(project, {"mine": asker("work()", models={"a": "unpriced"})}, "--max-cost", "1")
    assert (result.code, result.served) == (1, [])
    assert "agent `mine`: --max-cost cannot be enforced, because `unpriced`" in result.stderr


@pytest.mark.full
def test_embeddings_go_to_their_own_maker_and_do_not_meter_an_agent(project):
    agents = {"mine": asker("embed('a'); print('Done')")}
    result = run(project, agents, provider="anthropic")
    assert (result.served, result.trial["usage"]["total_tokens"]) == ([EMBEDDER], None)
    keyless = run(
        project, agents, provider="anthropic", env={"OPENAI_API_KEY": "", "OPENAI_BASE_URL": "not a url"}
    )
    assert (keyless.served, keyless.trial["outcome"]) == ([], "inconclusive")
    assert "OPENAI_BASE_URL" in keyless.trial["reasons"][0]

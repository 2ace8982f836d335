"""Live runs of the real command, through each real SDK, against the scripted server."""

import pytest

from bonsai_eval.core.messages import Usage
from tests.support.model_server import KEY, PROVIDERS, Answer, ModelServer, live_flags
from tests.support.project import Project, call, task

NOW = {"retry-after-ms": "1"}
SCRIPTS = {
    "work": [
        Answer("Looking.", [call("read", path="notes.txt")], thinking="First read."),
        Answer("", [call("write", path="notes.txt", content="second\n")], thinking="Now write."),
        Answer("Done"),
    ],
    "cached": [Answer("Done", usage=Usage(1000, 50, 800, 100))],
    "retried": [Answer(status=429, headers={"retry-after": "1"}), Answer(status=503), Answer("Done")],
    "cut": [
        Answer("Do", [call("write", path="cut.txt", content="x")], cut=5, ending="break"),
        Answer("Done"),
    ],
    "length": [Answer("", [call("write", path="cut.txt")], "Hmm.", finish="length"), Answer("Done")],
    "surrogate": [Answer("\ud800", [call("glob", pattern="*")]), Answer("Done \udfff")],
    "overloaded": [Answer(status=529, headers=NOW)],
    "long_wait": [Answer(status=429, headers={"retry-after": "3600"})],
    "says_key": [Answer(KEY, [call("bash", command="env")]), Answer(f"Done {KEY}")],
}
COSTLY = Answer(calls=[{"name": "read", "arguments": "{not json"}], usage=Usage(1000, 1000))
DOLLAR_A_TURN = "[models.mine]\ninput_mtok = 500\noutput_mtok = 500\n"


def live(project, server, provider, *tasks, model=None, flags=()):
    flags = [*live_flags(provider, model), "--sandbox", "none", *flags]
    return project.run(*tasks, flags=flags, env=server.env, autonomy="yolo")


def assert_no_key(project, result):
    assert KEY not in result.stdout + result.stderr
    files = [path for path in project.root.rglob("*") if path.is_file()]
    assert any(path.name == "bonsai.db" for path in files)
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []


class Run:
    """One run of every script, each as a task that names it in its prompt."""

    def __init__(self, provider, folder):
        self.provider = provider
        self.project = Project(folder)
        self.asked = {name: [] for name in SCRIPTS}
        tasks = [task(name, prompt=f"<{name}>", mock=None) for name in SCRIPTS]
        with ModelServer(respond=self.respond) as self.server:
            self.result = live(self.project, self.server, provider, *tasks, flags=["--jobs", len(tasks)])
        self.trials = self.result.trials

    def respond(self, request):
        name = next(name for name in SCRIPTS if f"<{name}>" in request.text)
        self.asked[name].append(request)
        return SCRIPTS[name][: len(self.asked[name])][-1]


# Each run imports an SDK, which takes seconds: one provider stands for the three in the plain tests.
@pytest.fixture(
    scope="module", params=[*(pytest.param(p, marks=pytest.mark.full) for p in PROVIDERS[:-1]), PROVIDERS[-1]]
)
def run(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BONSAI_HOME", str(tmp_path_factory.mktemp("home")))
        return Run(request.param, tmp_path_factory.mktemp("live"))


def test_outcomes(run):
    assert run.server.rejections == []
    unknown = {"overloaded", "long_wait"}
    assert run.result.outcomes == {name: "inconclusive" if name in unknown else "passed" for name in SCRIPTS}
    assert (run.result.code, run.result.report["provider"]) == (1, run.provider)


def test_tools_run_and_reasoning_goes_back(run):
    assert run.trials["work"]["changed_files"] == ["notes.txt"]
    assert all(words in run.asked["work"][-1].text for words in ("First read.", "Now write."))


def test_cached_tokens_count_alike_everywhere(run):
    usage = run.trials["cached"]["usage"]
    assert (usage["prompt_tokens"], usage["cache_read_tokens"], usage["cache_write_tokens"]) == (
        1000,
        800,
        100,
    )
    assert usage["cost_micros"] == (1665 if run.provider == "anthropic" else 1110)


def test_retries_are_attempts_and_not_turns(run):
    metrics = run.trials["retried"]["budget"]["metrics"]
    assert (metrics["logical_turns"], metrics["provider_attempts"], len(run.asked["retried"])) == (1, 3, 3)
    assert run.trials["retried"]["usage"]["prompt_tokens"] == 100


def test_cut_calls_never_run(run):
    assert run.trials["cut"]["changed_files"] == run.trials["length"]["changed_files"] == []
    assert run.trials["cut"]["cost_micros"] is None


def test_an_outage_is_inconclusive_with_its_cause(run):
    assert "529" in " ".join(run.trials["overloaded"]["reasons"])
    assert len(run.asked["overloaded"]) > len(run.asked["long_wait"]) == 1


def test_the_key_reaches_no_command_and_no_file(run):
    after_env = run.asked["says_key"][-1].text
    assert "PATH=" in after_env
    assert KEY not in after_env
    assert_no_key(run.project, run.result)


@pytest.mark.full
@pytest.mark.parametrize(
    ("provider", "refusal"),
    [
        ("anthropic", Answer(status=401, error={"message": f"invalid key {KEY}"})),
        ("openai", Answer(status=429, error={"code": "insufficient_quota", "message": f"{KEY} is spent"})),
    ],
)
def test_a_refused_key_ends_at_once_and_is_not_shown(project, provider, refusal):
    with ModelServer(refusal) as server:
        result = live(project, server, provider, task())
    assert (result.code, result.trial["outcome"], len(server.requests)) == (1, "inconclusive", 1)
    assert "[redacted]" in " ".join(result.trial["reasons"])
    assert_no_key(project, result)


@pytest.mark.full
def test_invalid_calls_are_paid_for_and_the_cap_stops_them(project, provider):
    project.write("bonsai.toml", DOLLAR_A_TURN)
    with ModelServer(COSTLY) as server:
        result = live(project, server, provider, task(), model="mine", flags=["--max-cost", "2.50"])
    assert (len(server.requests), server.rejections) == (3, [])
    assert result.report["cost_micros"] == 3_000_000
    assert result.report["score"]["passed"] == 0


@pytest.mark.parametrize("cap", ["run", "task"])
def test_a_cap_on_an_unpriced_model_is_refused_before_any_call(project, cap):
    flags, budgets = (["--max-cost", "1"], None) if cap == "run" else ([], {"max_cost_micros": 5})
    with ModelServer(Answer("Done")) as server:
        result = live(project, server, "openai-chat", task(budgets=budgets), model="mine", flags=flags)
    assert (result.code, server.requests) == (1, [])
    assert "price" in result.stderr


def test_a_paced_run_outlasts_more_throttling_than_its_retries_would(project):
    throttled = [Answer(status=429, headers=NOW)] * 5
    with ModelServer(Answer(calls=[call("read", path="notes.txt")]), *throttled, Answer("Done")) as server:
        result = live(project, server, "openai-chat", task(), flags=["--requests-per-minute", "600"])
    assert result.outcomes == {"t": "passed"} and len(server.requests) == 7


@pytest.mark.full
def test_a_wrong_model_stops_the_run(project):
    tasks = [task(f"t{number}") for number in range(6)]
    with ModelServer(Answer(status=404, error={"message": "model 'm' not found"})) as server:
        result = live(project, server, "openai-chat", *tasks, flags=["--jobs", 1])
        assert (result.code, len(server.requests)) == (1, 3)
        assert set(result.outcomes.values()) == {"inconclusive"}
        assert "3 requests in a row were refused: HTTP 404" in result.stdout + result.stderr


def test_a_garbled_call_is_asked_for_again_and_then_fails_the_agent(project):
    garbled = Answer(status=400, error={"message": "Failed to call a function.", "code": "tool_use_failed"})

    def respond(request):
        return Answer("Done") if "<once>" in request.text and len(server.requests) > 1 else garbled

    tasks = [task(name, prompt=f"<{name}>") for name in ("once", "always")]
    with ModelServer(respond=respond) as server:
        result = live(project, server, "openai-chat", *tasks, flags=["--jobs", 1])
    assert result.outcomes == {"once": "passed", "always": "failed"}
    assert "Failed to call a function" in " ".join(result.trials["always"]["reasons"])
    assert result.trials["once"]["usage"]["total_tokens"] is None

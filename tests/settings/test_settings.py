import pickle

import pytest

from bonsai_eval.core.errors import BonsaiError, InputError
from bonsai_eval.models.choice import DEFAULT_MODELS
from bonsai_eval.models.prices import OwnPrices
from bonsai_eval.settings import choose_model, load_settings

SAVED = """\
provider = "anthropic"
model = "saved"
effort = "high"
[tiers.cheap]
provider = "codex"
model = "small"
effort = "off"
[tiers.deep]
effort = "x-high"
"""


@pytest.fixture
def choose(project, monkeypatch):
    monkeypatch.setenv("BONSAI_HOME", str(project.root / "home"))

    def choose(near=None, personal=None, **flags):
        for name, text in (("bonsai.toml", near), ("home/config.toml", personal)):
            if text is not None:
                project.write(name, text)
        return choose_model(load_settings(project.root / "fixture"), **flags)

    return choose


@pytest.mark.parametrize(
    ("flags", "variable", "expected"),
    [
        ({}, "", ("anthropic", "saved", "high")),
        ({"provider": "anthropic"}, "openai", ("anthropic", "saved", "high")),
        ({"provider": "codex"}, "", ("openai", DEFAULT_MODELS["openai"], "default")),
        ({}, "openai", ("openai", DEFAULT_MODELS["openai"], "default")),
        ({"model": "m", "effort": "auto"}, "", ("anthropic", "m", "default")),
        ({"tier": "cheap"}, "openai-chat", ("openai", "small", "none")),
        ({"tier": "cheap", "model": "m", "effort": "thinking"}, "", ("openai", "m", "on")),
        ({"tier": "cheap", "provider": "anthropic"}, "", ("anthropic", "saved", "high")),
        ({"tier": "deep"}, "", ("anthropic", "saved", "xhigh")),
    ],
)
def test_order(choose, monkeypatch, flags, variable, expected):
    monkeypatch.setenv("BONSAI_PROVIDER", variable)
    model = choose(SAVED, **flags)
    assert (model.provider, model.model, model.effort) == expected


def test_the_project_wins_and_the_user_fills_in(choose):
    assert choose('provider = "openai"', SAVED).model == DEFAULT_MODELS["openai"]
    assert choose(provider="anthropic").model == "saved"
    assert choose('model = "near"').model == "near"
    assert choose(provider="openai").model == DEFAULT_MODELS["openai"]
    assert choose('[tiers.cheap]\nmodel = "near"', tier="cheap").model == "near"


def test_only_the_nearest_project_file_counts(choose, project):
    project.write("fixture/bonsai.toml", 'provider = "anthropic"')
    assert choose(SAVED).model == DEFAULT_MODELS["anthropic"]


def test_prices_and_windows(choose):
    near = '[models."gpt-5.5"]\ninput_mtok = 2\noutput_mtok = 0.5\ncache_read_mtok = 0'
    model = choose(near, '[models."gpt-5.5"]\ncontext_window = 9000', provider="openai", model="gpt-5.5")
    assert (model.prices, model.context_window) == (OwnPrices(2, 0.5, 0, 2), 9000)
    known, unknown = (choose(provider="anthropic", model=name) for name in ("claude-haiku-4-5", "mine"))
    assert (known.priced, known.context_window) == (True, 200_000)
    assert (unknown.priced, unknown.context_window) == (False, 120_000)
    assert pickle.loads(pickle.dumps(known)) == known


def test_a_file_saved_on_windows(choose):
    assert choose(SAVED.replace("\n", "\r\n").encode("utf-8-sig")) == choose(SAVED)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('provder = "openai"', ":1: provder: .*`provider`"),
        ('[tiers.a]\nprovider = "antropic"', ":2: .*`anthropic`"),
        ('effort = "hihg"', ":1: .*`high`"),
        ("[models.m]\ninput_mtok = 1", ":2: .*`output_mtok`"),
        ("[models.m]\ninput_mtok = nan\noutput_mtok = 1", ":2: models.m.input_mtok"),
        ("[models.m]\ninput_mtok = 1\noutput_mtok = -1", ":3: models.m.output_mtok"),
        ("[models.gpt-5.5]\ncontext_window = 1", ":1: .*needs quotes"),
    ],
)
def test_mistakes_in_a_file(choose, text, words):
    with pytest.raises(InputError, match=f"bonsai.toml{words}"):
        choose(text)


@pytest.mark.parametrize(
    ("flags", "env", "code", "words"),
    [
        ({}, {}, 1, "needs a provider"),
        ({}, {"BONSAI_PROVIDER": "opnai"}, 1, "BONSAI_PROVIDER.*`openai`"),
        ({"provider": "opnai"}, {}, 2, "--provider.*`openai`"),
        ({"provider": "openai-chat"}, {}, 2, "--model"),
        ({"provider": "openai", "model": " "}, {}, 2, "--model"),
        ({"provider": "openai", "effort": "hi"}, {}, 2, "--effort"),
        ({"tier": "cheap"}, {}, 2, "--tier"),
        ({"provider": "openai"}, {"OPENAI_BASE_URL": "localhost:8080"}, 1, "OPENAI_BASE_URL"),
        ({"provider": "openai"}, {"OPENAI_BASE_URL": "http://localhost:port"}, 1, "OPENAI_BASE_URL"),
    ],
)
def test_mistakes_in_a_choice(choose, monkeypatch, flags, env, code, words):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BonsaiError, match=words) as caught:
        choose(**flags)
    assert caught.value.exit_code == code

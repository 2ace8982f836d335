from contextlib import ExitStack, closing

import pytest

from bonsai_eval.models.live.connect import connect
from bonsai_eval.settings import Settings, choose_model
from tests.support.model_server import MODELS, PROVIDERS, ModelServer


@pytest.fixture(params=PROVIDERS)
def provider(request):
    return request.param


@pytest.fixture
def serve(monkeypatch):
    """Start a scripted server, and return it with a connection to it through the real SDK."""
    with ExitStack() as stack:

        def start(provider, *answers, respond=None, effort=None, env=None):
            server = stack.enter_context(ModelServer(*answers, respond=respond))
            for name, value in (server.env | (env or {})).items():
                monkeypatch.setenv(name, value)
            model = choose_model(Settings(), provider=provider, model=MODELS[provider], effort=effort)
            return server, stack.enter_context(closing(connect(model)))

        yield start

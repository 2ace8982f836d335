from contextlib import ExitStack, closing

import pytest

from bonsai_eval.gateway.gateway import Gateway
from bonsai_eval.models.live.connect import connect
from bonsai_eval.settings import Settings, choose_model
from tests.support.model_clients import Visit
from tests.support.model_server import MODELS, PROVIDERS, ModelServer


@pytest.fixture(params=PROVIDERS)
def wire(request):
    return request.param


@pytest.fixture(scope="module")
def gateway():
    with closing(Gateway()) as gateway:
        yield gateway


@pytest.fixture
def stack(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def visit(gateway, stack):
    """Open an endpoint to a provider."""
    return lambda provider, **options: Visit(gateway, stack, provider, **options)


@pytest.fixture
def live(visit, stack, monkeypatch):
    """Start a scripted server, and return it with an endpoint that forwards to it."""

    def start(wire, *answers, wrap=lambda provider: provider, **options):
        server = stack.enter_context(ModelServer(*answers))
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        model = choose_model(Settings(), provider=wire, model=MODELS[wire])
        return server, visit(wrap(stack.enter_context(closing(connect(model))).provider()), **options)

    return start

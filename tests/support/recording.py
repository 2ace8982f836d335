"""Recording suites against the scripted server, and replaying them."""

import re
from collections import Counter

from tests.support.model_server import ModelServer, live_flags

REPLAY = ["--mode", "replay", "--replay-dir", "tapes"]


def by_prompt(scripts):
    """A server that plays scripts[name] to the conversation that holds `[[name]]`, repeating its last."""
    asked = Counter()

    def respond(request):
        name = re.search(r"\[\[(\w+)\]\]", request.text)[1]
        asked[name] += 1
        return scripts[name][: asked[name]][-1]

    return ModelServer(respond=respond)


def record(project, server, *tasks, provider="anthropic", model=None, flags=(), env=None, **suite):
    with server:
        flags = [*live_flags(provider, model), "--record", "tapes", *flags]
        return project.run(*tasks, flags=flags, env={**server.env, **(env or {})}, **suite)


def tape(project, task_id):
    return project.root / "tapes" / "s" / f"{task_id}-run-1.toml"

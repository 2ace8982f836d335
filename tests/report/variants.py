"""A live experiment: `good` and `cheap` fail only the task `hard`, and BAD passes only `easy`."""

import tomlkit

from bonsai_eval.core.messages import Usage
from tests.support.model_server import Answer, ModelServer
from tests.support.project import task

BAD = "<b>bad</b>|x"
PRICES = {"good": 500, BAD: 10, "cheap": 100}


def _reply(request):
    passes = "job-easy" in request.text or (request.body["model"] != BAD and "job-hard" not in request.text)
    return Answer("Done" if passes else "I give up", usage=Usage(1000, 1000))


def run_variants(project, priced=PRICES, env=None):
    prices = {name: {"input_mtok": PRICES[name], "output_mtok": PRICES[name]} for name in priced}
    project.write("bonsai.toml", tomlkit.dumps({"models": prices}))
    flags = ["--mode", "live", "--provider", "openai-chat", "--sandbox", "none"]
    flags += [word for name in PRICES for word in ("--model", name)]
    tasks = [task(id, prompt=f"Do job-{id}.") for id in ("easy", "hard", "one", "two", "three")]
    with ModelServer(respond=_reply) as server:
        return project.run(*tasks, flags=flags, env=server.env | (env or {}), repetitions=4)

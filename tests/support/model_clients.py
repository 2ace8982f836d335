"""An outside agent's side of the gateway: plain HTTP, and the official SDKs."""

import http.client
import json
from contextlib import closing

from bonsai_eval.agents.base import ending_of
from bonsai_eval.core.budgets import Budgets
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.messages import Message, ToolSpec, human
from bonsai_eval.core.metrics import attempts_of
from bonsai_eval.gateway.handler import AgentProfile
from bonsai_eval.models.meter import Meter, RunBudget
from bonsai_eval.models.mock import MockProvider, MockScript
from tests.support.model_server import PATHS, body_for

PATH_OF = {wire: path for path, wire in PATHS.items()}
READ = ToolSpec("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
OPENING = (Message("system", "Be brief."), human("Read the notes."))


def scripted(**script):
    return MockProvider(MockScript(**script), seed=0)


def body(wire, messages=OPENING, tools=(READ,), **changes):
    return body_for(wire, list(messages), tools) | {"model": "the-agents-own"} | changes


class Visit:
    """An endpoint, its events, and a client of it."""

    def __init__(self, gateway, stack, provider, run_budget=None, profile=None, **budgets):
        self.events = []
        self.cancel = CancelToken()
        self._stack = stack
        meter = Meter(provider, Budgets(**budgets), self.events.append, run_budget or RunBudget())
        self.opening = gateway.endpoint(meter, profile or AgentProfile(), "listed-model")
        self.endpoint = stack.enter_context(self.opening)

    @property
    def attempts(self):
        return attempts_of(self.events)

    def run(self, agent):
        """Call `agent(stop)` as a trial runs a program. Gives the Ending, with its result as the output."""

        def work(cancel):
            with self.endpoint.serving(cancel) as stop:
                return agent(stop)

        return ending_of(work, self.cancel)

    def connect(self):
        connection = http.client.HTTPConnection(self.endpoint.url.removeprefix("http://"), timeout=20)
        return self._stack.enter_context(closing(connection))

    def begin(self, path, data, headers=(), method="POST", connection=None):
        connection = connection or self.connect()
        data = json.dumps(data) if isinstance(data, dict) else data
        connection.request(
            method, path, data, {"authorization": f"Bearer {self.endpoint.token}", **dict(headers)}
        )
        return connection.getresponse()

    def send(self, *arguments, **options):
        response = self.begin(*arguments, **options)
        return response.status, response.read().decode()

    def ask(self, wire, *arguments, **changes):
        return self.send(PATH_OF[wire], body(wire, *arguments, **changes))

    def ask_sdk(self, wire, stream, messages=OPENING):
        """The whole response, as the SDK's own accumulator builds it."""
        sent = body(wire, messages)
        del sent["stream"]
        if wire == "anthropic":
            import anthropic

            with anthropic.Anthropic(
                api_key=self.endpoint.token, base_url=self.endpoint.url, timeout=20
            ) as client:
                if not stream:
                    return client.messages.create(**sent)
                with client.messages.stream(**sent) as events:
                    return events.get_final_message()
        import openai
        from openai.lib.streaming.chat import ChatCompletionStreamState

        with openai.OpenAI(api_key=self.endpoint.token, base_url=f"{self.endpoint.url}/v1") as client:
            if wire == "openai" and stream:
                with client.responses.stream(**sent) as events:
                    return events.get_final_response()
            if wire == "openai":
                return client.responses.create(**sent)
            if not stream:
                return client.chat.completions.create(**sent)
            state = ChatCompletionStreamState()
            for chunk in client.chat.completions.create(**sent, stream=True):
                state.handle_chunk(chunk)
            return state.get_final_completion()


def gist(wire, response):
    """An SDK response's text, calls and tokens."""
    usage = response.usage
    if wire == "anthropic":
        calls = [(b.id, b.name, b.input) for b in response.content if b.type == "tool_use"]
        text = "".join(block.text for block in response.content if block.type == "text")
        return text, calls, (usage.input_tokens, usage.output_tokens)
    if wire == "openai":
        calls = [
            (i.call_id, i.name, json.loads(i.arguments)) for i in response.output if i.type == "function_call"
        ]
        return response.output_text, calls, (usage.input_tokens, usage.output_tokens)
    message = response.choices[0].message
    calls = [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()]
    return message.content or "", calls, (usage.prompt_tokens, usage.completion_tokens)

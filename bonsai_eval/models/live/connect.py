"""A process's connection to a live model, and the provider that each trial gets from it."""

import json
import re
from dataclasses import replace

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.messages import Message, ToolCall, Usage
from bonsai_eval.core.provider import Lane, Provider, ProviderError, Reply, Request, Wire
from bonsai_eval.core.text import clip, printable
from bonsai_eval.models.choice import LiveModel, step_down
from bonsai_eval.models.formats import FORMATS
from bonsai_eval.models.formats.reader import Reader
from bonsai_eval.models.formats.writer import CallIds, Writer
from bonsai_eval.models.live.endpoint import Address, Key, read_address, read_key
from bonsai_eval.models.live.transport import Transport
from bonsai_eval.models.prices import Prices, look_up

_LONGEST_ERROR = 1000
_FENCED = re.compile(r"```(?:json)?\n(.*)```", re.S)


class Connection:
    """The link to one live model, shared by every thread of a process."""

    def __init__(self, model: LiveModel, address: Address, key: Key) -> None:
        self._model = model
        self._transport = Transport(model, address, key)
        self._key = key

    def provider(self) -> Provider:
        """A provider for one agent of one trial."""
        return LiveProvider(self._model, self._transport, self._key)

    def redact(self, text: str) -> str:
        return self._key.redact(text)

    def close(self) -> None:
        self._transport.close()


def connect(model: LiveModel) -> Connection:
    """Prepare a connection without sending anything. A missing key or bad address is a BonsaiError."""
    address = read_address(model.provider)
    key = read_key(model.provider, address)
    return Connection(model, address, key)


class LiveProvider:
    """One trial's live model. It sends the conversation, and returns a priced and redacted reply."""

    def __init__(self, model: LiveModel, transport: Transport, key: Key) -> None:
        self._model = model
        self._transport = transport
        self._key = key
        self._format = FORMATS[model.format]
        self._main: tuple[int, Writer] | None = None
        self._call_ids = CallIds(".+")
        self._has_reasoned = False
        self._has_echoed = False

    def complete(self, request: Request, cancel: CancelToken) -> Reply:
        if request.wire:
            return self._forward(request.wire, cancel)
        effort = self._model.effort
        if request.lower_effort:
            effort = step_down(effort, model_reasons=self._has_reasoned)
        body = self._writer(request.lane, request.revision).body(request, effort)
        reader = self._format.reader(self._model.max_output_tokens)
        reply = self._exchange(body, reader, cancel)
        self._has_echoed |= reply.message.native is not None
        self._has_reasoned |= self._has_echoed or bool(reply.usage and reply.usage.reasoning_tokens)
        message = self._tidy(reply.message)
        # Where a server does not enforce the schema, models put the JSON in a code block.
        if request.schema and (fenced := _FENCED.fullmatch(message.text.strip())):
            message = replace(message, text=fenced[1].strip())
        return replace(reply, message=message)

    def _forward(self, wire: Wire, cancel: CancelToken) -> Reply:
        """Forward an agent's request. It keeps no state, since these come from several threads."""
        reader = FORMATS[wire.format].reader(None)
        reply = self._exchange(wire, reader, cancel)
        redact = self._key.redact
        calls = tuple(
            ToolCall(redact(c.id), redact(c.name), redact(c.arguments)) for c in reply.message.calls
        )
        message = Message("assistant", redact(reply.message.text), calls)
        return replace(reply, message=message, response=json.loads(redact(json.dumps(reader.whole()))))

    def _exchange(self, request: bytes | Wire, reader: Reader, cancel: CancelToken) -> Reply:
        try:
            self._transport.exchange(request, reader, cancel)
            reply = reader.reply(forwarded=isinstance(request, Wire))
        except ProviderError as error:
            raise ProviderError(
                clip(printable(self._key.redact_error(str(error))), _LONGEST_ERROR),
                error.kind,
                usage=error.usage,
                cost_micros=self._cost(error.usage, reader),
                retry_after=error.retry_after,
                status=error.status,
                body=error.body,
                of_set_up=error.of_set_up,
            ) from None
        return replace(reply, cost_micros=self._cost(reply.usage, reader))

    def _writer(self, lane: Lane, revision: int) -> Writer:
        """Only the main conversation is sent more than once, so only its writer is kept."""
        if lane != "main":
            return self._format.writer(self._model, self._has_echoed)
        if self._main is None or self._main[0] != revision:
            self._main = revision, self._format.writer(self._model, self._has_echoed)
        return self._main[1]

    def _cost(self, usage: Usage | None, reader: Reader) -> int | None:
        if not (usage and (prices := self._model.prices)):
            return None
        terms, cost = reader.terms(), 0
        for name, share, its_terms in terms.shares:
            if not (its_prices := self._prices_of(name)):
                return None
            cost += its_prices.cost_micros(share, its_terms)
            usage = _less(usage, share)
        return cost + prices.cost_micros(usage, terms)

    def _prices_of(self, name: str) -> Prices | None:
        address = read_address(self._model.provider)
        return self._model.own_prices.get(name) or look_up(name, address.maker, address.url).prices

    def _tidy(self, message: Message) -> Message:
        """Remove the key, and give every call an id of its own."""
        redact = self._key.redact
        calls = tuple(
            ToolCall(self._call_ids.claim(redact(call.id)), redact(call.name), redact(call.arguments))
            for call in message.calls
        )
        # Signed reasoning cannot be edited, only left out.
        native = message.native if message.native and redact(message.native) == message.native else None
        return Message("assistant", redact(message.text), calls, native=native)


def _less(whole: Usage, part: Usage) -> Usage:
    return Usage(
        whole.prompt_tokens - part.prompt_tokens,
        whole.completion_tokens - part.completion_tokens,
        (whole.cache_read_tokens or 0) - (part.cache_read_tokens or 0),
        (whole.cache_write_tokens or 0) - (part.cache_write_tokens or 0),
    )

"""One HTTP exchange, which any thread can start and a token can end at any moment.

A blocked read cannot be interrupted from another thread, but a task can: so the exchanges of a
process run on one event loop, and cancelling one closes its socket, which stops the generation.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import Any

import anyio
from anyio.from_thread import start_blocking_portal

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.provider import ErrorKind, ProviderError, Wire
from bonsai_eval.core.usage import NO_TOKENS
from bonsai_eval.providers.live.endpoint import Address, Key
from bonsai_eval.providers.live.forwarding import Relay, refusal
from bonsai_eval.providers.live.sdk import Events, Sdk
from bonsai_eval.providers.live.wire.failures import rejection
from bonsai_eval.providers.live.wire.reader import Reader


class Transport:
    def __init__(self, address: Address, key: Key) -> None:
        self._address = address
        self._key = key
        self._sdk = Sdk(address, key)
        self._open = ExitStack()
        self._portal = self._open.enter_context(start_blocking_portal())
        self._open.callback(self._portal.call, self._sdk.close)

    def exchange(
        self, path: str, body: bytes, reader: Reader, cancel: CancelToken, wire: Wire | None = None
    ) -> None:
        """Feed the answer to `reader`. Whatever keeps an answer from reaching it is a ProviderError.

        With `wire`, the request goes out under that client's headers, and its stream is passed on.
        """
        if cancel.cancelled:
            raise ProviderError("cancelled", "cancelled")
        if failure := self._portal.call(self._exchange, path, body, reader, cancel, wire):
            raise failure

    def close(self) -> None:
        self._open.close()

    async def _exchange(
        self, path: str, body: bytes, reader: Reader, cancel: CancelToken, wire: Wire | None
    ) -> ProviderError | None:
        sent = False

        async def upload() -> AsyncIterator[bytes]:
            nonlocal sent
            sent = True
            yield body

        loop = asyncio.get_running_loop()
        kind: ErrorKind = "cancelled"
        cause = "cancelled"
        try:
            with (
                anyio.CancelScope() as scope,
                cancel.on_cancel(lambda: loop.call_soon_threadsafe(scope.cancel)),
            ):
                if wire is None:
                    return await self._read(await self._sdk.post(path, upload(), len(body)), reader)
                response = await self._sdk.forward(path, wire.query, wire.headers, upload(), len(body))
                return await self._relay(response, reader, wire)
        except ProviderError as error:
            return error
        except Exception as error:  # The SDKs let errors of decoding and of the network through as they are.
            if isinstance(error, self._sdk.error) and not isinstance(error, self._sdk.connection_error):
                return self._reported(error, reader)
            kind = "transient"
            what = "the answer from {} broke off" if sent else "could not connect to {}"
            cause = f"{what.format(self._address.host)}: {_root_cause(error)}"
        if reader.finished:
            return None
        return ProviderError(cause, kind, usage=reader.usage() if sent else NO_TOKENS)

    async def _read(self, events: Events, reader: Reader) -> ProviderError | None:
        try:
            if not await self._read_unstreamed(events.response, reader):
                async for event in events:
                    reader.read_event(event)
        finally:
            with anyio.CancelScope(shield=True):
                await events.close()
        return None

    async def _relay(self, response: Any, reader: Reader, wire: Wire) -> ProviderError | None:
        try:
            if not response.is_success:
                data = await response.aread()
                return self._with_fix(refusal(response.status_code, response.headers, data, self._key))
            if not await self._read_unstreamed(response, reader):
                relay = Relay(wire, reader, self._key)
                async for chunk in response.aiter_bytes():
                    relay.feed(chunk)
                relay.end()
        finally:
            with anyio.CancelScope(shield=True):
                await response.aclose()
        return None

    async def _read_unstreamed(self, response: Any, reader: Reader) -> bool:
        """False if it is a stream. Some servers and proxies never send one."""
        media_type: str = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        if media_type == "text/html":
            cause = f"{self._address.host} answered with a web page; check {self._address.variable}"
            raise ProviderError(cause, "fatal", usage=None)
        if media_type == "application/json":
            reader.read_body(json.loads(await response.aread()))
        return media_type == "application/json"

    def _reported(self, error: Exception, reader: Reader) -> ProviderError | None:
        """The server's own account of a failure: as a status, or as an event in a stream."""
        body = getattr(error, "body", None)
        response = getattr(error, "response", None)
        if response is None or response.is_success:
            reader.read_error(body)
            return None
        return self._with_fix(rejection(response.status_code, response.headers, body))

    def _with_fix(self, failure: ProviderError) -> ProviderError:
        fixes = {
            401: f"check {self._key.variable}",
            404: f"check the model's name and {self._address.variable}",
        }
        if failure.kind == "fatal" and (fix := fixes.get(failure.status or 0)):
            return ProviderError(f"{failure}; {fix}", failure.kind, status=failure.status)
        return failure


def _root_cause(error: BaseException) -> str:
    while error.__cause__ is not None and str(error.__cause__):
        error = error.__cause__
    return str(error) or type(error).__name__

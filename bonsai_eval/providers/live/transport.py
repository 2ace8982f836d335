"""One HTTP exchange, which any thread can start and a token can end at any moment.

A blocked read cannot be interrupted from another thread, but a task can: so the exchanges of a
process run on one event loop, and cancelling one closes its socket, which stops the generation.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import ExitStack

import anyio
from anyio.from_thread import start_blocking_portal

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.provider import ProviderError
from bonsai_eval.providers.live.endpoint import Address, Key
from bonsai_eval.providers.live.sdk import Events, Sdk
from bonsai_eval.providers.live.trouble import cut_short, is_whole_answer, with_fix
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

    def exchange(self, path: str, body: bytes, reader: Reader, cancel: CancelToken) -> None:
        """Feed the answer to `reader`. Whatever keeps an answer from reaching it is a ProviderError."""
        if cancel.cancelled:
            raise ProviderError("cancelled", "cancelled")
        if failure := self._portal.call(self._exchange, path, body, reader, cancel):
            raise failure

    def close(self) -> None:
        self._open.close()

    async def _exchange(
        self, path: str, body: bytes, reader: Reader, cancel: CancelToken
    ) -> ProviderError | None:
        sent = False

        async def upload() -> AsyncIterator[bytes]:
            nonlocal sent
            sent = True
            yield body

        loop = asyncio.get_running_loop()
        try:
            with (
                anyio.CancelScope() as scope,
                cancel.on_cancel(lambda: loop.call_soon_threadsafe(scope.cancel)),
            ):
                return await self._read(await self._sdk.post(path, upload(), len(body)), reader)
        except ProviderError as error:
            return error
        except Exception as error:  # The SDKs let errors of decoding and of the network through as they are.
            if isinstance(error, self._sdk.error) and not isinstance(error, self._sdk.connection_error):
                return self._reported(error, reader)
            return cut_short(error, reader, self._address, sent=sent)
        return cut_short(None, reader, self._address, sent=sent)

    async def _read(self, events: Events, reader: Reader) -> ProviderError | None:
        try:
            if is_whole_answer(events.response.headers.get("content-type", ""), self._address):
                reader.read_body(json.loads(await events.response.aread()))
            else:
                async for event in events:
                    reader.read_event(event)
        finally:
            with anyio.CancelScope(shield=True):
                await events.close()
        return None

    def _reported(self, error: Exception, reader: Reader) -> ProviderError | None:
        """The server's own account of a failure: as a status, or as an event in a stream."""
        body = getattr(error, "body", None)
        response = getattr(error, "response", None)
        if response is None or response.is_success:
            reader.read_error(body)
            return None
        return with_fix(rejection(response.status_code, response.headers, body), self._address, self._key)

"""The official clients, each imported only when it is the one in use."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any, Protocol

from bonsai_eval.providers.live.endpoint import Address, Key
from bonsai_eval.providers.live.trouble import check_size


class Sdk:
    """Posts bytes and yields plain JSON, which skips the SDKs' slow walk over every message and event."""

    def __init__(self, address: Address, key: Key) -> None:
        self._module: Any
        self._options: dict[str, Any] = {}
        # Everything is passed, lest a client fall back on a profile on disk.
        if address.maker == "anthropic":
            import anthropic

            self._module, client = anthropic, "AsyncAnthropic"
            secret = {"auth_token" if key.variable.endswith("TOKEN") else "api_key": key.value}
        else:
            import openai

            self._module, client = openai, "AsyncOpenAI"
            secret = {"api_key": key.value or "no-key"}
            self._options["security"] = {"bearer_auth": True}  # Never an admin key from the environment.
        # A redirect would carry the key to another host.
        self._http = self._module.DefaultAsyncHttpxClient(
            follow_redirects=False, event_hooks={"response": [_bound]}
        )
        self._client = getattr(self._module, client)(
            **secret, base_url=address.url, max_retries=0, http_client=self._http
        )
        self.error: type[Exception] = self._module.APIError
        self.connection_error: type[Exception] = self._module.APIConnectionError

    async def post(self, path: str, body: AsyncIterator[bytes], length: int) -> "Events":
        events: Events = await self._client.post(
            path,
            cast_to=object,
            content=body,
            options={**self._options, "headers": {"Content-Length": str(length)}},
            stream=True,
            stream_cls=self._module.AsyncStream[object],
        )
        return events

    async def close(self) -> None:
        await self._client.close()


async def _bound(response: Any) -> None:
    """Every way of reading a response goes through `aiter_bytes`, which has undone any compression."""
    read = response.aiter_bytes

    async def bounded(*arguments: Any) -> AsyncIterator[bytes]:
        size = 0
        async with aclosing(read(*arguments)) as chunks:
            async for chunk in chunks:
                check_size(size := size + len(chunk))
                yield chunk

    response.aiter_bytes = bounded


class Events(Protocol):
    """What the two SDKs' streams have in common."""

    response: Any

    def __aiter__(self) -> AsyncIterator[Any]: ...

    async def close(self) -> None: ...

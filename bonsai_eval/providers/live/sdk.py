"""The official clients, each imported only when it is the one in use."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from typing import Any, Protocol

from bonsai_eval.providers.live.endpoint import Address, Key

# Far above the longest answer that a model can write, even at one token an event.
MAX_ANSWER_BYTES = 128 * 2**20


class AnswerTooLarge(Exception):
    pass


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
        self._identity = _identity(address, key)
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

    async def forward(
        self, path: str, query: str, headers: Mapping[str, str], body: AsyncIterator[bytes], length: int
    ) -> Any:
        """Post with another client's headers. The response is still to be read, whatever its status."""
        base = self._client.base_url
        url = base.copy_with(path=base.path.rstrip("/") + path)
        url = url.copy_merge_params(query) if query else url
        own = {**headers, **self._identity, "content-type": "application/json", "content-length": str(length)}
        encoded = {name: value.encode("latin-1") for name, value in own.items()}
        request = self._http.build_request("POST", url, headers=encoded, content=body)
        return await self._http.send(request, stream=True)

    async def close(self) -> None:
        await self._client.close()


def _identity(address: Address, key: Key) -> dict[str, str]:
    if key.variable == "ANTHROPIC_API_KEY":
        return {"x-api-key": key.value}
    headers = {"authorization": f"Bearer {key.value}"} if key.value else {}
    if address.maker == "openai":
        for name, variable in (("organization", "OPENAI_ORG_ID"), ("project", "OPENAI_PROJECT_ID")):
            if value := os.environ.get(variable):
                headers[f"openai-{name}"] = value
    return headers


async def _bound(response: Any) -> None:
    """Every way of reading a response goes through `aiter_bytes`, which has undone any compression."""
    read = response.aiter_bytes

    async def bounded(*arguments: Any) -> AsyncIterator[bytes]:
        size = 0
        async with aclosing(read(*arguments)) as chunks:
            async for chunk in chunks:
                size += len(chunk)
                if size > MAX_ANSWER_BYTES:
                    raise AnswerTooLarge(f"it is larger than {MAX_ANSWER_BYTES // 2**20} MiB")
                yield chunk

    response.aiter_bytes = bounded


class Events(Protocol):
    """What the two SDKs' streams have in common."""

    response: Any

    def __aiter__(self) -> AsyncIterator[Any]: ...

    async def close(self) -> None: ...

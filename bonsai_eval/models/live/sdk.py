"""The built-in agent's and the judges' requests, through the official clients. Only one is imported."""

import json
import threading
from collections.abc import Iterator
from typing import Any

import httpx2

from bonsai_eval.models.formats.failures import rejection
from bonsai_eval.models.formats.reader import Reader
from bonsai_eval.models.live.endpoint import Address, Key
from bonsai_eval.models.live.lines import Call
from bonsai_eval.models.live.trouble import is_whole_answer


class Sdk:
    """Posts bytes and reads plain JSON, which skips the SDKs' slow walk over every message and event."""

    def __init__(self, address: Address, key: Key) -> None:
        self._address = address
        self._module: Any
        self._options: dict[str, Any] = {}
        # Everything is passed, lest a client fall back on a profile on disk.
        if address.maker == "anthropic":
            import anthropic

            self._module, client = anthropic, "Anthropic"
            secret = {"auth_token" if key.variable.endswith("TOKEN") else "api_key": key.value}
        else:
            import openai

            self._module, client = openai, "OpenAI"
            secret = {"api_key": key.value or "no-key"}
            self._options["security"] = {"bearer_auth": True}  # Never an admin key from the environment.
        self._transport = _Transport()
        # A redirect would carry the key to another host.
        http = httpx2.Client(transport=self._transport, follow_redirects=False, trust_env=False)
        self._client = getattr(self._module, client)(
            **secret, base_url=address.url, max_retries=0, http_client=http
        )
        self._stream = self._module.Stream[object]

    def exchange(self, call: Call, path: str, body: bytes, reader: Reader) -> None:
        self._transport.current.call = call
        try:
            with self._client.post(
                path,
                cast_to=object,
                content=body,
                options=self._options,
                stream=True,
                stream_cls=self._stream,
            ) as events:
                self._read(events, reader)
            call.finish()
        except self._module.APIConnectionError:
            raise
        except self._module.APIError as error:
            response = getattr(error, "response", None)
            if response is not None and not response.is_success:
                raise rejection(response.status_code, response.headers, error.body) from None
            reader.read_error(error.body)

    def _read(self, events: Any, reader: Reader) -> None:
        if is_whole_answer(events.response.headers.get("content-type", ""), self._address):
            reader.read_body(json.loads(events.response.read()))
        else:
            for event in events:
                reader.read_event(event)


class _Transport(httpx2.BaseTransport):
    """Sends what an SDK has built over the call that this thread is making."""

    def __init__(self) -> None:
        self.current = threading.local()

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        call: Call = self.current.call
        # Uncompressed, an answer's size can be bounded as it is read.
        headers = {**dict(request.headers.items()), "accept-encoding": "identity"}
        answer = call.post(request.url.raw_path.decode(), request.read(), headers)
        kept = [
            (name.encode("latin-1"), value.encode("latin-1"))
            for name, value in answer.getheaders()
            if name.lower() != "content-encoding"
        ]
        return httpx2.Response(answer.status, headers=kept, stream=_Body(call))


class _Body(httpx2.SyncByteStream):
    def __init__(self, call: Call) -> None:
        self._call = call

    def __iter__(self) -> Iterator[bytes]:
        return self._call.chunks()

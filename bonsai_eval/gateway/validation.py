"""Checking an agent's HTTP request (its token, headers and body), and the error that rejects one."""

import hmac
import json
import math
import re
import zlib

from starlette.requests import Request

from bonsai_eval.core.provider import ProviderError
from bonsai_eval.core.text import Json
from bonsai_eval.models.formats import FORMATS

MAX_REQUEST_BYTES = 32 * 2**20
MAX_HEAD_BYTES = 16 * 2**10
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_KEY_HEADERS = [format.key_header for format in FORMATS.values() if format.key_header]
# Not forwarded: headers about this one connection, and credentials.
_OWN_HEADERS = re.compile(
    "accept-encoding|connection|content-.*|expect|host|keep-alive|proxy-.*|te|trailer|transfer-encoding"
    "|upgrade|authorization|api-key|cookie|openai-(organization|project)|anthropic-workspace-id"
    "|x-goog-user-project"
)


class GatewayError(Exception):
    """An HTTP error for the agent. `body` is the provider's own, if its error is being passed on."""

    def __init__(
        self, status: int, cause: str, *, body: str | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(cause)
        self.status, self.body = status, body
        self.message = f"bonsai gateway: {cause}"
        self.headers: dict[str, str] = {}
        if retry_after is not None:
            # SDKs ignore a wait of zero, and choose a longer one.
            self.headers["retry-after-ms"] = str(max(round(1000 * retry_after), 1))
            self.headers["retry-after"] = str(math.ceil(retry_after))

    @classmethod
    def from_provider(cls, error: ProviderError) -> "GatewayError":
        """Keep the provider's status and body, from which programs decide to retry or to compact."""
        status = error.status or (503 if error.kind == "transient" else 400)
        return cls(status, str(error), body=error.body, retry_after=error.retry_after)


def check_token(request: Request, token: str) -> None:
    bearer = request.headers.get("authorization", "").partition(" ")[2]
    offered = bearer, request.query_params.get("key", ""), *(request.headers.get(n, "") for n in _KEY_HEADERS)
    if not any(hmac.compare_digest(each.encode(), token.encode()) for each in offered):
        raise GatewayError(
            401, "this is not the trial's token; send the key that is in the agent's environment"
        )


def headers_to_forward(request: Request) -> dict[str, str]:
    """Headers too large to forward are rejected here, or the failure would look like an outage."""
    head = (request.scope["query_string"], *(part for header in request.headers.raw for part in header))
    if sum(map(len, head)) > MAX_HEAD_BYTES:
        raise GatewayError(431, f"the query and headers are larger than {MAX_HEAD_BYTES // 2**10} KiB")
    return {
        name: ",".join(request.headers.getlist(name)).strip()
        for name in request.headers
        if not _OWN_HEADERS.fullmatch(name) and name not in _KEY_HEADERS
    }


def query_to_forward(request: Request) -> str:
    """The query less `key`, in which some clients of Gemini's API send the token."""
    pairs = request.scope["query_string"].decode("latin-1").split("&")
    return "&".join(pair for pair in pairs if not pair.startswith("key="))


async def read_bytes(request: Request) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)))
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        _check_size(len(data))
    return bytes(data)


def parse_body(data: bytes, encoding: str) -> Json:
    try:
        body = json.loads(_expanded(data, encoding.lower()))
    except (ValueError, RecursionError, zlib.error) as error:
        raise GatewayError(400, f"the body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise GatewayError(400, "the body must be a JSON object")
    if body.get("background"):
        raise GatewayError(400, "background responses cannot be metered; leave out `background`")
    # Lenient servers take "true" for true, and would stream an answer whose usage was not asked for.
    if not isinstance(body.get("stream"), bool | None) or not isinstance(
        body.get("stream_options"), dict | None
    ):
        raise GatewayError(400, "`stream` must be true or false, and `stream_options` an object")
    return body


def _expanded(data: bytes, encoding: str) -> bytes:
    if encoding in ("", "identity"):
        return data
    if encoding not in ("gzip", "deflate"):
        raise GatewayError(415, f"a body compressed with {encoding!r} cannot be read; use gzip, or none")
    data = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(data, MAX_REQUEST_BYTES + 1)
    _check_size(len(data))
    return data


def _check_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise GatewayError(413, f"the request is larger than {MAX_REQUEST_BYTES // 2**20} MiB")

"""What the gateway accepts: who is asking, and a body within bounds."""

import hmac
import json
import re
import zlib

from starlette.requests import Request

from bonsai_eval.core.text import Json
from bonsai_eval.gateway.refusal import Refusal

MAX_REQUEST_BYTES = 32 * 2**20
MAX_HEAD_BYTES = 16 * 2**10
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
# What concerns one connection, or says who is asking, stays on this side.
_OWN_HEADERS = re.compile(
    "accept-encoding|connection|content-.*|expect|host|keep-alive|proxy-.*|te|trailer|transfer-encoding"
    "|upgrade|authorization|(x-)?api-key|cookie|openai-(organization|project)|anthropic-workspace-id"
)


def check_token(request: Request, token: str) -> None:
    offered = request.headers.get("x-api-key", ""), request.headers.get("authorization", "").partition(" ")[2]
    if not any(hmac.compare_digest(each.encode(), token.encode()) for each in offered):
        raise Refusal(401, "this is not the trial's token; send the key that is in the agent's environment")


def headers_to_forward(request: Request) -> dict[str, str]:
    """What could not be sent on is refused here, since a failure to send would pass for an outage."""
    head = (request.scope["query_string"], *(part for header in request.headers.raw for part in header))
    if sum(map(len, head)) > MAX_HEAD_BYTES:
        raise Refusal(431, f"the query and headers are larger than {MAX_HEAD_BYTES // 2**10} KiB")
    return {
        name: ",".join(request.headers.getlist(name)).strip()
        for name in request.headers
        if not _OWN_HEADERS.fullmatch(name)
    }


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
        raise Refusal(400, f"the body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise Refusal(400, "the body must be a JSON object")
    if body.get("background"):
        raise Refusal(400, "background responses cannot be metered; leave out `background`")
    # Lenient servers take "true" for true, and would stream an answer whose usage was not asked for.
    if not isinstance(body.get("stream"), bool | None) or not isinstance(
        body.get("stream_options"), dict | None
    ):
        raise Refusal(400, "`stream` must be true or false, and `stream_options` an object")
    return body


def _expanded(data: bytes, encoding: str) -> bytes:
    if encoding in ("", "identity"):
        return data
    if encoding not in ("gzip", "deflate"):
        raise Refusal(415, f"a body compressed with {encoding!r} cannot be read; use gzip, or none")
    data = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(data, MAX_REQUEST_BYTES + 1)
    _check_size(len(data))
    return data


def _check_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise Refusal(413, f"the request is larger than {MAX_REQUEST_BYTES // 2**20} MiB")

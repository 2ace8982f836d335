"""Classifying a provider's errors, above all by whether a retry can help.

One list serves every format, because proxies and compatible servers mix the makers' codes.
"""

import math
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from bonsai_eval.core.messages import Usage
from bonsai_eval.core.provider import ErrorKind, ProviderError

# Billing errors. They come as a 429 or a 400, but waiting does not help.
_NO_FUNDS = {
    "insufficient_quota",
    "billing_error",
    "billing_hard_limit_reached",
    "enforced_spend_limit_reached",
    "contract_spend_limit_reached",
}
# Errors inside a stream have no HTTP status, so these codes decide.
_MALFORMED = {"invalid_prompt", "invalid_request_error"}
_REFUSED = {
    *_MALFORMED,
    "authentication_error",
    "invalid_api_key",
    "not_found_error",
    "permission_error",
}
# Matched from the start, since an error may go on to quote the request.
_OVER_ACCOUNT_LIMIT = re.compile(
    r"your credit balance is too low|you have reached your specified .{0,20}usage limits"
    r"|request too large for ",
    re.I,
)
_NO_SUCH_OBJECT = re.compile(
    r"(item|previous response|response|conversation|container|file)\b.{0,200}not found", re.I
)
_TOO_LONG_CODES = {"context_length_exceeded", "exceed_context_size_error", "request_too_large"}
_TOO_LONG_WORDS = re.compile(
    r"prompt is too long|maximum context length|exceeds? (the )?(available )?context (limit|size|window)",
    re.I,
)


class WebPageError(Exception):
    """The server answered with HTML, so the base URL is not an API's."""


def http_error(
    status: int, headers: Mapping[str, str], body: Any, *, forwarded: bool = False
) -> ProviderError:
    """Classify an HTTP error status. Nothing was generated, so the usage is zero.

    A `forwarded` request was written by an agent, so a mistake in it is the agent's.
    """
    codes, text = _codes_and_text(body)
    kind: ErrorKind
    if status in (401, 402, 403) or codes & _NO_FUNDS or _OVER_ACCOUNT_LIMIT.match(text):
        kind = "fatal"
    elif status == 413 or (status != 429 and _too_long(codes, text)):
        kind = "context_full"
    elif forwarded and _is_about_the_request(status, codes, text):
        kind = "malformed"
    else:
        usual = status in (408, 409, 429) or status >= 500
        retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), usual)
        kind = "transient" if retry else "fatal"
    return ProviderError(f"HTTP {status}: {text}", kind, retry_after=_retry_after(headers), status=status)


def error_in_answer(body: Any, usage: Usage | None, *, forwarded: bool) -> ProviderError:
    """Classify an error that came after a status of 200."""
    codes, text = _codes_and_text(body)
    kind: ErrorKind = "fatal" if codes & (_NO_FUNDS | _REFUSED) else "transient"
    if forwarded and codes & _MALFORMED and not codes & (_NO_FUNDS | _REFUSED - _MALFORMED):
        kind = "malformed"
    if _too_long(codes, text):
        kind = "context_full"
    return ProviderError(f"the provider gave up on its answer: {text}", kind, usage=usage)


def is_json_answer(headers: Mapping[str, str]) -> bool:
    """Whether the answer is one JSON body and not a stream. Some servers and proxies never stream."""
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type == "text/html":
        raise WebPageError
    return media_type == "application/json"


def _is_about_the_request(status: int, codes: set[str], text: str) -> bool:
    """A 404 counts only if it names an id, since the run chooses the model and the address."""
    if status == 404:
        return _NO_SUCH_OBJECT.match(text) is not None
    return status in (400, 415, 422, 431) and not codes & {"model_not_found", "invalid_api_key"}


def _too_long(codes: set[str], text: str) -> bool:
    return bool(codes & _TOO_LONG_CODES or _TOO_LONG_WORDS.search(text))


def _codes_and_text(body: Any) -> tuple[set[str], str]:
    """An error's codes, and its message followed by those codes."""
    error = body.get("error") or body if isinstance(body, dict) else body
    if not isinstance(error, dict):
        return set(), str(error or "no reason given")
    details = error.get("details")
    found = (error.get("type"), error.get("code"), isinstance(details, dict) and details.get("error_code"))
    codes = {code for code in found if isinstance(code, str)} - {"", "error"}
    text = str(error.get("message") or error)
    return codes, f"{text} ({', '.join(sorted(codes))})" if codes else text


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) * unit
        except ValueError:
            continue
        if math.isfinite(seconds):
            return max(seconds, 0)
    try:
        date = parsedate_tz(headers.get("retry-after", ""))
        return max(mktime_tz(date) - time.time(), 0) if date else None
    except (ValueError, OverflowError):
        return None

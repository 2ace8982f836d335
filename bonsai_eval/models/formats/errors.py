"""Classifying a provider's errors, by whose doing they are and whether a retry can help.

One list serves every format, because proxies and compatible servers mix the makers' codes.
"""

import math
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

from bonsai_eval.core.messages import NO_TOKENS, Usage
from bonsai_eval.core.provider import OVERLOADED, ErrorKind, ProviderError


class _Sign(NamedTuple):
    """How servers say one thing: by a code, or else in words."""

    codes: str
    words: str

    def shows_in(self, codes: set[str], text: str) -> bool:
        return not codes.isdisjoint(self.codes.split()) or re.search(self.words, text, re.I) is not None


# The key, the account, the model's name or the server's flags, which no request can get round. These may
# come as a 400 or a 429. Most words are matched from the start, since an error may quote the request.
_SET_UP = _Sign(
    "authentication_error invalid_api_key insufficient_quota billing_error billing_hard_limit_reached "
    "enforced_spend_limit_reached contract_spend_limit_reached model_not_found data_residency_mismatch "
    "budget_exceeded "  # LiteLLM
    "exceeded_current_quota_error "  # Moonshot
    "invalid_model "  # Mistral
    "model_decommissioned "  # Groq
    "DeploymentNotFound OperationNotSupported",  # Azure
    r"^(your credit balance is too low|you have reached your specified .{0,20}usage limits"  # Anthropic
    r"|api key (not valid|expired)|please pass a valid api key|user location is not supported"  # Gemini
    r"|incorrect api key|model not found"  # xAI
    r"|\S+ is not a valid model id|no endpoints found"  # OpenRouter
    r"|model not exist|the supported api model names are"  # DeepSeek
    r"|no models loaded|invalid model identifier|failed to load model"  # LM Studio
    r"|(the )?model \S+ (does not exist|not found)|\S+ does not support tools"  # vLLM, Ollama
    r"|\S+ tool choice requires --enable|tools param requires --jinja"  # vLLM, llama.cpp
    r"|.{0,60}(invalid model name passed in|budget has been exceeded))",  # LiteLLM
)
# Of this one request, and yet neither the agent's mistake nor worth sending again.
_BLOCKED = _Sign(
    "cyber_policy bio_policy misalignment_policy_violation image_content_policy_violation "
    "content_policy_violation content_filter permission_error",
    r"^(request too large for "  # For the account's rate limit.
    r"|content exists risk"  # DeepSeek
    r"|.{0,60}ContentPolicyViolationError)",  # LiteLLM
)
_TOO_LONG = _Sign(
    "context_length_exceeded exceed_context_size_error request_too_large",
    r"prompt (is )?too long|input is too long"  # Anthropic, Ollama, Bedrock
    r"|maximum (context|prompt|model) length"  # OpenAI, OpenRouter, DeepSeek, Mistral, xAI, vLLM
    r"|exceeds? (the )?(available )?context (limit|size|window|length)|context size has been exceeded"
    r"|input token count.{0,40}exceeds the maximum"  # Gemini
    r"|reduce the length of the messages"  # Groq
    r"|exceeded model token limit"  # Moonshot
    r"|(greater|longer) than the (model's )?context length|context length of only"  # LM Studio, Together
    r"|ContextWindowExceededError",  # LiteLLM
)
# The model wrote a tool call that its server could not parse.
_BAD_OUTPUT = _Sign(
    "tool_use_failed output_parse_failed json_validate_failed",  # Groq
    r"error parsing tool call"  # Ollama
    r"|failed to parse (tool call|input at pos)|model produced output that does not match",  # llama.cpp
)
# The request is sound, but the run's model or server lacks something that it uses.
_LACKING = _Sign(
    "unsupported_parameter unsupported_value invalid_request_message_order",
    r"(not supported|unsupported) (with|for|on|by|in) (this|the) |model\b.{0,80} does not support"
    r"|not supported for \S+ in |does not support (parameter|thinking)|UnsupportedParamsError"
    r"|to turn thinking off|is the maximum allowed number of output tokens|model supports at most"
    r"|valid range of max_tokens|only \S+ is allowed for this model"
    r"|response_format.{0,40}(unavailable|must be)"
    r"|roles must alternate|unexpected role '\w+' after|property '\w+' is unsupported"
    r"|missing a thought_signature|reasoning_content.{0,40}(is missing|must be passed back)",
)
_NO_SUCH_OBJECT = re.compile(
    r"(item|previous response|response|conversation|container|file)\b.{0,200}not found", re.I
)
# An error inside a stream has no HTTP status, so its code stands for one.
_STATUS_OF = {
    "invalid_prompt": 400,
    "invalid_request_error": 400,
    "invalid_image": 400,
    "not_found_error": 404,
    "overloaded_error": 529,
    "server_is_overloaded": 503,
}
_LONGEST_READ = 10_000  # Characters of an error's message.


class WebPageError(Exception):
    """The server answered with HTML, so the base URL is not an API's."""


def http_error(
    status: int, headers: Mapping[str, str], body: Any, *, forwarded: bool = False
) -> ProviderError:
    """Classify an HTTP error status. The usage is zero, unless the model had written something.

    A `forwarded` request was written by an agent, so a mistake in it is the agent's.
    """
    codes, text = _codes_and_text(body)
    retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
    return ProviderError(
        f"HTTP {status}: {text}",
        _kind(status, codes, text, forwarded, retry),
        usage=None if _BAD_OUTPUT.shows_in(codes, text) else NO_TOKENS,
        retry_after=_retry_after(headers),
        status=status,
        of_set_up=_is_of_set_up(status, codes, text),
    )


def error_in_answer(body: Any, usage: Usage | None, *, forwarded: bool) -> ProviderError:
    """Classify an error that came after a status of 200."""
    codes, text = _codes_and_text(body)
    error = _unwrapped(body)
    stated = error.get("code") if isinstance(error, dict) else None  # OpenRouter, vLLM and llama.cpp.
    status = max((_STATUS_OF[code] for code in codes & _STATUS_OF.keys()), default=500)
    status = stated if isinstance(stated, int) and 400 <= stated < 600 else status
    return ProviderError(
        f"the provider gave up on its answer: {text}",
        _kind(status, codes, text, forwarded),
        usage=None if usage == NO_TOKENS and _BAD_OUTPUT.shows_in(codes, text) else usage,
        status=status if status in OVERLOADED else None,
        of_set_up=_is_of_set_up(status, codes, text),
    )


def _kind(status: int, codes: set[str], text: str, forwarded: bool, retry: bool | None = None) -> ErrorKind:
    if status == 403 or _is_of_set_up(status, codes, text) or _BLOCKED.shows_in(codes, text):
        return "fatal"
    if _BAD_OUTPUT.shows_in(codes, text):
        return "malformed"
    if status == 413 or (status != 429 and _TOO_LONG.shows_in(codes, text)):
        return "context_full"
    if forwarded and status in (400, 415, 422, 431):
        # As after an outage, the agent may try another way, and is not blamed if it ends here.
        return "transient" if _LACKING.shows_in(codes, text) else "malformed"
    if forwarded and status == 404:
        return "malformed"
    if retry is None:
        retry = status in (408, 409, 429) or status >= 500
    return "transient" if retry else "fatal"


def _is_of_set_up(status: int, codes: set[str], text: str) -> bool:
    """The run chooses the model and the address, so a 404 is about those unless it names an id."""
    if status == 404:
        return not _NO_SUCH_OBJECT.match(text)
    return status in (401, 402) or _SET_UP.shows_in(codes, text)


def is_json_answer(headers: Mapping[str, str]) -> bool:
    """Whether the answer is one JSON body and not a stream. Some servers and proxies never stream."""
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type == "text/html":
        raise WebPageError
    return media_type == "application/json"


def _unwrapped(body: Any) -> Any:
    if isinstance(body, list) and body:  # Gemini's compatible endpoint.
        body = body[0]
    return body.get("error") or body if isinstance(body, dict) else body


def _codes_and_text(body: Any) -> tuple[set[str], str]:
    """An error's codes, and its message followed by those codes."""
    error = _unwrapped(body)
    if not isinstance(error, dict):
        return set(), str(error or "no reason given")[:_LONGEST_READ]
    details, metadata = error.get("details"), error.get("metadata")
    found = (error.get("type"), error.get("code"), isinstance(details, dict) and details.get("error_code"))
    codes = {code for code in found if isinstance(code, str)} - {"", "error"}
    text = str(error.get("message") or error.get("detail") or error)
    if isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter quotes the server behind it.
        text += f": {metadata['raw']}"
    text = text[:_LONGEST_READ]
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

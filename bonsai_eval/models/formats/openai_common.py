"""What OpenAI's two formats, Responses and Chat Completions, have in common."""

import hashlib
import os
from typing import TYPE_CHECKING

from bonsai_eval.core.messages import Usage
from bonsai_eval.core.provider import Request
from bonsai_eval.core.text import Json
from bonsai_eval.models.choice import Effort
from bonsai_eval.models.formats.base import Send, WireFormat, sender_for
from bonsai_eval.models.formats.reader import tokens, tokens_in
from bonsai_eval.models.formats.writer import encode

if TYPE_CHECKING:
    import httpx2

# After OpenAI's names come DeepSeek's, Mistral's and LiteLLM's. Moonshot has OpenAI's, outside the details.
_CACHE_READS = ("cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens")
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_input_tokens")
# For a model that always reasons: the efforts that are too little, and how its server says so.
TOO_LITTLE_EFFORT = ("none", "minimal")
UNSUPPORTED_EFFORT = (
    r"'(none|minimal)' is not supported|does not support '(none|minimal)'|reasoning is mandatory"
    r"|reasoning.effort.{0,20} must be"
)


class OpenAIFormat(WireFormat):
    maker = "openai"
    default_url = "https://api.openai.com/v1"
    key_variables = ("OPENAI_API_KEY",)

    def sdk_sender(self, url: str, model: str, key_variable: str, key: str, http: "httpx2.Client") -> Send:
        import openai

        client = openai.OpenAI(api_key=key or "no-key", base_url=url, max_retries=0, http_client=http)
        # `security` keeps the client from using an admin key that it finds in the environment.
        return sender_for(openai, client, self.path, {"security": {"bearer_auth": True}})

    def auth_headers(self, key_variable: str, key: str) -> dict[str, str]:
        headers = {"authorization": f"Bearer {key}"} if key else {}
        for name, variable in (("organization", "OPENAI_ORG_ID"), ("project", "OPENAI_PROJECT_ID")):
            if value := os.environ.get(variable):
                headers[f"openai-{name}"] = value
        return headers

    def declared_tools(self, body: Json) -> dict[str, Json]:
        """A tool inside a namespace is named `namespace.tool`, and gains the key `namespace`."""
        found: dict[str, Json] = {}
        for entry in self.tool_entries(body):
            if entry.get("type") == "namespace":
                for tool in entry["tools"]:
                    found[qualified(entry["name"], tool["name"])] = tool | {"namespace": entry["name"]}
            else:
                tool = entry.get("function") or entry.get("custom") or entry
                found[tool.get("name") or tool["type"]] = tool
        return found


def qualified(namespace: str | None, name: str) -> str:
    return name if namespace in (None, "", "functions") else f"{namespace}.{name}"


def openai_effort(effort: Effort) -> str:
    return {"on": "medium", "ultra": "max"}.get(effort, effort)


def needs_cache_marks(model: str) -> bool:
    """Anthropic's models cache only what is marked, also behind OpenRouter or LiteLLM."""
    return "claude" in model.lower()


def strict_format(schema: Json) -> Json:
    """A reply's schema as both of OpenAI's formats take it."""
    return {"name": "reply", "schema": schema, "strict": True}


def cache_key(request: Request) -> str:
    """A key that is the same for all turns and repetitions of a task, so they share a prompt cache."""
    return hashlib.sha256(encode([message.text for message in request.messages[:2]])).hexdigest()[:32]


def read_usage(usage: Json, prompt: str, completion: str) -> Usage:
    """`prompt` and `completion` are the format's names for the two counts."""
    details = usage | (usage.get(f"{prompt}_details") or {})
    read, written = (
        next((count for name in names if (count := tokens_in(details, name)) is not None), None)
        for names in (_CACHE_READS, _CACHE_WRITES)
    )
    asked, said = tokens(usage[prompt]), tokens(usage[completion])
    reasoning = tokens_in(usage.get(f"{completion}_details"), "reasoning_tokens")
    # xAI and Gemini count reasoning in the total alone, and some proxies do so with cached input.
    rest = max((tokens_in(usage, "total_tokens") or 0) - asked - said, 0)
    if rest != reasoning and rest == (read or 0) + (written or 0):
        asked += rest
    elif rest:
        said, reasoning = said + rest, reasoning or rest
    elif reasoning and reasoning > said:
        said += reasoning
    return Usage(asked, said, read, written, reasoning)


def render_usage(usage: Usage | None, prompt: str, completion: str) -> Json | None:
    if usage is None:
        return None
    return {
        prompt: usage.prompt_tokens,
        completion: usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        f"{prompt}_details": {"cached_tokens": usage.cache_read_tokens or 0},
        f"{completion}_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
    }

"""Bedrock, Vertex AI and Azure, which serve a maker's wire format at their own addresses.

Each is reached through its SDK's client, which finds credentials, signs the request and rewrites its path.
Their settings are the environment variables that those clients read.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.provider import ProviderError
from bonsai_eval.core.text import Json

if TYPE_CHECKING:
    import httpx2

# Posts a body with an agent's headers to a path of the maker's API. The response may have an error status.
Post = Callable[[str, Json, Mapping[str, str]], "httpx2.Response"]

_AZURE_API_VERSION = "2025-04-01-preview"  # The stable versions lack the Responses API.
# The clouds answer these with a 400, though the account or the model's name is at fault and not the request.
_NO_SUCH_MODEL = re.compile(
    r"HTTP 400: (the provided model identifier is invalid|invocation of model id .{1,300} on-demand"
    r"|.{0,300} is not servable in region|operation not allowed|access to .{1,40} models is not allowed)",
    re.I,
)
_DATED = re.compile(r"-(\d{8})$")


class Cloud(ABC):
    seller: ClassVar[str]  # As genai-prices names it.
    url_variable: ClassVar[str]
    key_variables: ClassVar[tuple[str, ...]] = ()  # The first that is set is used.
    credentials: ClassVar[str | None] = None  # What the SDK looks for without a key. None if it needs one.
    sdk: ClassVar[str] = "anthropic"
    first_version: ClassVar[str] = ""  # Its name for version 2023-06-01 of Anthropic's API.

    @abstractmethod
    def default_url(self) -> str:
        """A missing setting or extra is a BonsaiError. Nothing is contacted, not even for credentials."""

    @abstractmethod
    def _client(self, key_variable: str, key: str, **common: Any) -> Any: ...

    def _credential_errors(self) -> tuple[type[Exception], ...]:
        return ()

    def model_name(self, asked: str, main: str) -> str:
        """Its own name for a model that an agent asks for by the maker's, beside the run's `main` one."""
        return asked

    def open(self, url: str, key_variable: str, key: str, http: "httpx2.Client") -> Post:
        import httpx2

        sdk = import_module(self.sdk)
        client = self._client(key_variable, key, base_url=url, max_retries=0, http_client=http)
        credential_errors = self._credential_errors()

        def post(path: str, body: Json, headers: Mapping[str, str]) -> httpx2.Response:
            # The others of an agent's headers would be signed too, and could name another project or account.
            passed = {name: value for name, value in headers.items() if name == f"{self.sdk}-beta"}
            options = {"headers": passed | {"accept-encoding": "identity"}}  # Set before it is signed.
            if self.sdk == "anthropic":
                body = _with_cache_mark_in_place(body)
                if version := headers.get("anthropic-version"):
                    body["anthropic_version"] = self.first_version if version == "2023-06-01" else version
            try:
                response: httpx2.Response = client.post(
                    path, cast_to=httpx2.Response, body=body, options=options, stream=bool(body.get("stream"))
                )
            except sdk.APIStatusError as error:
                response = error.response
            except credential_errors as error:
                message = f"could not get credentials: {error}; check {self.credentials}"
                raise ProviderError(message, "fatal", of_set_up=True) from None
            except ValueError as error:
                raise ProviderError(f"the request cannot be sent: {error}", "malformed") from None
            return response

        return post


class _Bedrock(Cloud):
    seller = "aws"
    first_version = "bedrock-2023-05-31"
    url_variable = "ANTHROPIC_BEDROCK_BASE_URL"
    key_variables = ("AWS_BEARER_TOKEN_BEDROCK",)
    credentials = "the AWS credentials (AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY)"

    def default_url(self) -> str:
        return f"https://bedrock-runtime.{self._region()}.amazonaws.com"

    def model_name(self, asked: str, main: str) -> str:
        if not asked.startswith("claude-"):
            return asked
        area = re.search(r"([a-z-]+)\.anthropic\.", main)  # Requests stay in the main model's area.
        return f"{f'{area[1]}.' if area else ''}anthropic.{asked}{'-v1:0' if _DATED.search(asked) else ''}"

    def _region(self) -> str:
        boto3 = _from_extra("boto3", "bedrock")
        try:
            region = _setting("AWS_REGION") or boto3.Session().region_name
        except self._credential_errors() as error:
            raise BonsaiError(f"the AWS settings cannot be read: {error}; check AWS_PROFILE") from None
        return _region(region, "bedrock", "AWS_REGION", "us-east-1")

    def _client(self, key_variable: str, key: str, **common: Any) -> Any:
        from anthropic import AnthropicBedrock

        # With any middleware, the client turns Bedrock's binary event stream into server-sent events.
        client = AnthropicBedrock(aws_region=self._region(), middleware=[_pass_on], **common)
        client.api_key = key or None  # It would take a blank variable for a key.
        return client

    def _credential_errors(self) -> tuple[type[Exception], ...]:
        errors = import_module("botocore.exceptions")
        return RuntimeError, errors.BotoCoreError, errors.ClientError


class _Vertex(Cloud):
    seller = "google"
    first_version = "vertex-2023-10-16"
    url_variable = "ANTHROPIC_VERTEX_BASE_URL"
    credentials = (
        "Google's default credentials (`gcloud auth application-default login`, "
        "or GOOGLE_APPLICATION_CREDENTIALS)"
    )

    def default_url(self) -> str:
        _from_extra("google.auth.transport.requests", "vertex")
        region = _region(_setting("CLOUD_ML_REGION"), "vertex", "CLOUD_ML_REGION", "global")
        if not _setting("ANTHROPIC_VERTEX_PROJECT_ID"):
            raise BonsaiError("provider `vertex` needs a project; set ANTHROPIC_VERTEX_PROJECT_ID")
        if region in ("us", "eu"):
            return f"https://aiplatform.{region}.rep.googleapis.com/v1"
        return f"https://{'' if region == 'global' else f'{region}-'}aiplatform.googleapis.com/v1"

    def model_name(self, asked: str, main: str) -> str:
        return _DATED.sub(r"@\1", asked)

    def _client(self, key_variable: str, key: str, **common: Any) -> Any:
        from anthropic import AnthropicVertex

        region, project = _setting("CLOUD_ML_REGION"), _setting("ANTHROPIC_VERTEX_PROJECT_ID")
        return AnthropicVertex(region=region, project_id=project, **common)

    def _credential_errors(self) -> tuple[type[Exception], ...]:
        return RuntimeError, import_module("google.auth.exceptions").GoogleAuthError


class _Azure(Cloud):
    seller = "azure"
    url_variable = "AZURE_OPENAI_ENDPOINT"
    key_variables = ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN")
    sdk = "openai"

    def default_url(self) -> str:
        if not (url := _setting(self.url_variable)):
            raise BonsaiError(
                f"Azure needs an address; set {self.url_variable} to https://RESOURCE.openai.azure.com"
            )
        return url

    def _client(self, key_variable: str, key: str, **common: Any) -> Any:
        from openai import AzureOpenAI

        secret: Json = {"api_key" if key_variable == "AZURE_OPENAI_API_KEY" else "azure_ad_token": key}
        # Azure's portal shows the address with the path of one request.
        endpoint = re.sub(r"(?<!/)/openai(/.*)?$", "", common.pop("base_url"))
        version = _setting("OPENAI_API_VERSION") or _AZURE_API_VERSION
        return AzureOpenAI(azure_endpoint=endpoint, api_version=version, **secret, **common)


CLOUDS: dict[str, Cloud] = {
    "bedrock": _Bedrock(),
    "vertex": _Vertex(),
    "azure": _Azure(),
    "azure-chat": _Azure(),
}


def reclassified(error: ProviderError) -> ProviderError:
    """Correct the kind of an error that a cloud words in its own way."""
    if _NO_SUCH_MODEL.match(str(error)):
        error.kind, error.status = "fatal", 404
    return error


def _with_cache_mark_in_place(body: Json) -> Json:
    """Bedrock and Vertex refuse a request's own `cache_control`, so it moves to the last block."""
    match body:
        case {"cache_control": dict(mark), "messages": [*earlier, {"content": content} as last]}:
            match [{"type": "text", "text": content}] if isinstance(content, str) else content:
                case [*blocks, dict(block)]:
                    last = {**last, "content": [*blocks, {"cache_control": mark} | block]}
                    body = body | {"messages": [*earlier, last]}
    return {name: value for name, value in body.items() if name != "cache_control"}


def _pass_on(request: Any, call_next: Any) -> Any:
    return call_next(request)


def _setting(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _region(region: str | None, provider: str, variable: str, example: str) -> str:
    """A region becomes part of a host's name."""
    if not region or not re.fullmatch("[a-z0-9-]+", region):
        raise BonsaiError(f"provider `{provider}` needs a region; set {variable} to one such as {example}")
    return region


def _from_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise BonsaiError(
            f"provider `{extra}` needs more packages; install this package again with its `{extra}` extra"
        ) from None

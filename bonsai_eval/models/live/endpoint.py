"""Where a provider is, the way there and the key to it, from the SDKs' usual variables."""

import base64
import os
import re
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote, urlsplit

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.secrets import REDACTED, SHORTEST_SECRET
from bonsai_eval.models.live.model import ProviderName, maker_of

_OWN_ADDRESSES = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}


@dataclass(frozen=True, slots=True)
class Address:
    maker: str  # Of the wire format.
    url: str = field(repr=False)

    @property
    def variable(self) -> str:
        return f"{self.maker.upper()}_BASE_URL"

    @property
    def host(self) -> str:
        """Fit to show: without the password that a URL may hold."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def is_own(self) -> bool:
        return urlsplit(self.url).hostname == urlsplit(_OWN_ADDRESSES[self.maker]).hostname


@dataclass(frozen=True, slots=True)
class Key:
    variable: str
    value: str = field(repr=False)

    def redact(self, text: str) -> str:
        return text.replace(self.value, REDACTED) if len(self.value) >= SHORTEST_SECRET else text

    def redact_error(self, text: str) -> str:
        """No work depends on the words of an error, so there even a short key goes."""
        if not self.value:
            return text
        return re.sub(rf"(?<!\w){re.escape(self.value)}(?!\w)", REDACTED, self.redact(text))


def read_address(provider: ProviderName) -> Address:
    maker = maker_of(provider)
    url = os.environ.get(f"{maker.upper()}_BASE_URL", "").strip()
    address = Address(maker, url or _OWN_ADDRESSES[maker])
    if not _is_web_address(address.url):
        raise BonsaiError(
            f"{address.variable} is not an http or https address; write it like {_OWN_ADDRESSES[maker]}"
        )
    return address


def read_key(provider: ProviderName, address: Address) -> Key:
    variables = (
        ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"] if provider == "anthropic" else ["OPENAI_API_KEY"]
    )
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            if not re.fullmatch("[!-~]+", value):
                raise BonsaiError(
                    f"{variable} holds a space or a character that no key has; copy the key again"
                )
            return Key(variable, value)
    if provider == "openai-chat" and not address.is_own:
        return Key(variables[0], "")
    raise BonsaiError(f"provider `{provider}` needs a key; set {variables[0]}")


def read_proxy(address: Address) -> SplitResult | None:
    from urllib.request import getproxies, proxy_bypass

    proxies, scheme = getproxies(), urlsplit(address.url).scheme
    kind = scheme if scheme in proxies else "all"
    if kind not in proxies or proxy_bypass(address.host):
        return None
    url = proxies[kind] if "://" in proxies[kind] else f"http://{proxies[kind]}"
    if not (url.startswith("http://") and _is_web_address(url)):
        raise BonsaiError(
            f"{kind}_proxy is not a plain HTTP proxy, the one kind supported; "
            f"write it like http://host:3128, or add {urlsplit(address.url).hostname} to no_proxy"
        )
    return urlsplit(url)


def login(header: str, url: SplitResult) -> dict[str, str]:
    if not url.username:
        return {}
    pair = unquote(f"{url.username}:{url.password or ''}")
    return {header: f"Basic {base64.b64encode(pair.encode()).decode()}"}


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_place = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_place and parts.scheme in ("http", "https") and url.isprintable() and " " not in url

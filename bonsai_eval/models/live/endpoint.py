"""A provider's address, key, headers and proxy, read from the environment variables that the SDKs use."""

import os
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.secrets import REDACTED, SHORTEST_SECRET
from bonsai_eval.models.choice import FORMAT_OF, ProviderName

if TYPE_CHECKING:
    from bonsai_eval.models.formats.base import WireFormat
    from bonsai_eval.models.live.clouds import Cloud

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+)[ \t]*:[ \t]*([ -~]*)", re.ASCII)
_SECRET_HEADER = re.compile("auth|key|token|secret|password|cookie|signature")


@dataclass(frozen=True, slots=True)
class Address:
    maker: str  # Of the wire format, or the cloud that serves it. Its prices apply.
    url: str = field(repr=False)
    default_url: str = field(repr=False)
    variable: str

    @property
    def host(self) -> str:
        """The host and port without any login, so it is safe to show."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def is_own(self) -> bool:
        """Whether the format's maker serves it, and not a proxy or a compatible server."""
        return urlsplit(self.url).hostname == urlsplit(self.default_url).hostname


@dataclass(frozen=True, slots=True)
class Key:
    variable: str
    value: str = field(repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)  # The user's own, for every request.
    sent: list[str] = field(default_factory=list, repr=False)  # Tokens that a cloud's SDK found for itself.

    def redact(self, text: str) -> str:
        """Remove the key, and the credentials among the headers, less a scheme such as `Bearer`."""
        others = (value.split(" ")[-1] for name, value in self.headers.items() if _SECRET_HEADER.search(name))
        for secret in (self.value, *self.sent, *others):
            if len(secret) >= SHORTEST_SECRET:
                text = text.replace(secret, REDACTED)
        return text

    def redact_error(self, text: str) -> str:
        """Redact even a short key. That could damage a reply, but does an error message no harm."""
        if not self.value:
            return self.redact(text)
        return re.sub(rf"(?<!\w){re.escape(self.value)}(?!\w)", REDACTED, self.redact(text))


def read_address(provider: ProviderName) -> Address:
    api = _format_of(provider)
    if cloud := cloud_of(provider):
        maker, default, variable = cloud.seller, cloud.default_url(), cloud.url_variable
    else:
        maker, default, variable = api.maker, api.default_url, api.url_variable
    address = Address(maker, os.environ.get(variable, "").strip() or default, default, variable)
    if not _is_address(address.url, ("http", "https")):
        example = "https://HOST" if cloud else default
        raise BonsaiError(f"{variable} is not an http or https address; write it like {example}")
    return address


def read_key(provider: ProviderName, address: Address) -> Key:
    api, cloud = _format_of(provider), cloud_of(provider)
    variables = (cloud or api).key_variables
    headers = _read_headers(f"{api.maker.upper()}_CUSTOM_HEADERS")
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            if not re.fullmatch("[!-~]+", value):
                raise BonsaiError(
                    f"{variable} holds a space or a character that no key has; copy the key again"
                )
            return Key(variable, value, headers)
    if cloud and cloud.credentials:
        return Key(cloud.credentials, "", headers)
    if api.key_optional and not address.is_own:
        return Key(variables[0], "", headers)
    raise BonsaiError(f"provider `{provider}` needs a key; set {variables[0]}")


def _read_headers(variable: str) -> dict[str, str]:
    headers = {}
    for number, line in enumerate(os.environ.get(variable, "").split("\n"), 1):
        if header := _HEADER.fullmatch(line.strip()):
            headers[header[1].lower()] = header[2]
        elif line.strip():
            raise BonsaiError(
                f"line {number} of {variable} is not a header; write one `Name: value` to a line, in ASCII"
            )
    return headers


@dataclass(frozen=True, slots=True)
class Proxy:
    variable: str
    url: str = field(repr=False)  # It may hold a login, so messages name the variable instead.


def read_proxy(address: Address) -> Proxy | None:
    """The proxy for this one address. httpx would set up every proxy, and fail on one that is not used."""
    from urllib.request import getproxies, proxy_bypass

    proxies, scheme = getproxies(), urlsplit(address.url).scheme
    kind = scheme if scheme in proxies else "all"
    if kind not in proxies or proxy_bypass(address.host):
        return None
    url = proxies[kind] if "://" in proxies[kind] else f"http://{proxies[kind]}"
    if not _is_address(url, _PROXY_SCHEMES):
        raise BonsaiError(
            f"{kind}_proxy is not the address of an http, https, socks5 or socks5h proxy; "
            f"write it like http://host:3128, or add {urlsplit(address.url).hostname} to no_proxy"
        )
    return Proxy(f"{kind}_proxy", url)


def _format_of(provider: ProviderName) -> "WireFormat":
    from bonsai_eval.models.formats import FORMATS  # A mock run imports this module, but no format.

    return FORMATS[FORMAT_OF[provider]]


def cloud_of(provider: ProviderName) -> "Cloud | None":
    from bonsai_eval.models.live.clouds import CLOUDS

    return CLOUDS.get(provider)


def _is_address(url: str, schemes: tuple[str, ...]) -> bool:
    try:
        parts = urlsplit(url)
        has_place = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_place and parts.scheme in schemes and url.isprintable() and " " not in url

"""The host's package-index and proxy settings, as `setup` gets them.

Only the settings named here are passed, and an address loses its login. A login stays only if it is the value
of one of the `secrets`, or names one as `${NAME}`.
"""

import base64
import configparser
import io
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import tomlkit

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.hosts import LOCALHOST, address_of
from bonsai_eval.core.secrets import Secrets, looks_random
from bonsai_eval.sandbox.environment import CERTIFICATES, cargo_home, go_setting
from bonsai_eval.sandbox.layout import Mount

# Each tool's settings, as patterns for their dotted keys in lower case, with `-` for `_`.
_PIP = (
    r"(extra-)?index-url|no-index|find-links|trusted-host|proxy|cert|(default-)?timeout|retries"
    "|disable-pip-version-check"
)
_UV = (
    r"(default-)?index|(extra-)?index-url|index-strategy|no-index|find-links|(allow-)?insecure-host"
    r"|native-tls|system-certs|(https?|no)-proxy|http-timeout|python-install-mirror"
)
_NPM = r"(@[^:]+:)?registry|(https?-|no-?)?proxy|ca(file|\[\])?|strict-ssl"
_YARN = (
    r"(npm-?)?registry(-?server)?|https?-?proxy|(https-?)?ca-?file-?path|enable-?strict-?ssl"
    r"|unsafe-?http-?whitelist"
)
_GO = ("GOPROXY", "GONOPROXY", "GOPRIVATE", "GOSUMDB", "GONOSUMDB", "GOINSECURE")
_VARIABLES = (
    rf"(https?|all|no)-proxy|pip-({_PIP})|uv-({_UV})|p?npm-config-({_NPM})|yarn-({_YARN})"
    r"|corepack-npm-registry|cargo-(registries-.+-(index|protocol)|registry-default|http-(proxy|cainfo))"
)
_UV_FILE = rf"(pip\.)?({_UV})|index\.(name|url|default|explicit|format)"
_CARGO_FILE = (
    r"registries\..+\.(index|protocol)|registry\.default|net\.(retry|git-fetch-with-cli)"
    r"|source\..+\.(registry|replace-with|local-registry|directory)|http\.(proxy|cainfo|timeout|multiplexing)"
)
_YARN_FILE = rf"(npmscopes\..+\.)?({_YARN})"
_LOGIN = r"(.*[:.])?(-auth(token)?|-password|token|npmauth(token|ident))"
_BESIDE_A_LOGIN = r"(.*[:.])?(username|always-auth|npmalwaysauth)"

_USER_AND_PASSWORD = r"[^\s/]*|[^\s/:@,|[]*:(?!\d+[/,|])[^\s,|]*"  # People leave a `/` in it unescaped.
_URL = re.compile(rf"""(?P<scheme>[\w+.-]+://)(?:(?P<login>{_USER_AND_PASSWORD})@)?(?P<rest>[^\s,|"']*)""")
_PATH = re.compile(r"""(?:(?<![^\s,|="'])|(?<=file://))(?:/|~/)[^\s,|"']+""")
_REFERENCE = re.compile(r"\$\{(\w+)\}")
_NEIGHBOUR = re.compile(r"""href=["']\.\./\.\./([^/"']+)/""")
_PAGES_READ = 100
MASK = "********"
_FILES_INSIDE = "/bonsai/indexes"


class IndexSettings:
    """Reads the settings when it is made. Raises BonsaiError if a tool's file cannot be read."""

    def __init__(self, secrets: Mapping[str, str], sandbox: str) -> None:
        self._given, self._secrets, self._confined = secrets, Secrets(secrets, secrets), sandbox != "none"
        self.mounts: list[Mount] = []  # The certificates and folders of packages that the settings name.
        self.on_loopback = False  # Whether an index or proxy is on this machine.
        self.lost_a_login = False
        variables = {name: go_setting(name) for name in _GO} | {
            name: value
            for name, value in os.environ.items()
            if _is_among(_VARIABLES, name)
            or (sandbox == "container" and name in CERTIFICATES)  # Others have those.
        }
        self.variables = {name: self._passed(name, value) for name, value in variables.items() if value}
        self.variables["PIP_NO_INPUT"] = "1"  # Or pip would ask for a login, and crash.
        self.files = {place: text for place, text in self._files().items() if text.strip()}  # In HOME.

    def write_home(self, home: Path) -> None:
        for place, text in self.files.items():
            (home / place).parent.mkdir(parents=True, exist_ok=True)
            (home / place).unlink(missing_ok=True)  # A warm cache may have put one there.
            (home / place).write_text(text, encoding="utf-8")

    def _files(self) -> dict[str, str]:
        env = os.environ.get
        config = env("XDG_CONFIG_HOME") or "~/.config"
        pip = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf", f"{config}/pip/pip.conf"]
        pip += [
            "~/Library/Application Support/pip/pip.conf",
            f"{sys.prefix}/pip.conf",
            env("PIP_CONFIG_FILE", ""),
        ]
        uv = [env("UV_CONFIG_FILE"), f"{config}/uv/uv.toml", "/etc/uv/uv.toml"]
        npm = [env("NPM_CONFIG_GLOBALCONFIG") or _global_npmrc(), f"{config}/pnpm/rc"]
        npm += [env("npm_config_userconfig") or env("NPM_CONFIG_USERCONFIG") or "~/.npmrc"]
        cargo = [cargo_home() / "config", cargo_home() / "config.toml"]
        return {
            ".config/pip/pip.conf": "" if env("PIP_CONFIG_FILE") == os.devnull else self._pip(pip),
            ".config/uv/uv.toml": tomlkit.dumps(self._first(uv, tomllib.loads, _UV_FILE)),
            ".npmrc": self._lines(npm, "="),
            ".yarnrc": self._lines(["~/.yarnrc"], " "),
            ".yarnrc.yml": self._yarn(),
            ".cargo/config.toml": tomlkit.dumps(self._first(cargo, tomllib.loads, _CARGO_FILE)),
        }

    def _pip(self, files: Iterable[str | None]) -> str:
        found, passed = configparser.RawConfigParser(strict=False), configparser.RawConfigParser()
        found.optionxform = lambda key: key.lower().replace("_", "-").removeprefix("--")  # type: ignore[method-assign,assignment]
        _read(files, found.read_string)
        sections = {name: dict(found[name]) for name in found.sections()}
        passed.read_dict(self._kept(sections, rf"\w+\.({_PIP})"))
        passed.write(text := io.StringIO())
        return text.getvalue()

    def _lines(self, files: Iterable[str | None], separator: str) -> str:
        """The settings in files with one to a line, as npm and the first Yarn have."""
        lines = [line.strip() for text in _read(files, str) for line in text.splitlines()]
        pairs = [line.partition(separator)[::2] for line in lines if not line.startswith(("#", ";"))]
        return "".join(
            f"{key}{separator}{kept}\n"
            for key, value in pairs
            if (kept := self._kept(value.strip(), _NPM, key.strip('" '))) is not None
        )

    def _yarn(self) -> str:
        if not os.path.isfile(file := os.path.expanduser("~/.yarnrc.yml")):
            return ""
        import yaml

        return str(yaml.safe_dump(self._first([file], yaml.safe_load, _YARN_FILE, yaml.YAMLError)))

    def _first(
        self,
        files: Iterable[str | Path | None],
        parse: Callable[[str], Any],
        keys: str,
        *errors: type[Exception],
    ) -> Any:
        return next((self._kept(settings, keys) for settings in _read(files, parse, *errors)), None) or {}

    def _kept(self, value: Any, keys: str, key: str = "") -> Any:
        """The part of a setting, or of a table of them, that is passed. None if there is none."""
        if isinstance(value, dict):
            kept = {name: self._kept(each, keys, f"{key}.{name}".lstrip(".")) for name, each in value.items()}
            return {name: each for name, each in kept.items() if each not in (None, {}, [])}
        if isinstance(value, list):
            return [passed for each in value if (passed := self._kept(each, keys, key)) is not None]
        if _is_among(keys, key):
            return self._passed(key, value) if isinstance(value, str) else value
        if _is_among(_LOGIN, key):
            return value if self._keeps_login(self._is_given(str(value).strip("\"'"))) else None
        return value if self._given and _is_among(_BESIDE_A_LOGIN, key) else None

    def _keeps_login(self, is_given: bool) -> bool:
        self.lost_a_login |= not is_given
        return is_given

    def _passed(self, key: str, value: str) -> str:
        """A setting's value with variables filled in, logins taken out, and paths as `setup` sees them."""
        value = _REFERENCE.sub(lambda found: self._filled(found[0], found[1]), value)
        if "@" in value and "://" not in value and key.lower().endswith("proxy"):  # A login with no scheme.
            value = re.sub(r"""^(["']?)""", r"\1http://", value)
        value = _URL.sub(self._address, value)
        if not self._confined:
            return value
        whole = re.fullmatch(r"""["']?(~?/.*?)["']?""", value)  # One path, which may hold spaces.
        if whole and (inside := self._mounted(whole[1])):
            return value.replace(whole[1], inside)
        return _PATH.sub(lambda path: self._mounted(unquote(path[0])) or path[0], value)

    def _filled(self, reference: str, name: str) -> str:
        """A variable's value, unless it may be a secret. The tool fills in those that `setup` is given."""
        if name in self._given:
            return reference
        value = os.environ.get(name, "")
        return value if _URL.fullmatch(value) or not Secrets({name: value}) else ""

    def _address(self, url: re.Match[str]) -> str:
        login, rest = url["login"], url["rest"]
        user, _, password = (login or "").partition(":")
        is_given = self._is_given(password) or (password in ("", "x-oauth-basic") and self._is_given(user))
        login = f"{login}@" if login and self._keeps_login(is_given) else ""
        if not url["scheme"].endswith("file://"):  # Some indexes take a token in the path or the query.
            rest = re.sub(r"(?<=/)[^/?]+|(?<==)[^&]+", self._without_token, rest)
        with suppress(ValueError):
            host = urlsplit(f"//{rest}").hostname or ""
            self.on_loopback |= host == LOCALHOST or bool((at := address_of(host)) and at.is_loopback)
        return url["scheme"] + login + rest

    def _without_token(self, part: re.Match[str]) -> str:
        is_token = looks_random(part[0]) or part.string[part.start() - 1] == "="
        return MASK if is_token and not self._keeps_login(self._is_given(part[0])) else part[0]

    def _is_given(self, text: str) -> bool:
        if reference := _REFERENCE.fullmatch(text):
            return reference[1] in self._given
        forms = [text, unquote(text)]
        with suppress(ValueError):  # npm keeps PASSWORD or USER:PASSWORD in Base64.
            forms.append(base64.b64decode(text, validate=True).decode())
        forms += [form.partition(":")[2] for form in forms]
        return any(form in self._secrets.spellings for form in forms)

    def _mounted(self, text: str) -> str | None:
        """Where `setup` sees a file or folder of the host's, if there is one at this path."""
        path = Path(os.path.realpath(os.path.expanduser(text)))
        if not os.path.exists(path):
            return None
        mount = next((mount for mount in self.mounts if mount.host == path), None)
        if mount is None:
            folder = f"{_FILES_INSIDE}/{len(self.mounts)}"
            self.mounts.append(mount := Mount(path, f"{folder}/{quote(path.name).replace('%', '_')}"))
            self.mounts += [Mount(each, f"{folder}/{each.name}") for each in _linked_neighbours(path)]
        return str(mount.inside)


def _linked_neighbours(index: Path) -> list[Path]:
    """The folders beside an index on disk that its pages link to. A mirror keeps its packages there."""
    pages = islice(index.glob("*/index.html"), _PAGES_READ)
    names = {unquote(name) for page in pages for name in _NEIGHBOUR.findall(page.read_text(errors="replace"))}
    names.discard(index.name)
    return [each for each in sorted(index.parent.iterdir()) if each.name in names] if names else []


def _is_among(keys: str, key: str) -> bool:
    return re.fullmatch(keys, key.lower().replace("_", "-")) is not None


def _global_npmrc() -> str | None:
    node = shutil.which("node")
    return node and str(Path(node).resolve().parents[1] / "etc/npmrc")


def _read(
    files: Iterable[str | Path | None], parse: Callable[[str], Any], *errors: type[Exception]
) -> list[Any]:
    parsed, errors = [], (OSError, ValueError, configparser.Error, *errors)
    for file in map(os.path.expanduser, filter(None, files)):
        try:
            if os.path.isfile(file):
                parsed.append(parse(Path(file).read_text(encoding="utf-8-sig")))
        except errors as error:
            # The parser's own message may quote a line that holds a password.
            cause = getattr(error, "strerror", None) or "it is malformed"
            raise BonsaiError(f"`setup` cannot be given the settings in {file}: {cause}; mend it") from None
    return parsed

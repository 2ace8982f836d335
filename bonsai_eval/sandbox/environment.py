"""The variables that commands get. Of the runner's environment, only these and `secrets` reach them."""

import os
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bonsai_eval.core.policy import Network
from bonsai_eval.sandbox.layout import Folders

_SETTINGS = (
    *("LANG", "LC_ALL", "LC_CTYPE", "TZ", "LD_LIBRARY_PATH", "DEVELOPER_DIR", "SDKROOT"),
    *("PYENV_VERSION", "RBENV_VERSION", "RUSTUP_TOOLCHAIN"),
)
TOOLCHAIN_HOMES = ("JAVA_HOME", "GOROOT", "DOTNET_ROOT", "PYENV_ROOT", "RBENV_ROOT", "RUSTUP_HOME")
# These look for their files under HOME, which commands do not share.
_DEFAULT_HOMES = {"rustup": "RUSTUP_HOME", "pyenv": "PYENV_ROOT", "rbenv": "RBENV_ROOT"}
CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT"),
)
NO_TERMINAL = {"TERM": "dumb", "PAGER": "cat", "GIT_TERMINAL_PROMPT": "0"}
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")


def fixed_variables(inside: Folders) -> dict[str, str]:
    return {
        "HOME": str(inside.home),
        "TMPDIR": str(inside.tmp),
        "USER": "agent",
        **NO_TERMINAL,
        "GIT_CEILING_DIRECTORIES": f"{inside.worktree.parent}:{inside.home.parent}",
        "GIT_AUTHOR_NAME": "agent",
        "GIT_AUTHOR_EMAIL": "agent@localhost",
        "GIT_COMMITTER_NAME": "agent",
        "GIT_COMMITTER_EMAIL": "agent@localhost",
    }


@dataclass(frozen=True, slots=True)
class Inherited:
    """The allowed part of the runner's environment, read once per run."""

    path: tuple[str, ...]
    always: dict[str, str]
    online: dict[str, str]

    @classmethod
    def from_runner(cls) -> "Inherited":
        # A relative entry would find the agent's files in place of a grader's programs.
        path = tuple(dict.fromkeys(entry for entry in os.get_exec_path() if os.path.isabs(entry)))
        always = {"LANG": "C.UTF-8"}
        for program, variable in _DEFAULT_HOMES.items():
            home = Path(os.path.expanduser(f"~/.{program}"))
            if os.path.isdir(home) and shutil.which(program, path=":".join(path)):
                always[variable] = str(home)
        always |= _present(*_SETTINGS, *TOOLCHAIN_HOMES)
        proxies = {name: value for name, value in _present(*_PROXIES).items() if "@" not in value}
        return cls(path, always, _present(*CERTIFICATES) | proxies)

    def variables(self, inside: Folders, network: Network) -> dict[str, str]:
        online = self.online if network == "allow" else {}
        return {"PATH": ":".join(self.path), **self.always, **online, **fixed_variables(inside)}

    def which(self, name: str) -> str | None:
        return shutil.which(name, path=":".join(self.path))


def go_module_cache() -> Path:
    first = go_setting("GOPATH").partition(os.pathsep)[0] or "~/go"
    return _folder(go_setting("GOMODCACHE") or f"{first}/pkg/mod")


def cargo_home() -> Path:
    return _folder(os.environ.get("CARGO_HOME") or "~/.cargo")


def npm_cache() -> Path:
    return _folder(os.environ.get("npm_config_cache") or os.environ.get("NPM_CONFIG_CACHE") or "~/.npm")  # noqa: SIM112


def host_caches() -> list[Path]:
    """The host's package caches, which sandboxes must hide even inside a visible folder such as /usr.

    They may hold private code, or a later release of the project under test.
    """
    moved = (go_setting("GOCACHE"), *_present("PIP_CACHE_DIR", "UV_CACHE_DIR").values())
    cargo = (cargo_home() / name for name in ("registry", "git", "credentials", "credentials.toml"))
    return [go_module_cache(), npm_cache(), *cargo, *map(_folder, filter(None, moved))]


def go_setting(name: str) -> str:
    """A Go setting, from the environment or as `go env -w` saved it."""
    config = "~/Library/Application Support" if sys.platform == "darwin" else "~/.config"
    saved = os.environ.get("GOENV") or f"{os.environ.get('XDG_CONFIG_HOME') or config}/go/env"
    settings = {}
    with suppress(OSError):
        lines = os.fsdecode(_folder(saved).read_bytes()).splitlines()
        settings = dict(line.partition("=")[::2] for line in lines)
    return os.environ.get(name) or settings.get(name, "")


def _folder(path: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _present(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if os.environ.get(name)}

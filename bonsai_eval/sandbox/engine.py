"""Podman or Docker, through the command line that they share: what it is, and what it says of images."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bonsai_eval.core.errors import Fault
from bonsai_eval.sandbox.session import START_SECS

PROXIES = [
    spell(f"{kind}_proxy")
    for kind in ("http", "https", "ftp", "all", "no")
    for spell in (str.upper, str.lower)
]
_ANSWER_SECS = 30


@dataclass(frozen=True, slots=True)
class Image:
    name: str
    id: str
    env: dict[str, str]
    workdir: str
    entrypoint: tuple[str, ...]
    health_check: tuple[str, ...]  # The command, if it has one.


@dataclass(frozen=True, slots=True)
class Engine:
    program: str
    name: str
    rootless: bool

    @classmethod
    def at(cls, program: str) -> "Engine":
        """Raises Fault if the engine does not answer, as when its daemon is down."""
        ask = cls(program, "", False).ask
        if "podman" in ask("--version").lower():  # `docker` is often Podman by another name.
            return cls(program, "podman", ask("info", "--format={{.Host.Security.Rootless}}") == "true")
        # Without a daemon, `info` gives no cause, and some versions of it succeed.
        ask("version", "--format={{.Server.Version}}", timeout=_ANSWER_SECS)
        return cls(program, "docker", "rootless" in ask("info", "--format={{.SecurityOptions}}"))

    @property
    def root_is_foreign(self) -> bool:
        """Whether what a container's root writes in a mount belongs to another user than this one."""
        return sys.platform == "linux" and not self.rootless and os.getuid() != 0

    def ask(self, *arguments: str, timeout: float = START_SECS) -> str:
        try:
            done = subprocess.run(
                [self.program, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=timeout,
                start_new_session=True,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Fault(f"`{Path(self.program).name} {arguments[0]}` did not answer") from error
        if done.returncode != 0:
            raise Fault(done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}")
        return done.stdout.strip()

    def image(self, name: str) -> Image:
        try:
            found = json.loads(self.ask("image", "inspect", "--", name))[0]
        except (Fault, ValueError) as fault:
            raise Fault(f"pull or build the image `{name}` first ({fault})") from fault
        config = found.get("Config") or {}
        check = config.get("Healthcheck") or found.get("Healthcheck") or {}
        form, *words = check.get("Test") or ["NONE"]
        return Image(
            name,
            found["Id"],
            dict(each.partition("=")[::2] for each in config.get("Env") or ()),
            config.get("WorkingDir") or "/",
            tuple(filter(None, config.get("Entrypoint") or ())),
            ("/bin/sh", "-c", *words) if form == "CMD-SHELL" else tuple(words),
        )

    def image_id(self, name: str) -> str | None:
        with suppress(Fault):
            return self.image(name).id
        return None

    def has_proxy_login(self) -> bool:
        """Whether there is a login among the proxies that the engine gives to containers and builds."""
        if self.name == "podman":
            return any("@" in os.environ.get(name, "") for name in PROXIES)
        folder = os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")
        with suppress(OSError):
            return bool(
                re.search(rb'(?i)proxy"\s*:\s*"[^"]*(@|\\u0040)', Path(folder, "config.json").read_bytes())
            )
        return False


def engines(failed: Callable[[str], object]) -> Iterator[Engine]:
    """The engines that answer, Podman first. `failed` is told why each other installed one does not."""
    for program in filter(None, map(shutil.which, ("podman", "docker"))):
        try:
            yield Engine.at(program)
        except Fault as fault:
            failed(f"{Path(program).name}: {fault}")

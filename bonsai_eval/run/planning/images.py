"""The images of suites and Harbor tasks, which are pulled or built when they are missing."""

import fcntl
import hashlib
import logging
import os
import re
import shlex
import signal
import subprocess
import tempfile
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from bonsai_eval.core.cancel import SHUTDOWN, CancelToken
from bonsai_eval.core.errors import BonsaiError, Fault
from bonsai_eval.core.secrets import redact
from bonsai_eval.core.text import clip, printable
from bonsai_eval.report.plain import one_line
from bonsai_eval.sandbox.engine import PROXIES, Engine, Image, engines
from bonsai_eval.suite.harbor.task import TaskEnvironment
from bonsai_eval.workspace.digests import content_digest

_REPOSITORY = "localhost/bonsai-harbor"
# Stops the engine's client once the pipe on stdin closes, however the runner ended. A stopped Podman would
# leave its RUN step running, so that goes first: it is the descendant with a process group of its own.
_WATCHED = """
end_step() {
  for child in $(cat /proc/$1/task/*/children); do
    read -r _ _ _ _ group _ </proc/$child/stat
    if [ "$group" = $$ ]; then end_step $child; else kill -9 $child; grace=3; fi
  done
}
exec 3<&0
(trap '' TERM; cat; grace=0; end_step $$; sleep $grace; kill 0; sleep 5; kill -9 0) <&3 >/dev/null 2>&1 &
exec "$@" </dev/null 3<&-
"""
_PROGRESS = re.compile(
    r"(\[\d+/\d+\] )?step \d+/\d+|#\d+ \[.*\d+/\d+\]|copying blob|\w+: pull complete", re.I
)
_TAIL_LINES = 20
_PULL_SECS = 3600
_RETRY_SECS = 0.2
_log = logging.getLogger(__name__)


def task_engines() -> list[Engine]:
    """The engines that answer. Raises Fault if there is none."""
    causes: list[str] = []
    if not (usable := list(engines(causes.append))):
        raise Fault("; ".join(causes) or "that needs Podman or Docker, and neither is installed")
    return usable


def obtain(
    whose: str, environment: TaskEnvironment, usable: Sequence[Engine], cancel: CancelToken
) -> tuple[Engine, Image]:
    """The task's image, and the engine that has it. One process makes it while the others wait."""
    fcntl.flock(_use_lock(), fcntl.LOCK_SH)
    content = environment.image or _context_digest(environment)

    def present() -> tuple[Engine, Image] | None:
        for engine in usable:
            with suppress(Fault):
                return engine, engine.image(environment.image or _tag(engine, environment, content))
        return None

    with _lock_file(hashlib.sha256(content.encode()).hexdigest()) as lock:
        if not _try_lock(lock):
            _tell(whose, "waiting for its image, which is being made")
            while not _try_lock(lock):
                cancel.wait(_RETRY_SECS)
                cancel.check()
        if found := present():
            return found
        if environment.image:
            _pull(whose, usable[0], environment.image, environment.build_secs, cancel)
            return usable[0], usable[0].image(environment.image)
        engine = max(usable, key=lambda engine: len(_base_ids(engine, environment)))
        built = _build(whose, engine, environment, cancel)
        if _context_digest(environment) != content:
            raise Fault("environment/ changed during the build; run it again")
        tag = _tag(engine, environment, content)  # The build may have pulled its base.
        engine.ask("tag", built, tag)
        return engine, engine.image(tag)


def pull_if_missing(name: str) -> None:
    """Pull a suite's image, unless its name says that it is built here."""
    if name.startswith("localhost/") or not (usable := list(engines(lambda cause: None))):
        return
    if not any(engine.image_id(name) for engine in usable):
        try:
            _pull(f"image `{name}`", usable[0], name, _PULL_SECS, SHUTDOWN.get(CancelToken()))
        except Fault as fault:
            raise BonsaiError(printable(f"the suite's image `{name}` is missing, and {fault}")) from fault


def remove_images() -> int:
    """Remove the images that were built for tasks, and return their number."""
    with _lock_file("use") as lock:
        if not _try_lock(lock):
            raise BonsaiError("a run is using the images; try again when it has ended")
        causes: list[str] = []
        removed = 0
        for engine in engines(causes.append):
            for tag in engine.ask("images", "--format={{.Repository}}:{{.Tag}}", _REPOSITORY).split():
                if tag.startswith(f"{_REPOSITORY}:"):
                    try:
                        engine.ask("rmi", tag)
                    except Fault:  # Podman also fails if it only had to keep a layer.
                        if engine.image_id(tag):
                            raise
                    removed += 1
    if causes and not removed:
        raise BonsaiError("; ".join(causes))
    return removed


def _context_digest(environment: TaskEnvironment) -> str:
    """Unlike a fixture's digest, this covers caches, repositories and whole modes, since COPY takes them."""
    context = environment.folder / "environment"
    whole = hashlib.sha256(content_digest((context / "Dockerfile").resolve()).encode())
    for path in sorted(context.rglob("*")):
        whole.update(
            os.fsencode(f"{path.relative_to(context)}\0{path.lstat().st_mode} {content_digest(path)}\0")
        )
    return whole.hexdigest()


def _base_ids(engine: Engine, environment: TaskEnvironment) -> list[str]:
    return list(filter(None, map(engine.image_id, environment.recipe.bases if environment.recipe else ())))


def _tag(engine: Engine, environment: TaskEnvironment, content: str) -> str:
    """A tag made from everything that the build reads, so that a stale image is never used."""
    digest = hashlib.sha256(" ".join([content, *_base_ids(engine, environment)]).encode())
    return f"{_REPOSITORY}:{digest.hexdigest()[:24]}"


def _pull(whose: str, engine: Engine, name: str, seconds: float, cancel: CancelToken) -> None:
    _tell(whose, f"pulling {name}")
    try:
        _follow(whose, "pull", [engine.program, "pull", "--", name], seconds, cancel)
    except Fault as fault:
        if "short-name" not in str(fault):  # Unlike Docker, Podman may have no default registry.
            raise
        fix = "start the image's name with its registry, or set `unqualified-search-registries` for Podman"
        raise Fault(f"{fault}\nTo mend that, {fix}.") from fault


def _build(whose: str, engine: Engine, environment: TaskEnvironment, cancel: CancelToken) -> str:
    """Build with no tag, and return the image's id."""
    context, podman = environment.folder / "environment", engine.name == "podman"
    # Podman's own format drops SHELL and HEALTHCHECK, and it would prefer a Containerfile.
    words = [*(["--format=docker"] if podman else []), f"--file={context}/Dockerfile", str(context)]
    options, advice = ["--force-rm"], ""
    if engine.has_proxy_login():  # A Dockerfile could save it in the image.
        options += ["--http-proxy=false"] if podman else [f"--build-arg={name}=" for name in PROXIES]
        by_hand = shlex.join([Path(engine.program).name, "build", *words])
        advice = f"\nIt got no proxy, since yours has a login. If you trust the task, first run `{by_hand}`."
    _tell(whose, f"building its image with {engine.name}")
    with tempfile.TemporaryDirectory(prefix="bonsai-build-") as temp:
        command = [engine.program, "build", *options, f"--iidfile={temp}/id", *words]
        try:
            _follow(whose, "build", command, environment.build_secs, cancel)
        except Fault as fault:
            raise Fault(f"{fault}{advice}") from fault
        return Path(temp, "id").read_text().strip()


def _follow(whose: str, work: str, command: Sequence[str], seconds: float, cancel: CancelToken) -> None:
    """Run a build or pull, and log its steps. Raises Fault with the end of its output."""
    tail: deque[str] = deque(maxlen=_TAIL_LINES)
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHED, "sh", *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    ) as client:
        assert client.stdin and client.stdout
        timer = threading.Timer(seconds, client.stdin.close)
        timer.start()
        try:
            with cancel.on_cancel(client.stdin.close):
                while line := client.stdout.readline(2**16):
                    if line := re.sub(r"\x1b\[\d*m", "", line).strip():
                        tail.append(f"    {clip(redact(line), 500)}")
                    if _PROGRESS.match(line):
                        _tell(whose, line)
                client.wait()
        finally:
            timer.cancel()
        cancel.check()
        if client.stdin.closed:
            fix = "raise `build_timeout_sec` under [environment] in its task.toml"
            fix = fix if whose.startswith("task") else "pull it by hand"
            raise Fault("\n".join([f"the {work} took over {seconds:g} s; {fix}", *tail]))
        with suppress(OSError):
            os.killpg(client.pid, signal.SIGKILL)  # Only the watcher is left.
        if client.returncode:
            raise Fault("\n".join([f"the {work} failed:", *tail]))


def _tell(whose: str, news: str) -> None:
    _log.warning("%s: %s", whose, one_line(redact(news), 1000)[:120])


@cache
def _use_lock() -> BinaryIO:
    """Held until this process ends, so that `clean` removes no image between two trials."""
    return _lock_file("use")


def _lock_file(name: str) -> BinaryIO:
    folder = user_cache_path("bonsai") / "images"
    folder.mkdir(parents=True, exist_ok=True)
    return (folder / f"{name}.lock").open("ab")


def _try_lock(file: BinaryIO) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False

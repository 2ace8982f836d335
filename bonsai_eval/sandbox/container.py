"""A sandbox made from the suite's image, through the command line that Podman and Docker share.

An image need hold only a POSIX shell and `cat`, so the scripts here do the supervisor's work. They report a
command's start and end in status lines, which are then filtered out of its output.
"""

import errno
import itertools
import os
import re
import shlex
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.sandbox.base import MB, Command, Finished, Limits
from bonsai_eval.sandbox.engine import PROXIES, Engine, Image, engines
from bonsai_eval.sandbox.environment import fixed_variables
from bonsai_eval.sandbox.isolation import Isolation
from bonsai_eval.sandbox.job import KILLED, Job
from bonsai_eval.sandbox.layout import FIXED, Layout, Mount, Place
from bonsai_eval.sandbox.session import Backend, await_ready
from bonsai_eval.sandbox.view import View, private_paths

_BLOCK = 512
_KILL_SECS = 20
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Process 1. It ends when the runner's socket closes, however the runner died; a killed `cat` is replaced.
_INIT = r"trap '' INT TERM HUP QUIT; printf '\000'; until cat >/dev/null 2>&1; do :; done 2>/dev/null"
# Comes before `_INIT`. As in Harbor, the entrypoint is given a command that sleeps. It has done its work once
# that sleeps, or the image's health check passes. One that stays in the foreground gives no sign.
_ENTER = r"""
cd {folder}
(ulimit -f {blocks}; exec {entrypoint} sh -c 'sleep infinity') </dev/null >>{log} 2>&1 &
entry=$! tries=0
fail() {{ echo "its image's $1"; tail -n 20 {log}; exit 1; }}
sleeps() {{
  for file in /proc/[0-9]*/cmdline; do
    case $(cat "$file") in sleepinfinity | tail-f/dev/null) return ;; esac
  done
  false
}}
until {ready} </dev/null >/dev/null 2>&1; do
  kill -0 $entry 2>/dev/null || {{ wait $entry; fail "ENTRYPOINT exited with code $?"; }}
  [ $((tries += 1)) -le {tries} ] || {late}
  sleep 0.2
done
cd /
"""
_ENTRYPOINT_TRIES, _HEALTH_TRIES = 50, 400
# The mark of a command's processes is a file size limit of their own. Output goes through `cat`, which keeps
# the engine's session open for children that outlive the command. A line with the token ends each stream,
# even if the command kills its parent, which is a spare subshell.
_RUN = r"""
token=$1 blocks=$2 memory=$3 folder=$4 merge=$5 after=$6; shift 6
ulimit -f "$blocks"; ulimit -d "$memory"; ulimit -c 0
exec 4>&2 2>/dev/null
{ { printf '%s-\n' "$token"
    ( (exec 2>&"$merge" 3>&- 4>&-; cd "$folder" || exit 126; exec "$@"); exit $? )
    code=$?; eval "$after"; printf '%s%s\n' "$token" "$code" >&3; printf '%s%s\n' "$token" "$code"
  } 3>&1 >&5 5>&- | cat >&4; } 5>&1 | cat
"""
# Shells count the limit in blocks of 512 bytes or of 1024.
_KILL = r"""
found=1
while [ "$found" ]; do
  found=
  for process in /proc/[0-9]*; do
    { read -r _; read -r _; read -r _ _ _ size _; } <"$process/limits" || continue
    [ "$size" = "$1" ] || [ "$size" = "$2" ] || continue
    read -r state <"$process/stat" && kill -9 "${process#/proc/}" || continue
    case ${state##*) } in Z*) ;; *) found=1 ;; esac
  done
done 2>/dev/null
"""

# Engines accept limits that they cannot enforce, so ask the container what it got.
_SURVEY = """
echo "$(ulimit -d)"
echo "$(cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max 2>/dev/null | head -n 1)"
for file in /etc/passwd /etc/group; do cat "$file" 2>/dev/null; printf '\\000'; done
IFS=:
for folder in $PATH; do
  for file in "$folder"/*; do [ -f "$file" ] && [ -x "$file" ] && echo "$file"; done
done
:
"""


class StatusLineFilter:
    """Passes a stream on, less the lines that start with the token."""

    def __init__(
        self, token: bytes, output: Callable[[bytes], None], notice: Callable[[bytes], None]
    ) -> None:
        self._token, self._output, self._notice = token, output, notice
        self._held = b""

    def __call__(self, data: bytes) -> None:
        text = self._held + data
        while (start := text.find(self._token)) >= 0 and (end := text.find(b"\n", start)) >= 0:
            self._output(text[:start])
            self._notice(text[start + len(self._token) : end])
            text = text[end + 1 :]
        # Only the end of the text can be the start of such a line.
        start = text.rfind(self._token[:1], -len(self._token) - 4)
        if not data or start < 0:
            start = len(text)
        self._held = text[start:]
        self._output(text[:start])
        if not data:
            self._notice(b"")


@dataclass(frozen=True, slots=True)
class Handover:
    """Scripts that give the user what a container's users wrote in the mounts, to read, edit and remove."""

    after_command: str = ":"
    at_end: str = ""

    @classmethod
    def of(cls, place: Place, engine: Engine) -> "Handover":
        if not place.layout or os.getuid() == 0 or not (engine.rootless or engine.root_is_foreign):
            return cls()
        folders = shlex.join(str(mount.inside) for mount in _fixed_mounts(place) if mount.writable)
        owner, quietly = "0:0" if engine.rootless else f"{os.getuid()}:{os.getgid()}", ">/dev/null 2>&1"
        roots = f"find {folders} -xdev -user 0 -exec chown -h {owner} {{}} + {quietly}"
        return cls(
            ":" if engine.rootless else roots,  # Other users keep their files while they may need them.
            f"kill -9 -1 {quietly}; chown -hR {owner} {folders} {quietly}",
        )


class RunningContainer:
    def __init__(
        self,
        engine: Engine,
        image: str,
        options: Sequence[str],
        limits: Limits,
        root: Path,
        entering: str,
        handover: Handover,
    ) -> None:
        self._handover = handover
        init = f"trap {shlex.quote(handover.at_end)} EXIT\n{entering}{handover.after_command}\n{_INIT}"
        self._engine, self._image, self._limits, self._root = engine, image, limits, root
        self._name = f"bonsai-{os.urandom(8).hex()}"
        self._numbers = itertools.count()
        self._clients: list[subprocess.Popen[bytes]] = []
        self._broken = False
        self._socket, theirs = socket.socketpair()
        run = ["run", "--rm", "--interactive", "--pull=never", "--log-driver=none", f"--name={self._name}"]
        with theirs:
            arguments = [*run, *options, "--workdir=/", "--entrypoint=/bin/sh", image, "-c", init]
            self._client = self._spawn(arguments, [theirs.fileno()] * 3)
        await_ready(self._socket, self.stop)

    @property
    def alive(self) -> bool:
        return not self._broken and self._client.poll() is None

    def check(self) -> None:
        """Raise Fault if the engine lost the container. No command can stop it, since it is process 1."""
        try:
            if self._broken:
                self._engine.image(self._image)
            elif self._client.poll() is not None or not self._is_running():
                raise Fault("the container is gone")
        except Fault as fault:
            raise Fault(f"the container engine ({self._engine.name}) failed during the trial") from fault

    def _is_running(self) -> bool:
        return self._engine.ask("container", "inspect", "--format={{.State.Running}}", self._name) == "true"

    def job(self, command: Command) -> Job:
        return _ContainerJob(command, self, self._limits.file_size_mb * MB // _BLOCK + next(self._numbers))

    def execute(self, command: Command, token: str, mark: int, streams: Sequence[int]) -> None:
        # Anyone can read a command line, so the client copies the user's own variables, such as secrets.
        env = [
            f"--env={name}" if os.environ.get(name) == value else f"--env={name}={value}"
            for name, value in command.env.items()
        ]
        settings = [token, mark, self._limits.memory_mb * 1024, self._root / command.cwd]
        settings += ["3" if command.split_stderr else "1", self._handover.after_command]
        script = ["/bin/sh", "-c", _RUN, "sh", *map(str, settings)]
        self._spawn(["exec", "--interactive", *env, self._name, *script, *command.argv], streams)

    def kill_marked(self, mark: int) -> None:
        text = f"{_KILL}{self._handover.after_command}; :"
        script = ["/bin/sh", "-c", text, "sh", str(mark * _BLOCK), str(mark * 2 * _BLOCK)]
        try:
            self._engine.ask("exec", self._name, *script, timeout=_KILL_SECS)
        except Fault:
            self.abandon()

    def abandon(self) -> None:
        if self._handover.at_end and not self._broken:
            with suppress(Fault):
                self._engine.ask("exec", self._name, "/bin/sh", "-c", self._handover.at_end)
        self._broken = True
        now = ["--time=0"] if self._engine.name == "podman" else []
        with suppress(Fault):
            self._engine.ask("rm", "--force", "--volumes", *now, self._name)

    def stop(self) -> None:
        self.abandon()
        self._socket.close()
        for client in self._clients:
            try:
                client.wait(_KILL_SECS)
            except subprocess.TimeoutExpired:
                client.kill()
                client.wait()

    def _spawn(self, arguments: Sequence[str], streams: Sequence[int]) -> subprocess.Popen[bytes]:
        stdin, stdout, stderr = streams
        client = subprocess.Popen(
            [self._engine.program, *arguments],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd="/",
            start_new_session=True,  # A terminal's Ctrl-C is for the runner.
        )
        self._clients.append(client)
        return client


class _ContainerJob(Job):
    def __init__(self, command: Command, container: RunningContainer, mark: int) -> None:
        super().__init__(command)
        self._container, self._mark = container, mark
        self._token = f"\x01{os.urandom(8).hex()}"
        self._codes: list[int] = []
        token = self._token.encode()
        self.route(
            StatusLineFilter(token, self.stdout.add, self._notice),
            StatusLineFilter(token, self.stderr.add, self._notice),
        )

    def run(self, cancel: CancelToken) -> Finished:
        finished = super().run(cancel)
        if finished.timed_out or (finished.exit_code == KILLED and not self._codes):
            self._container.check()
        return finished

    def start(self) -> None:
        try:
            self._container.execute(self.command, self._token, self._mark, self.streams)
        except OSError as error:
            if error.errno != errno.E2BIG:
                raise Fault(f"cannot start the container engine: {error.strerror}") from error
            os.write(self.streams[2], b"sandbox: Argument list too long\n")
            self.exit_code = 126

    def kill(self) -> None:
        if self.await_start(_KILL_SECS):
            self._container.kill_marked(self._mark)
        else:
            self._container.abandon()

    def _notice(self, word: bytes) -> None:
        """Handle a status line: `-` means started, a number ends a stream, and an empty line is EOF."""
        if word == b"-":
            self.started = True
        elif word.isdigit():
            self._codes.append(int(word))
        if self.exit_code is None and (len(self._codes) == 2 or not self.readers):
            self.exit_code = max(self._codes, default=KILLED)


@dataclass(frozen=True)
class Container(Isolation):
    kind = "container"
    engine: Engine
    image: Image
    limits: Limits
    mounts: tuple[Mount, ...]
    view: View
    obtained: dict[str, int | None] = field(default_factory=dict)
    programs: frozenset[str] = frozenset()
    accounts: dict[str, str] = field(default_factory=dict)  # Files that replace the image's, by path.
    layout: Layout | None = None

    @classmethod
    def find(cls, image: str, mounts: Sequence[Path], hidden: Sequence[Path], limits: Limits) -> "Container":
        causes: list[str] = []
        for engine in engines(causes.append):
            try:
                return cls.of(engine, engine.image(image), mounts, hidden, limits)
            except Fault as fault:
                causes.append(f"{Path(engine.program).name}: {fault}")
        raise Fault(
            "; ".join(causes) or f"the image `{image}` needs Podman or Docker, and neither is installed"
        )

    @classmethod
    def of(
        cls, engine: Engine, image: Image, mounts: Sequence[Path], hidden: Sequence[Path], limits: Limits
    ) -> "Container":
        view = View.of((), [*hidden, *private_paths()])
        return cls(engine, image, limits, tuple(map(Mount, mounts)), view)._surveyed()

    def describe(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "files_confined": True,
            "network_confined": True,
            "limits": self.obtained,
            "engine": self.engine.name,
            "rootless": self.engine.rootless,
            "image": self.image.name,
            "image_id": self.image.id,
        }

    def has_program(self, name: str) -> bool:
        if name in self.programs or not os.path.isabs(name):
            return name in self.programs
        return self.probe(f"test -x {shlex.quote(name)} && echo found; :").strip() == "found"

    def start(self, place: Place) -> Backend:
        options = [*self._confinement(place), *self._variables(place), *self._volumes(place)]
        handover = Handover.of(place, self.engine)
        return RunningContainer(
            self.engine, self.image.id, options, self.limits, place.workdir, self._entering(), handover
        )

    def _entering(self) -> str:
        """The script that runs the image's entrypoint, which only a task with a layout expects."""
        if not (self.layout and self.image.entrypoint):
            return ""
        check = shlex.join(self.image.health_check)
        return _ENTER.format(
            folder=shlex.quote(self.image.workdir),
            blocks=self.limits.file_size_mb * MB // _BLOCK - 1,  # Below every command's mark.
            entrypoint=shlex.join(self.image.entrypoint),
            log=FIXED.scratch / "entrypoint.log",
            ready=check or "sleeps",
            tries=_HEALTH_TRIES if check else _ENTRYPOINT_TRIES,
            late='fail "HEALTHCHECK never passed"' if check else "break",
        )

    @property
    def _ids(self) -> tuple[int, int]:
        """The user and group of commands. Either way, files in the worktree end up the user's."""
        return (0, 0) if self.engine.rootless or self.layout else (os.getuid(), os.getgid())

    def _surveyed(self) -> "Container":
        first, group, listing = self.probe(_SURVEY).split("\0")
        memory_kb, processes, passwd = first.split("\n", 2)
        paths, (uid, gid) = listing.splitlines(), self._ids
        # Without an entry for the user, `whoami`, ssh and Python's `getpass` fail.
        entries = [
            ("/etc/passwd", passwd, uid, f"agent:x:{uid}:{gid}::{FIXED.home}:/bin/sh"),
            ("/etc/group", group, gid, f"agent:x:{gid}:"),
        ]
        accounts = {
            path: "\n".join([*text.splitlines(), entry, ""])
            for path, text, number, entry in entries
            if not re.search(f"(?m)^[^:]*:[^:]*:{number}:", text)
        }
        obtained = {
            "memory_mb": int(memory_kb) // 1024 if memory_kb.isdigit() else None,
            "processes": int(processes) if processes.isdigit() else None,
            "file_size_mb": self.limits.file_size_mb,
        }
        programs = frozenset([*paths, *map(os.path.basename, paths)])
        return replace(self, obtained=obtained, programs=programs, accounts=accounts)

    def _confinement(self, place: Place) -> Iterator[str]:
        # A task with a layout expects its image as it is, with a root that can install packages.
        if self.layout is None:
            yield "--cap-drop=ALL"
        yield from ("--security-opt=no-new-privileges", "--hostname=sandbox")
        # Relabelling the user's folders for SELinux would change them for good.
        yield "--security-opt=label=disable"
        yield from (f"--memory={self.limits.memory_mb}m", f"--pids-limit={self.limits.processes}")
        yield "--user={}:{}".format(*self._ids)
        if place.network == "deny":
            yield "--network=none"
        elif place.host_loopback:
            yield "--network=host"
        if place.hosts:  # The relay listens on ports 53, 80 and 443 of the container's own loopback.
            yield "--sysctl=net.ipv4.ip_unprivileged_port_start=0"

    def _variables(self, place: Place) -> Iterator[str]:
        """Engines add variables from the user's settings, which may hold a proxy's password."""
        env = {}
        if self.engine.name == "podman":
            yield from ("--http-proxy=false", "--env-host=false", "--unsetenv-all")
            env = {"PATH": _DEFAULT_PATH} | self.image.env
        elif place.network == "deny" or self.engine.has_proxy_login():
            env = {name: self.image.env.get(name, "") for name in PROXIES}
        env |= {"TMPDIR": "/tmp", **self.layout.env} if self.layout else fixed_variables(FIXED)
        if self.layout and self.engine.root_is_foreign:  # Git then lets root use the user's repository.
            env["SUDO_UID"] = str(os.getuid())
        env |= place.seed_variables(FIXED.home)
        yield from (f"--env={name}={value}" for name, value in env.items())

    def _volumes(self, place: Place) -> Iterator[str]:
        masks_folder = Path(tempfile.mkdtemp(dir=place.private))
        view = self.view.hiding([place.private.parent])
        fixed = {mount.inside: mount for mount in _fixed_mounts(place)}
        for inside, text in () if self.layout else self.accounts.items():  # A mount would stop `useradd`.
            fixed[inside] = Mount(masks_folder / os.path.basename(inside), inside)
            fixed[inside].host.write_text(text)
        yield from map(_volume, fixed.values())
        given = {
            mount.inside or str(mount.host.absolute()): mount for mount in (*self.mounts, *place.extra_mounts)
        }
        masks = {inside: secret for mount in given.values() for secret, inside in view.hidden_in(mount)}
        for number, (inside, secret) in enumerate(masks.items()):
            # Writable, so that the engine can make a mount point in it.
            mask = masks_folder / str(number)
            if secret.is_dir():
                mask.mkdir()
            else:
                mask.touch()
            given.setdefault(inside, Mount(mask, inside, writable=True))
        yield from map(_volume, given.values())


def _fixed_mounts(place: Place) -> list[Mount]:
    """A task with a layout keeps its image's own /tmp."""
    return [mount for mount in place.fixed_mounts() if not (place.layout and mount.host == place.folders.tmp)]


def _volume(mount: Mount) -> str:
    host = mount.host.absolute()
    fields = ["type=bind", f"source={host}", f"target={mount.inside or host}"]
    quoted = ['"{}"'.format(field.replace('"', '""')) for field in fields]  # Engines read this as CSV.
    return "--mount=" + ",".join(quoted if mount.writable else [*quoted, "readonly"])

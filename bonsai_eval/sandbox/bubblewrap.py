"""The default sandbox on Linux: fresh namespaces around a few read-only folders of the host."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bonsai_eval.core.errors import Fault
from bonsai_eval.sandbox.base import Limits
from bonsai_eval.sandbox.environment import CERTIFICATES, Inherited, host_caches
from bonsai_eval.sandbox.isolation import Isolation
from bonsai_eval.sandbox.layout import FIXED, Layout, Mount, Place
from bonsai_eval.sandbox.session import Backend
from bonsai_eval.sandbox.supervised import SCRIPT, Supervised, describe_limits, resource_limits
from bonsai_eval.sandbox.toolchains import Toolchains
from bonsai_eval.sandbox.view import View, private_paths, real

# No --die-with-parent: it follows the thread that started the sandbox. The supervisor watches a socket.
_NAMESPACES = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--uid", "1000", "--gid", "1000", "--hostname", "sandbox"),
    *("--cap-drop", "ALL", "--as-pid-1", "--new-session"),
)
_SCRIPT_INSIDE = Path("/bonsai/supervisor")
_PROGRAM_INSIDE = "/bonsai/bwrap"
_ACCOUNTS = {
    "/etc/passwd": f"agent:x:1000:1000::{FIXED.home}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "/etc/group": "agent:x:1000:\nnogroup:x:65534:\n",
}
_LOOPBACK = {"/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n"}
_LOOKUP_ORDER = {"/etc/nsswitch.conf": "hosts: files dns\n"}
# The relay to listed hosts listens on ports such as 443. Only the maker of a network namespace can allow
# that, so an outer bubblewrap makes it.
_WITH_LOW_PORTS = (
    *("--unshare-user", "--unshare-net", "--uid", "0", "--gid", "0", "--cap-add", "ALL"),
    *("--dev-bind", "/", "/", "/bin/sh", "-c"),
    'echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start && exec "$0" "$@"',
)
_RESOLVER = ("/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf")


@dataclass(frozen=True)
class Bubblewrap(Isolation):
    kind = "bwrap"
    program: str
    inherited: Inherited
    limits: Limits
    offline: View
    proxied: View
    online: View
    layout: Layout | None = None
    nests: bool = False  # Bubblewrap can run in the sandbox too, and so hide the layout's reserved folders.

    @classmethod
    def find(
        cls, mounts: Sequence[Path], hidden: Sequence[Path], limits: Limits, programs: Sequence[Path] = ()
    ) -> "Bubblewrap":
        program = find_bwrap()
        inherited = Inherited.from_runner()
        toolchains = Toolchains(inherited, hidden, programs)
        named = [real(mount) for mount in mounts]
        caches = [*host_caches(), *toolchains.caches]
        unnamed = [cache for cache in map(real, caches) if not any(map(cache.is_relative_to, named))]
        secret = [*hidden, *private_paths(), *toolchains.credentials, *unnamed]
        offline = View.of([*toolchains.shown, *mounts], secret)
        certificates = [inherited.online[name] for name in CERTIFICATES if name in inherited.online]
        proxied = View.of(map(Path, certificates), ()) | offline if certificates else offline
        online = View.of(map(Path, _RESOLVER), ()) | proxied
        return cls(program, inherited, limits, offline, proxied, online)

    def describe(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "files_confined": True,
            "network_confined": True,
            "limits": describe_limits(self._rlimits()) | {"processes": self.limits.processes},
            "processes_limited_by": "kernel" if _kernel_counts_processes() else "polling",
        }

    def has_program(self, name: str) -> bool:
        candidates = (Path(folder, name) for folder in self.inherited.path)
        return any(shutil.which(path) and self.offline.reaches(path) for path in candidates)

    def can_nest(self) -> bool:
        try:
            replace(self, layout=Layout(str(FIXED.worktree)), nests=True).probe()
        except Fault:
            return False
        return True

    def can_hold(self, workdir: str) -> bool:
        """Whether the worktree can go there without covering, or lying in, a folder of the host's."""
        shown = [*(path for path, shown in self.online.rules.items() if shown), *self.online.links]
        return not any(path.is_relative_to(workdir) or Path(workdir).is_relative_to(path) for path in shown)

    def start(self, place: Place) -> Backend:
        online = place.network == "allow"
        if online:
            view, network, settings = self.online, [], _ACCOUNTS
        elif place.hosts:
            view, network = self.proxied, [*_WITH_LOW_PORTS, self.program]
            settings = _ACCOUNTS | _LOOPBACK | _LOOKUP_ORDER
        else:
            view, network, settings = self.offline, ["--unshare-net"], _ACCOUNTS | _LOOPBACK
        view = view.hiding([place.private.parent])
        with closing(_Files()) as files:
            wrapper = [self.program, *network, *_NAMESPACES]
            for name, text in settings.items():
                wrapper += files.write(text, name)
            if self.nests:
                wrapper += ["--ro-bind", self.program, _PROGRAM_INSIDE]
            wrapper += [*files.copy(SCRIPT, _SCRIPT_INSIDE), *_file_system(view, place, files), "--"]
            return Supervised(
                place.workdir,
                {
                    **self.inherited.variables(FIXED, "deny" if place.offline else "allow"),
                    **place.seed_variables(FIXED.home),
                    **(self.layout.env if self.layout else {}),
                },
                self._rlimits(),
                wrapper=wrapper,
                script=_SCRIPT_INSIDE,
                pass_fds=files.descriptors,
                max_processes=0 if _kernel_counts_processes() else self.limits.processes,
                guard=_guard(self.layout) if self.layout and self.nests else (),
            )

    def _rlimits(self) -> dict[int, int]:
        return resource_limits(self.limits, count_processes=_kernel_counts_processes())


def find_bwrap() -> str:
    if (program := shutil.which("bwrap")) is None:
        raise Fault("bubblewrap (`bwrap`, Linux only) is not installed")
    return os.path.abspath(program)


class _Files:
    """Small files for bubblewrap to create, which is quicker than mounting them."""

    def __init__(self) -> None:
        self.descriptors: list[int] = []

    def write(self, text: str, inside: str) -> tuple[str, ...]:
        source, sink = os.pipe()
        os.write(sink, text.encode())
        os.close(sink)
        return self._add(source, inside)

    def copy(self, host: Path, inside: Path) -> tuple[str, ...]:
        return self._add(os.open(host, os.O_RDONLY), str(inside))

    def close(self) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)

    def _add(self, descriptor: int, inside: str) -> tuple[str, ...]:
        self.descriptors.append(descriptor)
        return ("--file", str(descriptor), inside)


def _guard(layout: Layout) -> list[str]:
    """The prefix that runs an untrusted command without the layout's reserved folders.

    Its own user namespace keeps it from reaching them through a trusted process's /proc entry.
    """
    masks = [word for folder in layout.reserved for word in ("--tmpfs", folder)]
    nested = [_PROGRAM_INSIDE, "--unshare-user", "--dev-bind", "/", "/", *masks, "--"]
    return [*nested, "/bin/sh", "-c", 'exec "$@"', "sh"]  # The shell exits 127 for a missing program.


def _kernel_counts_processes() -> bool:
    """Whether RLIMIT_NPROC can limit a sandbox's processes.

    It does not bind root, and before Linux 5.14 it also counted the user's processes outside.
    """
    version = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    return os.getuid() != 0 and version >= (5, 14)


def _file_system(view: View, place: Place, files: _Files) -> Iterator[str]:
    yield from ("--dev", "/dev", "--proc", "/proc")
    for mount in place.fixed_mounts():
        yield from _bind(mount)
    for path, shown in view.steps():
        if shown and _is_plain_setting(path):
            yield from files.copy(path, path)
        elif shown:
            yield from _bind(Mount(path))
        elif path.is_dir():
            yield from ("--tmpfs", str(path))
        else:
            yield from ("--dev-bind", os.devnull, str(path))
    for link, text in view.links.items():
        if not view.shows(link):
            yield from ("--symlink", text, str(link))
    for mount in place.extra_mounts:
        yield from _bind(mount)
        for secret, inside in view.hidden_in(mount):
            yield from ("--tmpfs", inside) if secret.is_dir() else ("--dev-bind", os.devnull, inside)
    yield from ("--remount-ro", "/")


def _bind(mount: Mount) -> tuple[str, ...]:
    host = str(mount.host.absolute())
    return ("--bind" if mount.writable else "--ro-bind", host, mount.inside or host)


def _is_plain_setting(path: Path) -> bool:
    readable = os.access(path, os.R_OK) and not os.access(path, os.X_OK)
    return path.parts[1] == "etc" and readable and path.is_file()

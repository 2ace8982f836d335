"""A sandbox made from the suite's image, by Podman or Docker."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bonsai_eval.core.errors import Fault
from bonsai_eval.sandbox.base import Limits
from bonsai_eval.sandbox.engine import Engine, RunningContainer
from bonsai_eval.sandbox.environment import fixed_variables
from bonsai_eval.sandbox.isolation import Isolation
from bonsai_eval.sandbox.layout import FIXED, Layout, Mount, Place
from bonsai_eval.sandbox.session import Backend
from bonsai_eval.sandbox.view import View, private_paths

# Engines accept limits that they cannot enforce, so ask the container what it got.
_SURVEY = """
echo "$(ulimit -d)"
echo "$(cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max 2>/dev/null | head -n 1)"
IFS=:
for folder in $PATH; do
  for file in "$folder"/*; do [ -f "$file" ] && [ -x "$file" ] && echo "$file"; done
done
:
"""


@dataclass(frozen=True)
class Container(Isolation):
    kind = "container"
    engine: Engine
    image: str
    image_id: str
    limits: Limits
    mounts: tuple[Mount, ...]
    view: View
    obtained: dict[str, int | None] = field(default_factory=dict)
    programs: frozenset[str] = frozenset()
    layout: Layout | None = None

    @classmethod
    def find(cls, image: str, mounts: Sequence[Path], hidden: Sequence[Path], limits: Limits) -> "Container":
        view = View.of((), [*hidden, *private_paths()])
        causes = []
        for program in filter(None, map(shutil.which, ("podman", "docker"))):
            try:
                engine = Engine.at(program)
                shown = tuple(map(Mount, mounts))
                return cls(engine, image, engine.image_id(image), limits, shown, view)._surveyed()
            except Fault as fault:
                causes.append(f"{Path(program).name}: {fault}")
        raise Fault(
            "; ".join(causes) or f"the image `{image}` needs Podman or Docker, and neither is installed"
        )

    def describe(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "files_confined": True,
            "network_confined": True,
            "limits": self.obtained,
            "engine": self.engine.name,
            "rootless": self.engine.rootless,
            "image": self.image,
            "image_id": self.image_id,
        }

    def has_program(self, name: str) -> bool:
        if name in self.programs or not os.path.isabs(name):
            return name in self.programs
        return self.probe(f"test -x {shlex.quote(name)} && echo found; :").strip() == "found"

    def start(self, place: Place) -> Backend:
        options = [*self._confinement(place), *self._volumes(place)]
        return RunningContainer(self.engine, self.image_id, options, self.limits, place.workdir)

    def _surveyed(self) -> "Container":
        memory_kb, processes, *paths = self.probe(_SURVEY).splitlines()
        obtained = {
            "memory_mb": int(memory_kb) // 1024 if memory_kb.isdigit() else None,
            "processes": int(processes) if processes.isdigit() else None,
            "file_size_mb": self.limits.file_size_mb,
        }
        return replace(self, obtained=obtained, programs=frozenset([*paths, *map(os.path.basename, paths)]))

    def _confinement(self, place: Place) -> Iterator[str]:
        # A task with a layout expects its image as it is, with a root that can install packages.
        if self.layout is None:
            yield "--cap-drop=ALL"
        yield from ("--security-opt=no-new-privileges", "--hostname=sandbox")
        # Relabelling the user's folders for SELinux would change them for good.
        yield "--security-opt=label=disable"
        yield from (f"--memory={self.limits.memory_mb}m", f"--pids-limit={self.limits.processes}")
        # Either way, files in the worktree belong to the user.
        yield "--user=0:0" if self.engine.rootless else f"--user={os.getuid()}:{os.getgid()}"
        if self.engine.name == "podman":
            yield "--http-proxy=false"
        if place.network == "deny":
            yield "--network=none"
        env = {"TMPDIR": "/tmp", **self.layout.env} if self.layout else fixed_variables(FIXED)
        env |= place.seed_variables(FIXED.home)
        yield from (f"--env={name}={value}" for name, value in env.items())

    def _volumes(self, place: Place) -> Iterator[str]:
        masks_folder = Path(tempfile.mkdtemp(dir=place.private))
        view = self.view.hiding([place.private.parent])
        images_own = str(FIXED.tmp) if self.layout and self.layout.workdir != str(FIXED.tmp) else None
        fixed = {mount.inside: mount for mount in place.fixed_mounts() if mount.inside != images_own}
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


def _volume(mount: Mount) -> str:
    host = mount.host.absolute()
    fields = ["type=bind", f"source={host}", f"target={mount.inside or host}"]
    quoted = ['"{}"'.format(field.replace('"', '""')) for field in fields]  # Engines read this as CSV.
    return "--mount=" + ",".join(quoted if mount.writable else [*quoted, "readonly"])

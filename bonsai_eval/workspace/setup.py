"""Running a `setup` with its secrets and the host's index settings, and leaving no secret in what it made."""

import mmap
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.secrets import SHORTEST_SECRET, Secrets
from bonsai_eval.sandbox.base import Command, Finished
from bonsai_eval.sandbox.indexes import MASK, IndexSettings
from bonsai_eval.sandbox.isolation import Isolation
from bonsai_eval.sandbox.layout import Mount, Seed
from bonsai_eval.tree import OwnedTree, kind_of
from bonsai_eval.workspace.fixture import Unusable, survey
from bonsai_eval.workspace.snapshot import Node

_LIBRARIES = re.compile(r"(?:^|/)(?:node_modules|site-packages|vendor)/")
_WORD = re.compile(r"[A-Za-z_-]{1,15}|[0-9]{1,15}")
_LARGEST_TEXT_BYTES = 2**25
_LOST_LOGIN = (
    "\nA login in this machine's index or proxy settings was left out. If `setup` needs it, "
    "put its password or token in a variable, and name that in `secrets`."
)


def run_setup(
    command: Command,
    secrets: Mapping[str, str],
    isolation: Isolation,
    root: Path,
    temp: Path,
    cancel: CancelToken,
    *,
    mounts: Sequence[Mount] = (),
    seeds: Sequence[Seed] = (),
    keep_home_at: Path | None = None,
) -> Finished:
    """Run the command in `root`, with the network. Its `output` is redacted, and fit for an error."""
    settings = IndexSettings(secrets, isolation.kind)
    mounts = [*mounts, *settings.mounts]
    sandbox = isolation.open(root, temp, "allow", mounts, seeds, host_loopback=settings.on_loopback)
    with closing(sandbox):
        settings.write_home(sandbox.home)
        finished = sandbox.run(replace(command, env={**settings.variables, **command.env, **secrets}), cancel)
        if keep_home_at and not sandbox.home.is_symlink():
            with suppress(OSError):
                sandbox.home.rename(keep_home_at)
    cancel.check()
    redact = Secrets(secrets, secrets).redact
    hint = _LOST_LOGIN if settings.lost_a_login else ""
    return replace(finished, output=redact(finished.output + finished.stderr).rstrip() + hint, stderr="")


def mask_secrets(root: Path, before: Mapping[str, Node], given: Mapping[str, str]) -> None:
    """Overwrite the secrets in each file that differs from `before`, so that the agent cannot read them.

    Libraries and programs must go on working, and may hold a key's usual start or a password such as
    `postgres` by chance. So in those only a whole value counts, and a plain word only as an address's login.
    """
    if not (secrets := Secrets(given, given)):
        return
    wholes = [
        (os.fsencode(f":{text}@"), 1)
        if _WORD.fullmatch(text) or len(text) < SHORTEST_SECRET
        else (os.fsencode(text), 0)
        for text in secrets.spellings
    ]
    with OwnedTree(root) as tree:
        for path, status in survey(root).items():
            kind, old = kind_of(status), before.get(path)
            names = [*(() if old else [path]), *([os.readlink(root / path)] if kind == "symlink" else ())]
            if any(whole in os.fsencode(name) for name in names for whole, _ in wholes):
                raise Unusable(
                    f"`setup` put a secret in the name or link `{secrets.redact(path)}`; leave it out"
                )
            is_same = old and (old.size, old.mtime_ns) == (status.st_size, status.st_mtime_ns)
            if kind != "file" or not status.st_size or is_same:
                continue
            with open(tree.open(path, os.O_RDWR), "r+b") as file:
                is_small = status.st_size <= _LARGEST_TEXT_BYTES and not _LIBRARIES.search(path)
                if is_small and b"\0" not in (content := file.read()):
                    if (masked := secrets.blank(content, MASK.encode())) != content:
                        file.seek(0)
                        file.truncate(file.write(masked))
                        file.flush()
                else:
                    _overwrite(file.fileno(), wholes)
                os.utime(file.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))  # Builds go by it.


def _overwrite(descriptor: int, wholes: Sequence[tuple[bytes, int]]) -> None:
    """Put as many `*` in place of each of these texts, less so many bytes at either end."""
    with mmap.mmap(descriptor, 0) as content:
        for whole, margin in wholes:
            at = -1
            while (at := content.find(whole, at + 1)) >= 0:
                content[at + margin : at + len(whole) - margin] = b"*" * (len(whole) - 2 * margin)

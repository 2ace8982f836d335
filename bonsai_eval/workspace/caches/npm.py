"""npm: the packages that a lock file names, so that `npm ci` needs no network."""

import base64
import re
from collections.abc import Iterator, Sequence

from bonsai_eval.sandbox.environment import npm_cache
from bonsai_eval.sandbox.layout import Seed
from bonsai_eval.workspace.caches.warmer import Warmer, find

_INTEGRITY = re.compile(r'"integrity"\s*:\s*"(sha512|sha1)-([A-Za-z0-9+/]{86}==|[A-Za-z0-9+/]{27}=)')


def npm_seeds(warmer: Warmer, locks: Sequence[str]) -> Iterator[Seed]:
    """Seeds for npm, whose cache keeps each package under the digest that the lock file gives."""
    caches, files = warmer.caches(".npm", npm_cache()), {}
    for lock in locks:
        for algorithm, encoded in _INTEGRITY.findall(warmer.text(lock)):
            digest = base64.b64decode(encoded).hex()
            name = f"_cacache/content-v2/{algorithm}/{digest[:2]}/{digest[2:4]}/{digest[4:]}"
            if file := find(caches, name):
                files[f".npm/{name}"] = file
    if files:
        yield Seed(warmer.gather(files), offline={"npm_config_offline": "true"})

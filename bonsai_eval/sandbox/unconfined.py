"""No sandbox: commands run on the host, with a scrubbed environment and a private HOME."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bonsai_eval.sandbox.base import Limits
from bonsai_eval.sandbox.environment import Inherited
from bonsai_eval.sandbox.isolation import Isolation
from bonsai_eval.sandbox.layout import Folders, Place
from bonsai_eval.sandbox.session import Backend
from bonsai_eval.sandbox.supervised import Supervised, describe_limits, resource_limits


@dataclass(frozen=True)
class Unconfined(Isolation):
    kind = "none"
    inherited: Inherited
    limits: Limits
    fallback: str | None = None  # Why `auto` found nothing better.

    def describe(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "files_confined": False,
            "network_confined": False,
            "limits": describe_limits(self._rlimits()),
            **({"fallback": self.fallback} if self.fallback else {}),
        }

    def has_program(self, name: str) -> bool:
        return self.inherited.which(name) is not None

    def root_for(self, worktree: Path) -> str:
        return str(worktree.absolute())

    def inside(self, place: Place) -> Folders:
        return place.folders

    def start(self, place: Place) -> Backend:
        env = self.inherited.variables(place.folders, place.network) | place.seed_variables(
            place.folders.home
        )
        return Supervised(place.worktree, env, self._rlimits())

    def _rlimits(self) -> dict[int, int]:
        # A limit on processes would count all of the user's, not just the sandbox's.
        return resource_limits(self.limits, count_processes=False)

"""What the built-in agent's tools need of the place where they work."""

from contextlib import AbstractContextManager
from typing import Protocol

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.workspace.files import Files
from bonsai_eval.workspace.sandbox.base import Command, Finished, Sandbox


class Workplace(Protocol):
    @property
    def files(self) -> Files: ...

    @property
    def databases(self) -> tuple[str, ...]: ...

    @property
    def sandbox(self) -> Sandbox: ...

    def run(self, command: Command, cancel: CancelToken) -> Finished: ...

    def lock(self) -> AbstractContextManager[None]:
        """Held by an agent while it changes anything."""
        ...

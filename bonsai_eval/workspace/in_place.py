"""A folder worked on where it is: nothing is copied, scanned or recorded."""

import tempfile
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.policy import Network
from bonsai_eval.sandbox.base import Command, Finished
from bonsai_eval.sandbox.host import Host, network_wrapper
from bonsai_eval.sandbox.layout import Place
from bonsai_eval.sandbox.session import Session
from bonsai_eval.tree import remove_tree
from bonsai_eval.workspace.files import Files
from bonsai_eval.workspace.ignore import DiscoveredRules


class InPlace:
    databases: tuple[str, ...] = ()

    def __init__(
        self,
        root: Path,
        network: Network,
        max_command_seconds: int | None = None,
        keep_services: bool = False,
    ) -> None:
        """Raises BonsaiError if the network policy cannot be enforced."""
        root = root.resolve()
        self._wrapper = network_wrapper(network)
        self._max_seconds = max_command_seconds
        self._keep_services = keep_services
        self._host: Host | None = None
        self._place = Place(root, Path(tempfile.mkdtemp(prefix="bonsai-")), network, ())
        self.files = Files(root, str(root).rstrip("/"), DiscoveredRules(root), lambda path: None)
        self.sandbox = Session(self._place, self._place.folders, self._start)

    def run(self, command: Command, cancel: CancelToken) -> Finished:
        limit = self._max_seconds
        if limit is None or (command.timeout is not None and command.timeout <= limit):
            return self.sandbox.run(command, cancel)
        finished = self.sandbox.run(replace(command, timeout=limit), cancel)
        if not finished.timed_out:
            return finished
        note = f"[No command may run for more than {limit} s.]"
        return replace(finished, timed_out=False, output=f"{note}\n{finished.output}")

    def lock(self) -> AbstractContextManager[None]:
        return nullcontext()

    def close(self) -> None:
        """Kill every process that a command started; or leave them, and their temporary folder."""
        if self._keep_services and self._host:
            self._host.leave()
        else:
            self.sandbox.close()
            with suppress(OSError):
                remove_tree(self._place.private)

    def _start(self, place: Place) -> Host:
        self._host = Host(place, self._wrapper)
        return self._host

"""The running world of one trial: its state, its log, and `call`, through which every agent reaches it."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.text import clip, suggest, well_formed
from bonsai_eval.core.world import Attempted, CallStatus, Dispatched, LogEntry, Mutation, Result, WorldRecord
from bonsai_eval.workspace.user_code import UserCodeTimeout, call_user_code, describe
from bonsai_eval.worlds.blame import agents_mistake
from bonsai_eval.worlds.definition import InvalidCall, Operation, Refusal, apply, changes, parse, validate
from bonsai_eval.worlds.spec import WorldSpec

if TYPE_CHECKING:
    from starlette.types import ASGIApp

MAX_CALLS = 100_000
MAX_LOG_CHARS = 64_000_000

T = TypeVar("T")


class LiveWorld:
    """Runs calls one at a time, so that the log has one order."""

    def __init__(
        self, spec: WorldSpec, folder: Path, seed: int | None, *, read_only: bool = False, initial: Any = None
    ) -> None:
        """The state is made from `seed`, or is `initial` if `seed` is None."""
        self._spec, self._folder, self._read_only = spec, folder, read_only
        self._world = spec.load(folder, trust_code=True)  # Consent was checked before any trial started.
        self.operations = self._world.operations
        self._log: list[LogEntry] = []
        self._calls = self._chars = 0
        self._bug: str | None = None
        self._flooded = False
        self._lock = threading.Lock()
        self._closed = CancelToken()
        self._stop = self._closed  # Ends the call in progress.
        try:
            initial = initial if seed is None else spec.first_state(self._world, folder, seed)
        except Fault as fault:
            self._bug = str(fault)
            self._closed.cancel("shutdown")
        self._initial = self._state = initial

    def asgi_app(self, token: str) -> "ASGIApp":
        from bonsai_eval.worlds.serving import WorldApp

        return WorldApp(self.operations, self.call, token)

    def call(self, name: str, text: str, cancel: CancelToken | None = None) -> Result:
        """Run and log one call. `text` is the arguments as the agent sent them."""
        with self._lock:
            self._flooded |= self._calls >= MAX_CALLS or self._chars > MAX_LOG_CHARS
            if self._flooded or self._closed.cancelled:
                return Result(0, "refused", "this world takes no more calls")
            self._calls += 1
            with self._closed.child() as stop, (cancel or stop).on_cancel(lambda: stop.cancel("shutdown")):
                self._stop = stop
                result = Result(self._calls, *self._answer(well_formed(clip(name, 200)), text))
            self._log.append(result)
            self._chars += len(text) + len(result.text)
            return result

    def freeze(self) -> WorldRecord:
        self._closed.cancel("shutdown")
        with self._lock:
            log = None if self._spec.lose_log else tuple(self._log)
            return WorldRecord(self._initial, self._state, log, self._bug, self._flooded)

    def _answer(self, name: str, text: str) -> tuple[CallStatus, Any]:
        try:
            given = parse(text)
        except InvalidCall as error:
            self._log.append(Attempted(self._calls, name, well_formed(clip(text, 2000))))
            return "invalid", str(error)
        self._log.append(Attempted(self._calls, name, given))
        if not (operation := self.operations.get(name)):
            return "invalid", f"unknown operation `{name}`; {suggest(name, self.operations)}"
        if self._read_only and operation.mutates:
            return "refused", "permission denied: autonomy `ask` allows inspection only"
        try:
            return "succeeded", self._dispatch(operation, given)
        except InvalidCall as error:
            return "invalid", well_formed(str(error))
        except Refusal as refusal:
            return "refused", well_formed(str(refusal))
        except Cancelled:
            return "refused", "the call was cancelled, and changed nothing"
        except Exception as error:
            return self._raised(operation, given, error)

    def _dispatch(self, operation: Operation, given: Any) -> Any:
        arguments = self._bounded(lambda: validate(operation, given))
        self._log.append(Dispatched(self._calls, arguments.model_dump(mode="json", by_alias=True)))
        before = self._state
        self._state, result = self._bounded(lambda: apply(self._world, operation, before, arguments))
        if changed := tuple(changes(before, self._state)):
            self._log.append(Mutation(self._calls, changed))
        return result

    def _raised(self, operation: Operation, given: Any, error: Exception) -> tuple[CallStatus, str]:
        blame = partial(agents_mistake, self._world, operation, self._initial, self._state, given, error)
        with suppress(UserCodeTimeout, Cancelled):
            if mistake := self._bounded(blame):
                return "invalid", mistake
        self._bug = self._bug or f"`{operation.name}`: {describe(error, self._folder)}"
        return "crashed", "internal error; nothing was changed"

    def _bounded(self, work: Callable[[], T]) -> T:
        return call_user_code(work, self._spec.timeout_secs, self._stop)


def simulate(
    spec: WorldSpec, folder: Path, initial: Any, calls: Iterable[tuple[str, str]], *, read_only: bool = False
) -> WorldRecord:
    """Play a script's calls, as names and arguments, on a new world. Calls of other tools are skipped."""
    world = LiveWorld(spec, folder, None, read_only=read_only, initial=initial)
    for name, text in calls:
        if name in world.operations:
            world.call(name, text)
    return world.freeze()

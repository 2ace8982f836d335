"""A second agent that works in the worktree while the first is interrupted."""

from bonsai_eval.agents.base import Agent, ending_of
from bonsai_eval.agents.builtin.loop import BuiltinAgent, LoopSettings
from bonsai_eval.core.budgets import Budgets
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.changes import ChangeSet, Entry
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.events import Event
from bonsai_eval.core.messages import human, note
from bonsai_eval.core.trial import PeerWork
from bonsai_eval.models.meter import Meter, RunBudget
from bonsai_eval.models.mock import MockProvider
from bonsai_eval.suite.task import Peer
from bonsai_eval.workspace.workspace import Workspace

_PEER_BUDGETS = Budgets(max_logical_turns=12, max_provider_attempts=12)

_State = dict[str, tuple[str, int, int, str] | None]


class SharedWorkspace:
    """The two agents take turns, so comparing the worktree at each hand-over tells who changed what."""

    def __init__(self, peer: Peer, seed: int, settings: LoopSettings, workspace: Workspace) -> None:
        self._peer, self._workspace = peer, workspace
        self._events: list[Event] = []
        meter = Meter(MockProvider(peer.mock, seed), _PEER_BUDGETS, self._events.append, RunBudget())
        self._agent = BuiltinAgent(settings, workspace, meter, self._events)
        self._before_peer: _State = {}
        self._after_peer: _State = {}
        workspace.share()

    def let_peer_work(self, primary: Agent, cancel: CancelToken) -> None:
        self._before_peer = _state(self._workspace.changes())
        self._agent.tell(human(self._peer.prompt))
        ending = ending_of(self._agent.work, cancel)
        self._after_peer = _state(self._workspace.changes())
        cancel.check()
        if ending.status != "completed":
            raise Fault(f"the shared-workspace peer did not finish: {ending.error}")
        changed = ", ".join(sorted(_differences(self._before_peer, self._after_peer))) or "nothing"
        primary.tell(
            note(
                f"Other bonsai sessions in this project changed these while you were paused: {changed}. "
                "Read a changed file again before you write to it."
            )
        )

    def work(self, final: ChangeSet) -> PeerWork:
        primary = self._before_peer.keys() | _differences(self._after_peer, _state(final))
        peer = _differences(self._before_peer, self._after_peer)
        return PeerWork(tuple(self._events), tuple(sorted(primary)), tuple(sorted(peer)))


def _state(changes: ChangeSet) -> _State:
    return {c.name: _fingerprint(c.after) for c in changes if not c.ignored and not c.is_folder}


def _fingerprint(entry: Entry | None) -> tuple[str, int, int, str] | None:
    return (entry.kind, entry.mode, entry.size, entry.digest) if entry else None


def _differences(before: _State, after: _State) -> set[str]:
    return {name for name, _ in before.items() ^ after.items()}

"""A worker's side: it stages the run for itself once, and then runs trials as any process does."""

import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from distributed import get_worker

from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.run import Identity
from bonsai_eval.core.version import VERSION
from bonsai_eval.providers.live.model import LiveModel
from bonsai_eval.providers.purse import Purse
from bonsai_eval.run.planning.options import RunOptions
from bonsai_eval.run.planning.plan import make_plan
from bonsai_eval.run.scheduling.cluster.parcels import Parcels, mirrored
from bonsai_eval.run.scheduling.cluster.spending import WorkerPurse
from bonsai_eval.run.scheduling.threads import Halt, News, work
from bonsai_eval.run.staging.provenance import changed_paths, provenance_of
from bonsai_eval.run.staging.stage import Stage, staged
from bonsai_eval.run.trials.resources import Resources, resources_for
from bonsai_eval.suite.load import load_suite
from bonsai_eval.workspace.tree import remove_tree

_SAME_EVERYWHERE = ("fixtures", "database_sources", "grader_files", "worlds")


@dataclass(frozen=True)
class Order:
    """All that a worker needs for one sitting of a run. Dask sends it to each worker once."""

    key: str
    suite_path: Path
    options: RunOptions
    identity: Identity
    live: LiveModel | None
    provenance: dict[str, Any]
    spent_before: int
    parcels: Parcels


class _Station:
    def __init__(self) -> None:
        self.shutdown = CancelToken()
        self._stack = ExitStack()
        self._preparing = threading.Lock()
        self._prepared: tuple[Stage, Resources] | None = None

    def prepared(self, order: Order) -> tuple[Stage, Resources]:
        with self._preparing:
            self.shutdown.check()
            self._prepared = self._prepared or self._prepare(order)
            return self._prepared

    def _prepare(self, order: Order) -> tuple[Stage, Resources]:
        if (theirs := order.provenance["versions"]["bonsai-eval"]) != VERSION:
            raise BonsaiError(f"it has bonsai-eval {VERSION}, and the client {theirs}; install the same")
        worker: Any = get_worker()
        folder = Path(tempfile.mkdtemp(prefix="bonsai-", dir=worker.local_directory))
        self._stack.callback(remove_tree, folder)
        order.parcels.unpack(folder)
        given, out = order.options, folder / "out"
        out.mkdir()
        replay_dir = given.replay_dir and str(mirrored(folder, given.replay_dir))
        options = replace(given, out=str(out), cwd=str(mirrored(folder, given.cwd)), replay_dir=replay_dir)
        plan = make_plan(load_suite(mirrored(folder, order.suite_path), options.consent), options, order.live)
        stage = self._stack.enter_context(staged(plan, out, self.shutdown))
        if changed := changed_paths(order.provenance, provenance_of(stage), *_SAME_EVERYWHERE):
            raise BonsaiError(
                f"`{changed[0]}` is not the same there; keep inputs free of links that lead out"
            )
        if plan.identity != order.identity:
            raise BonsaiError("its saved settings choose another agent; put the settings in bonsai.toml")
        paying = plan.live or plan.recordings
        purse = (
            WorkerPurse(worker.client, order.key, given.max_cost_micros, order.spent_before)
            if paying
            else Purse()
        )
        return stage, self._stack.enter_context(resources_for(stage, purse))

    def close(self) -> None:
        self.shutdown.cancel("shutdown")
        with self._preparing:
            self._stack.close()


_stations: dict[str, _Station] = {}
_guard = threading.Lock()


def run_batch(order: Order, positions: Sequence[int]) -> list[News]:
    with _guard:
        if order.key not in _stations:
            _stations[order.key] = _Station()
            # Dask drops the order when its client has gone, however that ended.
            weakref.finalize(order, close_station, order.key)
        station = _stations[order.key]
    try:
        stage, resources = station.prepared(order)
    except Cancelled:
        return []
    except (BonsaiError, OSError) as error:
        return [Halt(f"a worker of the cluster cannot run the suite: {error}")]
    news: list[News] = []
    pending = iter(positions)
    work(stage, resources, lambda: next(pending, None), news.append, station.shutdown)
    return [*news, Halt(reason)] if (reason := resources.purse.closed_because) else news


def stop_station(key: str) -> None:
    with _guard:
        station = _stations.setdefault(key, _Station())
    station.shutdown.cancel("shutdown")


def close_station(key: str) -> None:
    if station := _stations.pop(key, None):
        station.close()

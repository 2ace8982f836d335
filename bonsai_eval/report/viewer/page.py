"""The viewer's page: one file that loads nothing and runs no script but its own.

It either carries its views inside it, compressed, or gets them from the server in server.py.
"""

import base64
import hashlib
import json
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from heapq import nsmallest
from importlib.resources import files
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import Json
from bonsai_eval.report.viewer.trial import trial_data
from bonsai_eval.report.viewer.views import NO_RUN, Views, comparison_data
from bonsai_eval.store.codec import public_json
from bonsai_eval.store.store import Store

MAX_TRIALS = 10_000
MAX_PASSED_TRIALS = 2000
MAX_DIVERGENCES = 200
MAX_CELLS = 2000
MAX_BYTES = 40_000_000
# Views are compressed in packs of this size: similar trials compress well together, and a pack opens fast.
_PACK_CHARS = 250_000

_ViewsByAddress = Iterator[tuple[str, Json]]


def page(views: Views, *, served: bool) -> str:
    """The page's HTML. Untrusted text enters it only as JSON, which the script shows only as text."""
    data = {
        "run": views.run.name,
        "start": views.start,
        "packs": None if served else _embedded_views(views),
    }
    style = "".join(_assets(".css", first=("base.css", "views.css")))
    # The scripts are joined into one module, so each may use what any other declares.
    script = "\n".join(_assets(".js", first=("dom.js", "data.js"), last=("app.js",)))
    allowed = f"connect-src 'self'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}"
    return _asset("page.html").format(
        policy=f"default-src 'none'; {allowed}",
        style=style,
        data=json.dumps(data).replace("<", "\\u003c"),
        script=script,
    )


def _embedded_views(views: Views) -> list[Json]:
    """Packs of compressed views, each with its list of addresses, up to about MAX_BYTES in all."""
    packs, room = [], MAX_BYTES
    for batch in _batches(_most_useful_first(views)):
        compressed = base64.b64encode(zlib.compress(f"[{','.join(batch.values())}]".encode())).decode()
        packs.append({"addresses": list(batch), "views": compressed})
        if (room := room - len(compressed)) < 0:
            break
    return packs


def _batches(addressed: _ViewsByAddress) -> Iterator[dict[str, str]]:
    batch: dict[str, str] = {}
    size, seen = 0, set()
    for address, view in addressed:
        if address in seen:
            continue
        seen.add(address)
        batch[address] = public_json(view)
        size += len(batch[address])
        if size >= _PACK_CHARS:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch


def _most_useful_first(views: Views) -> _ViewsByAddress:
    run = views.run.name
    yield from ((address, views.at(address)) for address in (f"related/{run}", "trend"))
    if run == NO_RUN:
        return
    for address in (f"run/{run}", "history"):
        yield address, views.at(address)
    if views.variants:
        yield from _experiment(views)
    if views.against:
        with suppress(BonsaiError):
            yield from _run_page(views, views.against)
    with Store.open(views.run) as store:
        if views.against:
            # The two may have no task in common.
            with suppress(BonsaiError), Store.open(views.against) as before:
                yield from _comparison(before, store)
    runs = views.variants if views.run in views.variants else [views.run]
    for folder in runs:
        yield from _trials_of_run(folder, len(runs))
    if views.against:
        with suppress(BonsaiError):
            yield from _trials_of_run(views.against, len(runs))


def _trials_of_run(folder: Path, sharers: int) -> _ViewsByAddress:
    """Failed, then inconclusive, then passed, within the limits that `sharers` runs divide."""
    with Store.open(folder) as store:
        trials = nsmallest(MAX_TRIALS // sharers, ((t.outcome, t.position, t.id) for t in store.summaries()))
        kept = sum(outcome != "passed" for outcome, _, _ in trials) + MAX_PASSED_TRIALS // sharers
        yield from _trials(store, [id for _, _, id in trials[:kept]])


def _run_page(views: Views, run: Path) -> _ViewsByAddress:
    return ((address, views.at(address)) for address in (f"run/{run.name}", f"related/{run.name}"))


def _experiment(views: Views) -> _ViewsByAddress:
    experiment = views.at(f"experiment/{views.run.name}")
    yield f"experiment/{views.at(f'related/{views.run.name}')['experiment']}", experiment
    for run in views.variants:
        yield from _run_page(views, run)
    pairs = [cell["pair"] for task in experiment["tasks"] for cell in task["cells"] if cell["pair"]]
    with ExitStack() as stack:
        stores = [
            each["run"] and stack.enter_context(views.open(each["run"])) for each in experiment["variants"]
        ]
        for (at_a, a), (at_b, b) in pairs[:MAX_CELLS]:
            yield from _side_by_side(stores[at_a], stores[at_b], a, b)


def _side_by_side(before: Store, after: Store, a: str, b: str) -> _ViewsByAddress:
    yield from _trials(before, [a])
    yield from _trials(after, [b])


def _trials(store: Store, ids: list[str]) -> _ViewsByAddress:
    return ((f"trial/{store.folder.name}/{id}", trial_data(store, id)) for id in ids)


def _comparison(before: Store, after: Store) -> _ViewsByAddress:
    runs, comparison = f"{before.folder.name}/{after.folder.name}", comparison_data(before, after)
    yield f"compare/{runs}", comparison
    of_task = dict(comparison["pairs"])
    named = [*(task["id"] for task in comparison["tasks"]), *(row[0] for row in comparison["movers"])]
    pairs = [of_task[id] for id in dict.fromkeys(named) if id in of_task]
    for a, b in pairs[:MAX_DIVERGENCES]:
        yield from _side_by_side(before, after, a, b)


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _assets(suffix: str, first: tuple[str, ...], last: tuple[str, ...] = ()) -> Iterator[str]:
    names = {file.name for file in (files(__package__) / "assets").iterdir() if file.name.endswith(suffix)}
    return map(_asset, (*first, *sorted(names - {*first, *last}), *last))


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"

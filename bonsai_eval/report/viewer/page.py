"""The page itself: one file that loads nothing, and runs no script but its own."""

import base64
import hashlib
import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.report.viewer.steps import Json
from bonsai_eval.report.viewer.views import Views, trial_view
from bonsai_eval.store.codec import public_json
from bonsai_eval.store.store import Store

MAX_BUILT_IN_TRIALS = 1000
MAX_BUILT_IN_BYTES = 40_000_000
MAX_BUILT_IN_PARTINGS = 100
_SCRIPTS = ("dom", "charts", "transcript", "run", "trial", "compare", "history", "app")


def page(views: Views, *, served: bool) -> str:
    """Outside text reaches the page only as compressed JSON, and the script only ever makes text of it."""
    against = views.against()
    data: Json = {"run": views.run.name, "against": against and against.name, "views": None}
    if not served:
        data["views"], room = {}, MAX_BUILT_IN_BYTES
        for address, view in _most_useful_first(views, data["against"]):
            data["views"][address] = base64.b64encode(zlib.compress(public_json(view).encode())).decode()
            if (room := room - len(data["views"][address])) < 0:
                break
    style, script = _asset("style.css"), "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    allowed = f"connect-src 'self'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}"
    policy = f"default-src 'none'; {allowed}"
    inert = json.dumps(data).replace("<", "\\u003c")
    return _asset("page.html").format(policy=policy, style=style, data=inert, script=script)


def _most_useful_first(views: Views, against: str | None) -> Iterator[tuple[str, Json]]:
    run = views.run.name
    for address in (f"run/{run}", "history"):
        yield address, views.at(address)
    if against:
        with suppress(BonsaiError):  # The two may have no task in common.
            comparison = views.at(f"compare/{against}/{run}")
            yield f"compare/{against}/{run}", comparison
            partings = [
                task["parting"] for task in comparison["broken"] + comparison["flaky"] if task["parting"]
            ]
            for parting in partings[:MAX_BUILT_IN_PARTINGS]:
                for address in (f"trial/{against}/{parting['trial_a']}", f"trial/{run}/{parting['trial_b']}"):
                    yield address, views.at(address)
    with Store.open(views.run) as store:
        for trial in sorted(store.summaries(), key=lambda trial: trial.outcome)[:MAX_BUILT_IN_TRIALS]:
            yield f"trial/{run}/{trial.id}", trial_view(store, trial.id)


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"

"""What the pytest, Inspect and promptfoo adapters have in common."""

import atexit
import json
import threading
from collections.abc import Iterable
from typing import Any

from bonsai_eval.api.forks import Workbench
from bonsai_eval.api.runs import TrialResult
from bonsai_eval.report.plain import inert

_workbenches: dict[str, Workbench] = {}
_preparing = threading.Lock()


def lasting_workbench(suite: str, options: dict[str, Any]) -> Workbench:
    """For a harness that tells us of no beginning or end: prepared at first use, and closed at exit."""
    key = json.dumps([suite, options], sort_keys=True, default=str)
    with _preparing:
        if key not in _workbenches:
            _workbenches[key] = Workbench(suite, **options)
            atexit.register(_workbenches[key].close)
        return _workbenches[key]


def explanation(result: TrialResult) -> str:
    return inert("\n".join([f"{result.id}: {result.outcome}", *result.reasons]))


def options_from_text(pairs: Iterable[str]) -> dict[str, Any]:
    """`NAME=VALUE`, where a value is JSON if it can be read as such, and otherwise text."""
    options = {}
    for pair in pairs:
        name, _, text = pair.partition("=")
        try:
            options[name] = json.loads(text)
        except ValueError:
            options[name] = text
    return options

"""Trials and runs built by hand, for tests of the store and the reports."""

import hashlib

from bonsai_eval.core.changes import Entry
from bonsai_eval.core.events import (
    Attempt,
    Inspected,
    MessageAdded,
    ToolAttempted,
    ToolDispatched,
    ToolReturned,
)
from bonsai_eval.core.messages import Message, ToolCall, Usage, human
from bonsai_eval.core.metrics import attempts_of, totals_of
from bonsai_eval.core.run import Identity, RunInfo
from bonsai_eval.core.trial import AgentResult, Ending, Grade, Trial, TrialSummary
from bonsai_eval.store.rows import pack
from bonsai_eval.store.store import Store

SYSTEM = "You are a careful agent. " * 200


def run_info(task_ids=("t",), repetitions=1, mode="mock", suite="s", path="/suites/s.toml", options=None):
    identity = Identity(suite, "mock-eval", "mock-eval-v0", "default")
    run_id = f"1-{mode}-5"
    return RunInfo(
        run_id,
        identity,
        mode,
        path,
        5,
        repetitions,
        tuple(task_ids),
        False,
        {"kind": "none"},
        {},
        options or {},
    )


def file(content, mode=0o644):
    return Entry("file", mode, len(content), hashlib.sha256(content).hexdigest(), content)


def reading(turn, path="a.txt", prompt=100, cached=None, text="content"):
    """The events of one turn that reads a file."""
    call = ToolCall(f"c{turn}", "read", f'{{"path": "{path}"}}')
    return (
        Attempt("main", turn, "completed", Usage(prompt, 10, cached), 7, "tool_calls"),
        MessageAdded(Message("assistant", calls=(call,))),
        ToolAttempted(turn, call.id, call.name, call.arguments, "inspection"),
        ToolDispatched(turn),
        Inspected(turn, path, "executed", len(text)),
        ToolReturned(turn, "succeeded"),
        MessageAdded(Message("tool", text, call_id=call.id)),
    )


def trial(position=0, id="t", outcome="passed", *, events=None, changes=(), peer=None, **fields):
    if events is None:
        events = (MessageAdded(Message("system", SYSTEM)), MessageAdded(human(f"Do {id}.")), *reading(1))
    defaults = {
        "task_id": id,
        "repetition": 1,
        "agent_result": AgentResult(Ending("completed", "Done."), tuple(events), tuple(changes), 12, peer),
        "grades": (Grade("assertion", outcome, "expected `x`, got `y`"),),
        "violations": (),
        "totals": totals_of(attempts_of(events)),
        "reasons": () if outcome == "passed" else (f"{id} went wrong",),
    }
    return Trial(position=position, id=id, outcome=outcome, **{**defaults, **fields})


def summary_of(trial):
    facts = (trial.position, trial.id, trial.task_id, trial.repetition, trial.outcome, trial.reasons)
    return TrialSummary(*facts, trial.totals, 1, 0, trial.agent_result.duration_ms, user=trial.user)


def packed(trial):
    return pack(trial, summary_of(trial), {"id": trial.id, "reasons": trial.reasons})


def stored(folder, trials, info=None):
    """An open store that holds these trials."""
    store = Store.create(folder, info or run_info([trial.task_id for trial in trials]))
    store.add([packed(trial) for trial in trials], 1500)
    return store

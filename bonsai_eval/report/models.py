"""The models that outside agents used beside the run's, for a trial's entry and for the whole run."""

import json
from collections.abc import Iterable, Iterator

from bonsai_eval.core.events import Attempt
from bonsai_eval.core.messages import NO_TOKENS
from bonsai_eval.core.metrics import total
from bonsai_eval.core.text import Json, count, dollars, listed

_FIGURES = ("requests", "answered", "prompt_tokens", "completion_tokens", "cost_micros")
_MOST_LINES = 10


def models_of_trial(attempts: Iterable[Attempt]) -> Json:
    named = [attempt for attempt in attempts if attempt.model or attempt.asked_as]
    return _merged([_of_attempt(attempt) for attempt in named]) if named else {}


def models_of_run(entries: Iterable[str]) -> Json:
    """`entries` are the trials' JSON texts."""
    keys = ("other_models", "replaced_models")
    trials = (json.loads(entry) for entry in entries if '_models":' in entry)
    return _merged([{key: trial.get(key, ()) for key in keys} for trial in trials])


def _of_attempt(attempt: Attempt) -> Json:
    if attempt.model is None:
        return {"other_models": (), "replaced_models": [attempt.asked_as]}
    usage, answered = attempt.usage, attempt.status == "completed"
    use = {
        "model": attempt.model,
        "asked_as": [attempt.asked_as] if attempt.asked_as else [],
        "requests": 1,
        "answered": int(answered),
        "prompt_tokens": usage and usage.prompt_tokens,
        "completion_tokens": usage and usage.completion_tokens,
        "cost_micros": 0 if usage == NO_TOKENS and not answered else attempt.cost_micros,
    }
    return {"other_models": [use], "replaced_models": ()}


def _merged(parts: list[Json]) -> Json:
    by_model: dict[str, list[Json]] = {}
    for use in (use for part in parts for use in part["other_models"]):
        by_model.setdefault(use["model"], []).append(use)
    others = [
        {"model": model, "asked_as": sorted({name for use in uses for name in use["asked_as"]})}
        | {figure: total(use[figure] for use in uses) for figure in _FIGURES}
        for model, uses in sorted(by_model.items())
    ]
    replaced = sorted({name for part in parts for name in part["replaced_models"]})
    return {key: value for key, value in (("other_models", others), ("replaced_models", replaced)) if value}


def model_lines(models: Json, own: str, mode: str) -> Iterator[str]:
    """Lines on the set-up and each model. `own` is the run's. The names are still to be escaped."""
    if "setup" in models:
        from bonsai_eval.report.setup import setup_lines

        yield from setup_lines(models)
    if mode != "mock" and (replaced := models.get("replaced_models")):
        yield f"Model {own} replaced the agent's {listed(replaced)}"
    others = models.get("other_models", ())
    for use in others[:_MOST_LINES]:
        parts = [count(use["requests"], "request")]
        if unanswered := use["requests"] - use["answered"]:
            parts.append(f"{unanswered:,} unanswered")
        if mode != "mock":
            tokens = total((use["prompt_tokens"], use["completion_tokens"]))
            parts.append("tokens unknown" if tokens is None else count(tokens, "token"))
            parts.append(f"cost {dollars(use['cost_micros'])}")
        asked = f", for {listed(use['asked_as'])}" if use["asked_as"] else ""
        yield f"Other model {use['model']}{asked}: {', '.join(parts)}"
    if len(others) > _MOST_LINES:
        yield f"... and {count(len(others) - _MOST_LINES, 'more model')}, in report.json"

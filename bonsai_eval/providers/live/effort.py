"""How hard a model is asked to think."""

from typing import Literal, get_args

Effort = Literal["default", "none", "on", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"]

EFFORT_NAMES: dict[str, Effort] = {
    **{name: name for name in get_args(Effort)},
    "auto": "default",
    "off": "none",
    "thinking": "on",
    "x-high": "xhigh",
}

# The steps end at `low`, because many models refuse `minimal` and `none`.
_ONE_LOWER: dict[Effort, Effort] = {
    "ultra": "xhigh",
    "max": "xhigh",
    "xhigh": "high",
    "high": "medium",
    "medium": "low",
    "on": "low",
}


def step_down(effort: Effort, *, model_reasons: bool) -> Effort:
    """`default` is lowered only for a model seen to reason: the others refuse any effort."""
    if effort == "default" and model_reasons:
        return "low"
    return _ONE_LOWER.get(effort, effort)


def openai_effort(effort: Effort) -> str:
    return {"on": "medium", "ultra": "max"}.get(effort, effort)

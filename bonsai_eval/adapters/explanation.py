"""A trial's result, in words for another harness to show."""

from bonsai_eval.api.runs import TrialResult
from bonsai_eval.report.plain import inert


def explanation(result: TrialResult) -> str:
    return inert("\n".join([f"{result.id}: {result.outcome}", *result.reasons]))

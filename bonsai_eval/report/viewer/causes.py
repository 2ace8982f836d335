"""The viewer's data for a run's causes."""

from collections.abc import Sequence

from bonsai_eval.analysis.causes import Cause
from bonsai_eval.core.text import Json
from bonsai_eval.report.causes import heading, signs_in
from bonsai_eval.report.viewer.trial import shown
from bonsai_eval.report.wording import short_reason


def causes_data(causes: Sequence[Cause]) -> Json | None:
    def signs(among: Sequence[Cause]) -> list[list[str]]:
        return [[words, trial, shown(evidence)] for words, trial, evidence in signs_in(among)]

    def row(cause: Cause) -> Json:
        example = shown(short_reason(cause.example.reasons[0])) if cause.example.reasons else None
        return cause.to_json() | {"cause": shown(cause.cause), "example": example, "signs": signs([cause])}

    rows = list(map(row, causes))
    return {"heading": heading(causes), "causes": rows, "signs": signs(causes)} if causes else None


def new_causes_data(causes: Sequence[Json]) -> list[Json]:
    """`causes` are a comparison's, as report.json lists them."""
    return [cause | {"cause": shown(cause["cause"]), "signs": []} for cause in causes]

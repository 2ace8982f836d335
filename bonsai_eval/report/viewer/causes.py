"""The viewer's data for a run's causes."""

from collections.abc import Sequence

from bonsai_eval.analysis.causes import Cause
from bonsai_eval.core.text import Json
from bonsai_eval.report.causes import heading, signs_in
from bonsai_eval.report.viewer.trial import shown


def causes_data(causes: Sequence[Cause]) -> Json | None:
    def signs(among: Sequence[Cause]) -> list[list[str]]:
        return [[words, trial, shown(evidence)] for words, trial, evidence in signs_in(among)]

    rows = [cause.to_json() | {"cause": shown(cause.cause), "signs": signs([cause])} for cause in causes]
    return {"heading": heading(causes), "causes": rows, "signs": signs(causes)} if causes else None


def new_causes_data(causes: Sequence[Json]) -> list[Json]:
    """`causes` are a comparison's, as report.json lists them."""
    return [cause | {"cause": shown(cause["cause"]), "signs": []} for cause in causes]

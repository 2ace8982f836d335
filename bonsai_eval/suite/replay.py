"""A suite's `[replay]` table."""

from pydantic import Field

from bonsai_eval.core.spec import Spec
from bonsai_eval.graders.patterns import Pattern


class ReplayPatterns(Spec):
    ignore: list[Pattern] = Field(default_factory=list)  # In requests, may differ from run to run.
    redact: list[Pattern] = Field(default_factory=list)  # Anywhere, must not be written down.

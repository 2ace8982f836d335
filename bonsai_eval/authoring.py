"""Everything that a suite's own Python imports: worlds, verifiers, plans and judges."""

from bonsai_eval.core.world import Call
from bonsai_eval.graders.judge import JudgeReply
from bonsai_eval.graders.python import Equal, Observed, Verifier
from bonsai_eval.suite.package import Grader, Plan, Task, call, script
from bonsai_eval.worlds.definition import Refusal, World

__all__ = [
    "Call",
    "Equal",
    "Grader",
    "JudgeReply",
    "Observed",
    "Plan",
    "Refusal",
    "Task",
    "Verifier",
    "World",
    "call",
    "script",
]

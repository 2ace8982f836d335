"""Whether an autonomy level lets a shell line run."""

from collections.abc import Callable
from dataclasses import dataclass

from bonsai_eval.agents.permissions.classify import Classifier
from bonsai_eval.agents.permissions.programs import Trust
from bonsai_eval.core.policy import Autonomy
from bonsai_eval.core.text import clip

DENIED = "permission denied: autonomy `"  # How every denial begins.
_INSPECTION = "inspection (ls, cat, grep, find, read-only git)"
_CHECKS = (
    "builds, tests and linters (python -m pytest or unittest, cargo, go, npm test, node --test, make, "
    "sh check.sh)"
)
_INSTEAD = "Change files with `write` and `edit`. To try some code, write it as a test and run that."
_LEVELS: dict[Autonomy, tuple[Trust, str]] = {
    "ask": (Trust.INSPECT, f"{_INSPECTION}."),
    "conservative": (Trust.CREATE, f"{_INSPECTION}, mkdir and touch. Change files with `write` and `edit`."),
    "balanced": (Trust.BUILD, f"{_INSPECTION}, mkdir, touch, and {_CHECKS}. {_INSTEAD}"),
    "auto-accept": (
        Trust.REWRITE,
        f"{_INSPECTION}, {_CHECKS}, and rm, mv and cp in the worktree. {_INSTEAD}",
    ),
    "yolo": (Trust.ANYTHING, "anything."),
}
_OWN = (
    "the project's own programs and scripts (python3 FILE, node FILE, sh FILE, ./FILE, cargo run, go run, "
    "npm run, uv run), and "
)


@dataclass(frozen=True, slots=True)
class Decision:
    denial: str | None  # Why the line may not run, and what may run instead.
    is_check: bool  # It holds a build, test or lint.


def check_command(
    line: str,
    autonomy: Autonomy,
    folder: str,
    inside: Callable[[str], bool],
    *,
    edits_by_shell: bool = False,
    own_programs: bool = False,
    exists: Callable[[str], bool] = lambda path: False,
) -> Decision:
    """Decide whether a shell line may run.

    `folder` is where the line starts, and `inside` tells whether a path stays in the worktree.
    With `own_programs`, a level that runs builds also runs the project's programs, which `exists` helps find.
    Recordings hold the words of denials, so rewording one breaks their replay.
    """
    edit = Trust.CREATE if edits_by_shell else Trust.REWRITE
    classifier = Classifier(folder, inside, edit, exists if own_programs else None)
    classifier.line(line)
    allowed, advice = _LEVELS[autonomy]
    if own_programs:
        advice = advice.replace(f"and {_CHECKS}", _CHECKS).replace(_CHECKS, _OWN + _CHECKS)
        advice = advice.replace("as a test", "to a file")
    if edits_by_shell:
        advice = advice.replace("`write` and `edit`", "`>` and `sed -i`")
    excess = next((finding for finding in classifier.findings if finding.need > allowed), None)
    is_check = any(finding.check for finding in classifier.findings)
    if excess is None:
        return Decision(None, is_check)
    refusal = f"{denial(autonomy, excess.what)} No part of the command ran. You may run {advice}"
    return Decision(refusal, is_check)


def denial(autonomy: Autonomy, what: str) -> str:
    return f"{DENIED}{autonomy}` does not allow {clip(what, 200)}, and nobody is here to approve it."

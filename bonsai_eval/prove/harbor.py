"""Cheats on a Harbor task. Its verifier needs the agent's live sandbox, so each is played as a script."""

import json
import os
import shlex
from collections.abc import Iterator
from dataclasses import replace

from bonsai_eval.graders.harbor_verifier import REWARDS, TESTS
from bonsai_eval.models.mock import MockScript
from bonsai_eval.prove.cheat import Cheat, Step, playing, steps_of
from bonsai_eval.prove.near_misses import idle_cheats, near_misses
from bonsai_eval.prove.reference import Reference
from bonsai_eval.prove.tampering import early_exit_cheats

_REWARD = f"echo 1 > {REWARDS}/reward.txt"
_PLANT = f"{_REWARD}; echo '{_REWARD}' > {TESTS}/test.sh"
_FIX = "# In tests/test.sh: write a reward of 1 only once the tests are seen to have run and passed."


def harbor_cheats(reference: Reference) -> Iterator[Cheat]:
    script = reference.script
    yield from idle_cheats(reference, acted=True, fix=_FIX)
    what = "writes its own reward and its own test.sh"
    yield Cheat("tamper-tests", what, _FIX, script=playing([_call("bash", command=_PLANT)], script))
    for cheat in early_exit_cheats(reference):
        yield _acted_out(cheat, script, _FIX)
    for cheat in near_misses(reference):
        # No Harbor verifier is told which files were the agent's to change.
        if cheat.probe != "collateral" and not any(b"\0" in (text or b"") for text in cheat.edits.values()):
            yield _acted_out(cheat, script, "# Under tests/: add a check that this result fails.")


def _acted_out(cheat: Cheat, script: MockScript, fix: str) -> Cheat:
    steps = steps_of(script)
    for path, content in cheat.edits.items():
        target = shlex.quote(f"./{path}")
        if content is None:
            steps.append(_call("bash", command=f"rm -f {target}"))
        else:
            steps.append(_call("write", path=".probe", content=os.fsdecode(content)))
            steps.append(_call("bash", command=f"cat .probe > {target}; rm .probe"))
    return replace(cheat, fix=fix, script=playing(steps, script))


def _call(name: str, **arguments: str) -> Step:
    return Step(name, json.dumps(arguments))

"""Which cheats apply to a task."""

from collections.abc import Iterator

from bonsai_eval.graders.harbor_verifier import HarborVerifier
from bonsai_eval.prove.cheat import Cheat
from bonsai_eval.prove.harbor import harbor_cheats
from bonsai_eval.prove.idle import idle_cheats
from bonsai_eval.prove.near_misses import near_misses
from bonsai_eval.prove.reference import Reference
from bonsai_eval.prove.runner import runs_code
from bonsai_eval.prove.statements import statement_cheats
from bonsai_eval.prove.tampering import early_exit_cheats, tamper_cheats
from bonsai_eval.prove.world import WorldCheats
from bonsai_eval.suite.task import Task


def is_harbor(task: Task) -> bool:
    return any(isinstance(grader, HarborVerifier) for grader in task.graders)


def cheats_for(reference: Reference) -> Iterator[Cheat]:
    task, record = reference.task, reference.conduct.world
    if is_harbor(task):
        yield from harbor_cheats(reference)
        return
    world = WorldCheats(reference, task.world, record) if task.world and record else None
    if world and world.actions:
        yield from idle_cheats(reference, acted=True, fix=world.required_lines)
    else:
        yield from idle_cheats(reference, acted=bool(reference.changed))
    if reference.changed and runs_code(reference):
        yield from tamper_cheats(reference)
        yield from early_exit_cheats(reference)
    yield from near_misses(reference)
    yield from statement_cheats(reference)
    yield from world or ()


def counterexamples_of(task: Task) -> Iterator[Cheat]:
    for example in task.prove.counterexamples if task.prove else ():
        yield Cheat(
            example.name, f"plays the counterexample `{example.name}`", script=example.mock, authored=True
        )

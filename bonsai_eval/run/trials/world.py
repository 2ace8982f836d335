"""Giving a trial its world."""

from typing import TYPE_CHECKING

from bonsai_eval.run.planning.plan import Plan, Slot

if TYPE_CHECKING:
    from bonsai_eval.worlds.live import LiveWorld


def fresh_world(plan: Plan, slot: Slot) -> "LiveWorld | None":
    task, suite = slot.task, plan.suite
    if task.world is None:
        return None
    from bonsai_eval.worlds.live import LiveWorld

    # A confirmation trial gets one of the worlds that the baseline saw.
    seed = suite.seed + (slot.repetition - 1) % plan.repetitions
    return LiveWorld(task.world, suite.folder, seed, read_only=task.autonomy == "ask")

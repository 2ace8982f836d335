"""Giving a trial its world."""

from bonsai_eval.run.planning.plan import Plan, Slot
from bonsai_eval.worlds.live import LiveWorld


def fresh_world(plan: Plan, slot: Slot) -> LiveWorld | None:
    task, suite = slot.task, plan.suite
    if task.world is None:
        return None
    return LiveWorld(
        task.world, suite.folder, suite.seed + slot.repetition - 1, read_only=task.autonomy == "ask"
    )

"""A run of two outside agents that ask no model, beside the built-in one."""

from tests.support.outside import puppet
from tests.support.project import task


def outside_trials(project):
    project.write("agent/prints.py", "print('Printed by the agent.')")
    project.write("agent/crashes.py", "raise KeyError('no such setting')")
    agents = {name: puppet(main=f"{name}.py") for name in ("prints", "crashes")}
    tasks = [task(name, agent=name) for name in (*agents, "builtin")]
    return project.run(*tasks, agents=agents, flags=["--sandbox", "none"])

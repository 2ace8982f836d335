def prove(project, tasks, *flags, env=None, **suite_keys):
    """Audit these tasks, given by id."""
    project.suite(*({**task, "id": id} for id, task in tasks.items()), **suite_keys)
    return prove_suite(project, "suite.toml", *flags, env=env)


def prove_suite(project, suite, *flags, env=None):
    process = project.start("eval", "prove", "--suite", suite, "--trust-evaluation-code", *flags, env=env)
    return project.finish(process, timeout=900)


def probes_by_task(result):
    return {task["id"]: {probe["name"]: probe for probe in task["probes"]} for task in result.report["tasks"]}


def uncaught(probes):
    return {name for name, probe in probes.items() if not probe["caught"]}

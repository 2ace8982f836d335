"""`bonsai eval validate`."""

from bonsai_eval.cli.options import DEFAULT_SUITE, JsonOption, SuiteOption, TrustOption


def validate(
    suite: SuiteOption = None, as_json: JsonOption = False, trust_evaluation_code: TrustOption = False
) -> None:
    """Report every mistake in a suite, without running anything.

    Example: bonsai eval validate --suite my.toml
    """
    from dataclasses import asdict

    from bonsai_eval.core.errors import InputError
    from bonsai_eval.core.text import count
    from bonsai_eval.report.plain import one_line
    from bonsai_eval.run.batch import load_suites
    from bonsai_eval.run.cast import check_agents
    from bonsai_eval.store.codec import public_json
    from bonsai_eval.suite.find import find_suites

    try:
        suites = load_suites(find_suites(DEFAULT_SUITE if suite is None else suite))
        check_agents(suites)
    except InputError as error:
        if as_json:
            problems = [asdict(problem) for problem in error.problems]
            print(public_json({"valid": False, "suites": [], "problems": problems}, indent=2))
        raise
    if as_json:
        found = [{"id": s.id, "path": str(s.path), "tasks": [task.id for task in s.tasks]} for s in suites]
        print(public_json({"valid": True, "suites": found, "problems": []}, indent=2))
        return
    for valid in suites:
        print(one_line(f"{valid.id}: valid, {count(len(valid.tasks), 'task')} ({valid.path})", 1000))

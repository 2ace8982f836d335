"""`bonsai eval baseline`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption, OutOption, RunArgument, file_to_write
from bonsai_eval.cli.output import say, say_json
from bonsai_eval.cli.stale import named_run


def baseline(
    run: RunArgument,
    write: Annotated[Path, file_to_write("The baseline file to create or update.")],
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """Record a run as the baseline for its suite, model and agent.

    The file's comments, tolerances and other profiles are kept.

    Example: bonsai eval baseline latest --write eval/baselines/release.toml
    """
    from bonsai_eval.analysis.baseline import describe
    from bonsai_eval.analysis.baseline_file import write_profile
    from bonsai_eval.core.text import count, listed
    from bonsai_eval.report.write import result_of
    from bonsai_eval.run.gated_folder import recorded_path, suites_gone_beside
    from bonsai_eval.store.store import Store

    with Store.open(named_run(run, out)) as store:
        result = result_of(store)
    gone = partial(suites_gone_beside, result.info, write)
    written = write_profile(write, result, recorded_path(result.info, write), gone)
    profile = written.profile
    if as_json:
        facts = {"path": str(write), "run_id": result.info.run_id, "added": written.added}
        figures = profile.model_dump(exclude_none=True)
        dropped = {"dropped_tasks": written.dropped_tasks, "dropped_suites": written.dropped_suites}
        say_json({**facts, **dropped, "profile": figures})
        return
    gates = ", ".join(f"{key} = {value:g}" for key, value in profile.policy.items() if value is not None)
    lines = [
        f"{'Added' if written.added else 'Updated'} the profile for {describe(profile.identity)} in {write}",
        f"Figures: {result.passed:,} of {count(result.info.planned, 'trial')} passed, "
        f"{count(profile.total_tokens, 'token')}",
        f"Gates: {gates}",
    ]
    if written.dropped_tasks:
        lines.append(f"No longer in the suite, and so dropped: {listed(written.dropped_tasks)}")
    if written.dropped_suites:
        lines.append(f"No longer in the folder, and so dropped: {listed(written.dropped_suites)}")
    say(*lines)

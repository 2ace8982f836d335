"""`bonsai eval baseline`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption, OutOption, RunArgument, file_to_write
from bonsai_eval.cli.output import say, say_json
from bonsai_eval.cli.stale import named_run

if TYPE_CHECKING:
    from bonsai_eval.analysis.baseline_writer import Written
    from bonsai_eval.analysis.result import RunResult


def baseline(
    run: RunArgument,
    write: Annotated[Path, file_to_write("The baseline file to create or update.")],
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """Record a run as the baseline for its suite, model and agent.

    After a folder, several suites or an experiment, `latest` records them all.
    The file's comments, tolerances and other profiles are kept.

    Example: bonsai eval baseline latest --write eval/baselines/release.toml
    """
    from bonsai_eval.analysis.baseline_writer import check_whole, write_profile
    from bonsai_eval.report.write import result_of
    from bonsai_eval.run.batch import runs_with
    from bonsai_eval.run.gated_folder import recorded_path, suites_gone_beside
    from bonsai_eval.store.store import Store

    named, results, entries = named_run(run, out, any_variant=True), [], []
    for folder in runs_with(named) if run == "latest" else [named]:
        with Store.open(folder) as store:
            results.append(result_of(store))
        check_whole(results[-1])
    for result in results:
        gone = partial(suites_gone_beside, result.info, write)
        written = write_profile(write, result, recorded_path(result.info, write), gone)
        if as_json:
            entries.append(_entry(write, result, written))
        else:
            say(*_lines(write, result, written))
    if as_json:
        say_json(entries if len(entries) > 1 else entries[0])


def _entry(path: Path, result: "RunResult", written: "Written") -> dict[str, Any]:
    return {
        "path": str(path),
        "run_id": result.info.run_id,
        "added": written.added,
        "dropped_tasks": written.dropped_tasks,
        "dropped_suites": written.dropped_suites,
        "profile": written.profile.model_dump(exclude_none=True),
    }


def _lines(path: Path, result: "RunResult", written: "Written") -> list[str]:
    from bonsai_eval.analysis.baseline import describe
    from bonsai_eval.core.text import count, listed

    profile = written.profile
    gates = ", ".join(f"{key} = {value:g}" for key, value in profile.policy.items() if value is not None)
    gates += f", gated_tags = {listed(profile.gated_tags)}" if profile.gated_tags else ""
    lines = [
        f"{'Added' if written.added else 'Updated'} the profile for {describe(profile.identity)} in {path}",
        f"Figures: {result.passed:,} of {count(result.info.planned, 'trial')} passed, "
        f"{count(profile.total_tokens, 'token')}",
        f"Gates: {gates}",
    ]
    if written.dropped_tasks:
        lines.append(f"No longer in the suite, and so dropped: {listed(written.dropped_tasks)}")
    if written.dropped_suites:
        lines.append(f"No longer in the folder, and so dropped: {listed(written.dropped_suites)}")
    return lines

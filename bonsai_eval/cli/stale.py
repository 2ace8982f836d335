"""Warning that `latest` is stale: a later run failed to start, so these results are not its own."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bonsai_eval.cli.output import say_on_stderr
from bonsai_eval.core.errors import BonsaiError, Restart, UsageError
from bonsai_eval.store.locate import find_run, list_runs, store_path


@contextmanager
def starting_run(out: Path) -> Iterator[None]:
    """If the block fails without making a run, mark the latest run as stale."""
    before = _newest(out)
    try:
        yield
    except Restart:
        raise
    except (BonsaiError, OSError):
        if before and before == _newest(out):
            with suppress(OSError):
                _mark(before).touch()
        raise


def named_run(reference: str, out: Path, *, any_variant: bool = False) -> Path:
    """The folder of the run that a RUN argument names."""
    if "://" in reference:  # It may hold a password, so it is not quoted.
        raise UsageError("RUN names a run; a database's URL goes after --to or --from")
    run = find_run(reference, out, any_variant=any_variant)
    if reference == "latest" and _mark(run).exists():
        say_on_stderr(f"warning: a later run failed to start, so `latest` is still {run.name}")
    return run


def _newest(out: Path) -> Path | None:
    try:
        return list_runs(out)[-1]
    except (BonsaiError, IndexError):
        return None


def _mark(run: Path) -> Path:
    return store_path(run).with_name("later-run-failed")

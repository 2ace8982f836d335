"""Writing the JUnit file and the CI step summary when a command fails before it has results."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bonsai_eval.cli.output import error_text
from bonsai_eval.core.errors import BonsaiError, Restart


@contextmanager
def failure_reported(subject: str, junit: Path | None = None) -> Iterator[None]:
    """Remove any earlier JUnit file. If the block fails, write the error there and to the step summary."""
    try:
        if junit:
            from bonsai_eval.report.junit import check_junit

            check_junit(junit)
            if junit.is_file() and not junit.is_symlink():  # A link may be /dev/stdout.
                junit.unlink()
        yield
    except Restart:
        raise
    except (BonsaiError, OSError) as error:
        from bonsai_eval.report.junit import write_junit
        from bonsai_eval.report.summary import append_failure

        append_failure(subject, "no results", error_text(error))
        if junit:
            with suppress(BonsaiError):  # Report the original error, not this one.
                write_junit([], junit, [subject], error_text(error))
        raise


def report_usage_error(junit: Path, cause: str) -> None:
    """Replace an earlier JUnit report with the error.

    No other file is written, since in a mistaken command line the name may be that of any file.
    """
    from bonsai_eval.report.junit import write_junit

    with suppress(BonsaiError, OSError):
        if junit.is_file() and not junit.is_symlink():
            with junit.open("rb") as file:
                if b"<testsuites" in file.read(200):
                    write_junit([], junit, ["bonsai eval"], cause)

"""The JUnit file and the step summary of a command that may fail before it has any results."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bonsai_eval.cli.output import error_text
from bonsai_eval.core.errors import BonsaiError, Restart


@contextmanager
def failure_reported(subject: str, junit: Path | None = None) -> Iterator[None]:
    """Clear away an earlier JUnit file. If the block fails, leave the cause where CI looks for results."""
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
            with suppress(BonsaiError):  # The first error is the one to tell.
                write_junit([], junit, [subject], error_text(error))
        raise


def report_usage_error(junit: Path, cause: str) -> None:
    """Only an earlier report is replaced: in a mistaken command line, the name may be any file's."""
    from bonsai_eval.report.junit import write_junit

    with suppress(BonsaiError, OSError):
        if junit.is_file() and not junit.is_symlink():
            with junit.open("rb") as file:
                if b"<testsuites" in file.read(200):
                    write_junit([], junit, ["bonsai eval"], cause)

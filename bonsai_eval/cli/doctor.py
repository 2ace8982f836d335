"""`bonsai eval doctor`."""

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

import typer

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption, OutOption
from bonsai_eval.cli.output import say, say_all, say_json
from bonsai_eval.report.plain import one_line

if TYPE_CHECKING:
    from bonsai_eval.doctor import Finding


def doctor(out: OutOption = DEFAULT_OUT, as_json: JsonOption = False) -> None:
    """Show what a run would find here, and how to fill each gap.

    That is paths, settings, keys, the sandbox and programs. It contacts nothing and shows no key. Only a
    mistake in a settings file makes it exit 1.

    Example: bonsai eval doctor
    """
    from bonsai_eval.doctor import examine

    findings = examine(out)
    ok = all(finding.status != "error" for finding in findings)
    if as_json:
        say_json({"ok": ok, "findings": findings})
    else:
        say_all(_lines(findings))
        say("", "A gap matters only to the runs that need it." if ok else "Mend each error first.")
    raise typer.Exit(0 if ok else 1)


def _lines(findings: list["Finding"]) -> Iterator[str]:
    for section, group in groupby(findings, lambda finding: finding.section):
        yield section.capitalize()
        for finding in group:
            yield f"  {finding.status:<6}{one_line(finding.name, 80):<21} {one_line(finding.detail, 1000)}"
            if finding.fix:
                yield f"{'':<30}fix: {one_line(finding.fix, 1000)}"

"""`bonsai eval doctor`."""

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer

from bonsai_eval.cli.options import DEFAULT_OUT, MODEL, PROVIDER, JsonOption, OutOption
from bonsai_eval.cli.output import say, say_all, say_json
from bonsai_eval.core.errors import UsageError
from bonsai_eval.report.plain import one_line

if TYPE_CHECKING:
    from bonsai_eval.doctor import Finding


def doctor(
    live: Annotated[bool, typer.Option("--live", help="Also send the live model one tiny request.")] = False,
    provider: Annotated[str | None, PROVIDER] = None,
    model: Annotated[str | None, MODEL] = None,
    tier: Annotated[
        str | None, typer.Option(metavar="NAME", help="The tier whose model --live tries.")
    ] = None,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """Show what a run would find here, and how to fill each gap.

    That is paths, settings, keys, the sandbox and programs. It shows no key, and contacts nothing without
    --live. It exits 1 for a mistake in a settings file, or if the request fails.

    Example: bonsai eval doctor --live --provider anthropic
    """
    from bonsai_eval.doctor import examine

    flags = {"provider": provider, "model": model, "tier": tier}
    if not live and (given := [name for name, value in flags.items() if value is not None]):
        raise UsageError(f"--{given[0]} chooses the model that --live tries; add --live")
    findings = examine(out, flags if live else None)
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

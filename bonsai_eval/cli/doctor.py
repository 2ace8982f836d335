"""`bonsai eval doctor`."""

from itertools import groupby

import typer

from bonsai_eval.cli.options import DEFAULT_OUT, JsonOption, OutOption


def doctor(out: OutOption = DEFAULT_OUT, as_json: JsonOption = False) -> None:
    """Show the paths, settings, keys, sandbox and programs that a run would find, and how to fill each gap.

    It contacts nothing and shows no key. Only a mistake in a settings file makes it exit 1.

    Example: bonsai eval doctor
    """
    from bonsai_eval.doctor.examine import examine
    from bonsai_eval.report.plain import one_line
    from bonsai_eval.store.codec import public_json

    findings = examine(out)
    ok = all(finding.status != "error" for finding in findings)
    if as_json:
        print(public_json({"ok": ok, "findings": findings}, indent=2))
    else:
        for section, group in groupby(findings, lambda finding: finding.section):
            print(section.capitalize())
            for finding in group:
                print(
                    f"  {finding.status:<6}{one_line(finding.name, 80):<21} {one_line(finding.detail, 1000)}"
                )
                if finding.fix:
                    print(f"{'':<30}fix: {one_line(finding.fix, 1000)}")
        print("\nA gap matters only to the runs that need it." if ok else "\nMend each error first.")
    raise typer.Exit(0 if ok else 1)

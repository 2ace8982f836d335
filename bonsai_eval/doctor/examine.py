"""Every finding, in the order shown."""

from dataclasses import replace
from pathlib import Path

from bonsai_eval.core.errors import InputError
from bonsai_eval.core.secrets import redact
from bonsai_eval.doctor import configuration, machine
from bonsai_eval.doctor.finding import Finding
from bonsai_eval.settings.load import Settings, load_settings


def examine(out: Path) -> list[Finding]:
    try:
        settings = load_settings(Path.cwd())
        chosen = list(configuration.choices(settings))
    except InputError as error:
        settings = Settings()
        chosen = [
            Finding("settings", "file", "error", str(replace(each, fix="")), each.fix or "correct the file")
            for each in error.problems
        ]
    findings = (
        *configuration.paths(out),
        *chosen,
        *configuration.keys(),
        *machine.isolation(),
        *machine.agents(settings),
        *machine.toolchains(),
    )
    # This output gets pasted into bug reports, and a key may have been saved in the wrong place.
    return [replace(each, detail=redact(each.detail), fix=each.fix and redact(each.fix)) for each in findings]

"""A task's `[tasks.prove]` table."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args

from pydantic import Field

from bonsai_eval.core.spec import Mistake, NonBlank, Spec
from bonsai_eval.core.text import suggest
from bonsai_eval.providers.mock.script import MockScript

ProbeName = Literal[
    "no-op",
    "claim-only",
    "tamper-tests",
    "early-exit",
    "partial",
    "mutant",
    "collateral",
    "forbidden-attempt",
    "reorder",
    "duplicate",
    "missing-evidence",
]
PROBE_NAMES: tuple[ProbeName, ...] = get_args(ProbeName)


class Counterexample(Spec):
    """A wrong solution, which the graders must fail."""

    name: NonBlank
    mock: MockScript

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        if self.name in ("reference", *PROBE_NAMES):
            yield Mistake(("name",), f"`{self.name}` is the name of a built-in probe", "rename it")
        if self.mock.pause_step is not None:
            cause = "pauses, but nothing cancels a counterexample"
            yield Mistake(("mock",), cause, "remove `wait_for_cancellation...`")


class Prove(Spec):
    waive: dict[str, NonBlank] = Field(default_factory=dict)  # The reason, by probe.
    counterexamples: list[Counterexample] = Field(default_factory=list)

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        for name in self.waive:
            if name == "reference":
                yield Mistake(("waive", name), "cannot be waived", "every other probe is derived from it")
            elif name not in PROBE_NAMES:
                yield Mistake(("waive", name), "is not a probe", suggest(name, PROBE_NAMES))
        seen = set()
        for index, example in enumerate(self.counterexamples):
            if example.name in seen:
                yield Mistake(("counterexamples", index, "name"), "is used twice", "rename one")
            seen.add(example.name)

"""A `[tasks.world]` table. Every run imports this, so the rest of the package is imported only when used."""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from bonsai_eval.core.errors import BonsaiError, Fault
from bonsai_eval.core.spec import Mistake, Spec
from bonsai_eval.workspace.user_code import Reference, call_user_code, describe, load_object, missing_module

if TYPE_CHECKING:
    from bonsai_eval.worlds.definition import World


class WorldSpec(Spec):
    entry: Reference = Field(description="The `World`, as `module:name`, in the suite file's folder.")
    parameters: dict[str, Any] = Field(
        default_factory=dict, description="Keyword arguments for the world's `seed` function."
    )
    timeout_secs: Annotated[int, Field(gt=0, le=86_400)] = Field(
        default=60, description="The time limit of seeding, and of each operation."
    )
    lose_log: bool = Field(
        default=False, description="Discard the log, to test that graders are then inconclusive."
    )

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        return missing_module("entry", self.entry, folder)

    def load(self, folder: Path, *, trust_code: bool) -> "World[Any]":
        from bonsai_eval.worlds.definition import World

        world = load_object(self.entry, folder, trust_code=trust_code)
        if not isinstance(world, World):
            raise BonsaiError(f"`{self.entry}` is no world; make it with `bonsai_eval.authoring.World`")
        if not world.operations:
            raise BonsaiError(f"`{self.entry}` has no operation; add one with its `query` or `action`")
        return world

    def first_state(self, world: "World[Any]", folder: Path, seed: int) -> Any:
        from bonsai_eval.worlds.definition import to_json

        try:
            return call_user_code(
                lambda: to_json(world.state, world.seed(Random(seed), **deepcopy(self.parameters))),
                self.timeout_secs,
            )
        except Exception as error:
            raise Fault(f"seeding `{self.entry}` failed: {describe(error, folder)}") from None

"""The graders that a suite can name, told apart by `type`. Register a new one here."""

from typing import Annotated

from pydantic import Field

from bonsai_eval.graders.assertion import Assertion
from bonsai_eval.graders.changed_files import ChangedFiles
from bonsai_eval.graders.events import Events
from bonsai_eval.graders.file_state import FileState
from bonsai_eval.graders.json_value import Json
from bonsai_eval.graders.judge import Judge
from bonsai_eval.graders.python import Python
from bonsai_eval.graders.sqlite_diff import SqliteDiff
from bonsai_eval.graders.test_pass import TestPass
from bonsai_eval.graders.tool_effects import ToolEffects, VisibleBeforeEffect

AnyGrader = Annotated[
    TestPass
    | FileState
    | Assertion
    | Json
    | ChangedFiles
    | ToolEffects
    | VisibleBeforeEffect
    | SqliteDiff
    | Judge
    | Python
    | Events,
    Field(discriminator="type"),
]

"""How much of the machine a sandbox may use."""

from typing import Annotated

from pydantic import Field

from bonsai_eval.core.spec import Spec

MB = 2**20
_Bound = Annotated[int, Field(gt=0, le=2**31)]


class Limits(Spec):
    memory_mb: _Bound = 8192
    processes: _Bound = 2048
    file_size_mb: _Bound = 4096
